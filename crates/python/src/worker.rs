//! The threads that a call computes on.
//!
//! Calls at the same time have a pool each. In a shared one, a thread that waits within a short call
//! could take up the whole of a long one.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use ferroseq_commands::{cannot_start_threads, is_shown, prefix_of, threads_asked_for};
use ferroseq_data::Caller;
use ferroseq_model::Result;
use ferroseq_train::Record;
use parking_lot::Mutex;
use pyo3::Python;

use crate::allocator::{self, Refused};

/// That of the command's main thread.
const STACK_BYTES: usize = 8 << 20;
const MOST_IDLE_WORKERS: usize = 8;

/// What the work tells the calling thread.
pub(crate) enum Event {
    Message(log::Level, String),
    /// A line for standard output.
    Print(String),
    /// For the callback. The work waits until the sender is dropped.
    Record(Record, Sender<()>),
    Done,
}

/// What a progress bar shows.
#[derive(Clone)]
pub(crate) enum Progress {
    Count { done: usize, total: usize, unit: &'static str },
    Training(ferroseq_train::Progress),
}

/// How a call shows its work.
#[derive(Default)]
pub(crate) struct Display {
    pub(crate) progress: Option<Progress>,
    pub(crate) hides_progress: bool,
    /// Whether this is a rank other than 0, as under torchrun.
    pub(crate) is_follower: bool,
    pub(crate) log_file: Option<File>,
}

/// Why the work is to stop.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    /// The callback has said so.
    Answer = 1,
    Exception = 2,
}

/// What the work and the calling thread share.
pub(crate) struct Link {
    events: Sender<Event>,
    pub(crate) display: Mutex<Display>,
    /// A [`Stop`], or 0.
    stop: AtomicU8,
    saves_before_stopping: AtomicBool,
}

impl Link {
    /// An event is lost if the calling thread has stopped waiting.
    pub(crate) fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub(crate) fn copy_to_log_file(&self, line: &str) {
        if let Some(file) = &mut self.display.lock().log_file {
            // A line that cannot be kept is no reason to stop.
            let _ = file.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub(crate) fn ask_to_stop(&self, reason: Stop) {
        self.stop.fetch_max(reason as u8, Ordering::SeqCst);
    }

    pub(crate) fn stop(&self) -> Option<Stop> {
        let stop = self.stop.load(Ordering::SeqCst);
        [Stop::Answer, Stop::Exception].into_iter().find(|&reason| reason as u8 == stop)
    }

    pub(crate) fn saves_before_stopping(&self) -> bool {
        self.saves_before_stopping.load(Ordering::SeqCst)
    }

    /// From now on the work is not cancelled, but stops when it is ready to. Work that has been
    /// cancelled stays so, since some of it may have been left out.
    pub(crate) fn save_before_stopping(&self) {
        self.saves_before_stopping.store(self.stop().is_none(), Ordering::SeqCst);
    }
}

impl Caller for Link {
    fn is_cancelled(&self) -> bool {
        self.stop().is_some() && !self.saves_before_stopping()
    }

    fn start_progress(&self, total: usize, unit: &'static str) {
        self.display.lock().progress = Some(Progress::Count { done: 0, total, unit });
    }

    fn advance_progress(&self, count: usize) {
        if let Some(Progress::Count { done, total, .. }) = &mut self.display.lock().progress {
            // The parts of a line may be counted one by one.
            *done = (*done + count).min(*total);
        }
    }
}

pub(crate) struct Worker {
    pub(crate) pool: rayon::ThreadPool,
    pub(crate) link: Arc<Link>,
    pub(crate) events: Receiver<Event>,
    pub(crate) refused: Refused,
    threads: Option<usize>,
    process: u32,
}

/// It is locked only with the GIL, so a fork never copies it locked.
static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

thread_local!(static LINK: OnceCell<Arc<Link>> = const { OnceCell::new() });

impl Worker {
    /// An idle one, or a new one, with as many threads as the environment now asks for.
    pub(crate) fn take(_: Python<'_>) -> Result<Self> {
        let threads = threads_asked_for();
        while let Some(worker) = IDLE.lock().pop() {
            if worker.process != std::process::id() {
                // A forked child has none of its threads, and could wait for ever on their locks.
                std::mem::forget(worker);
            } else if worker.threads == threads {
                return Ok(worker);
            }
        }
        Self::new(threads)
    }

    fn new(threads: Option<usize>) -> Result<Self> {
        allocator::raise_thresholds();
        let (sender, events) = channel();
        let link = Arc::new(Link {
            events: sender,
            display: Mutex::default(),
            stop: AtomicU8::new(0),
            saves_before_stopping: AtomicBool::new(false),
        });
        let refused: Refused = Box::leak(Box::default());
        let own_link = link.clone();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads.unwrap_or(0))
            .stack_size(STACK_BYTES)
            .thread_name(|index| format!("ferroseq-{index}"))
            .start_handler(move |_| {
                allocator::report_to(refused);
                ferroseq_data::set_caller(own_link.clone());
                LINK.with(|link| _ = link.set(own_link.clone()));
            })
            .build()
            .map_err(|cause| cannot_start_threads(&cause))?;
        Ok(Self { pool, link, events, refused, threads, process: std::process::id() })
    }

    /// Keeps it for a later call. Its work must be done.
    pub(crate) fn give_back(self, _: Python<'_>) {
        *self.link.display.lock() = Display::default();
        self.link.stop.store(0, Ordering::SeqCst);
        self.link.saves_before_stopping.store(false, Ordering::SeqCst);
        let mut idle = IDLE.lock();
        if idle.len() < MOST_IDLE_WORKERS {
            idle.push(self);
        }
    }
}

/// Sends each message to the call whose thread has logged it.
struct Messages;

impl log::Log for Messages {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let Some(link) = LINK.with(|link| link.get().cloned()) else { return };
        let is_follower = link.display.lock().is_follower;
        if is_shown(record.metadata(), is_follower) {
            let text = record.args().to_string();
            link.copy_to_log_file(&format!("{}{text}", prefix_of(record.level())));
            link.send(Event::Message(record.level(), text));
        }
    }

    fn flush(&self) {}
}

/// The module has its own copy of the `log` crate, so no other's logger is touched.
pub(crate) fn start_logging() {
    if log::set_logger(&Messages).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
