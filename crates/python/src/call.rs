//! One call: the work runs on a worker, and the calling thread waits for it without the GIL. All
//! Python code, be it a callback, a log handler or a signal's, runs on the calling thread.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use ferroseq_commands::prefix_of;
use ferroseq_model::{Error, ErrorKind, Result, format_bytes};
use ferroseq_train::Record;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError};
use pyo3::prelude::*;

use crate::errors::exception;
use crate::worker::{Event, Link, Progress, Stop, Worker};

/// How often signals are looked for, and the bar is brought up to date.
const POLL: Duration = Duration::from_millis(50);

/// The module that shows a call's work.
pub(crate) const CONSOLE: &str = "ferroseq._console";

/// Gets a record, and returns whether the run is to stop.
pub(crate) type OnRecord<'a> = &'a mut dyn FnMut(&Record) -> PyResult<bool>;

/// Runs `work`, and returns its result.
pub(crate) fn call<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    call_with_records(py, &mut |_| Ok(false), |_| work())
}

/// The same for work that may send records. The first exception on the calling thread asks the work to
/// stop, and is raised when it has. A further Ctrl-C does not wait for that.
pub(crate) fn call_with_records<T: Send + 'static>(
    py: Python<'_>,
    on_record: OnRecord<'_>,
    work: impl FnOnce(&Link) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let mut worker = Worker::take(py).map_err(exception)?;
    let link = worker.link.clone();
    let (sender, result) = sync_channel(1);
    worker.pool.spawn(move || {
        let _ = sender.send(catch_unwind(AssertUnwindSafe(|| work(&link))));
        link.send(Event::Done);
    });

    let mut waiter = Waiter { py, on_record, console: None, raised: None };
    let waited = waiter.wait(&mut worker);
    let closed = waiter.close_bar();
    waited?;
    let was_to_save = worker.link.saves_before_stopping();
    worker.give_back(py);
    let result = match result.try_recv().expect("it was sent before the last event") {
        Ok(result) => result.map_err(exception),
        Err(panic) => Err(panicked(&*panic)),
    };
    // Another rank may have seen a Ctrl-C first.
    match (waiter.raised.or(closed.err()).or_else(|| py.check_signals().err()), result) {
        (None, result) => result,
        // By itself, the first exception would say that the run is saved.
        (Some(raised), Err(failure)) if was_to_save => {
            failure.set_cause(py, Some(raised));
            Err(failure)
        }
        (Some(raised), _) => Err(raised),
    }
}

fn panicked(panic: &(dyn Any + Send)) -> PyErr {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    PyRuntimeError::new_err(format!(
        "ferroseq has failed: {text}\nhelp: this is a fault of ferroseq; please report it"
    ))
}

struct Waiter<'a, 'py> {
    py: Python<'py>,
    on_record: OnRecord<'a>,
    /// A short call that says nothing needs none.
    console: Option<Bound<'py, PyAny>>,
    raised: Option<PyErr>,
}

impl<'py> Waiter<'_, 'py> {
    /// Fails if the work is left behind, and the worker with it.
    fn wait(&mut self, worker: &mut Worker) -> PyResult<()> {
        let mut last_shown = Instant::now();
        loop {
            let events = &mut worker.events;
            let event = self.py.detach(move || events.recv_timeout(POLL)).ok();
            if let refused @ 1.. = worker.refused.load(Ordering::Relaxed) {
                worker.link.ask_to_stop(Stop::Exception);
                return Err(exception(out_of_memory(refused)));
            }
            let handled = match &event {
                Some(Event::Done) => return Ok(()),
                Some(event) => self.handle(event, &worker.link),
                None => Ok(()),
            };
            self.note(handled, &worker.link)?;
            self.note(self.py.check_signals(), &worker.link)?;
            if last_shown.elapsed() >= POLL {
                last_shown = Instant::now();
                let shown = self.show_progress(&worker.link);
                self.note(shown, &worker.link)?;
            }
            // Work that waits on its record goes on only now, and so sees that it is to stop.
            drop(event);
        }
    }

    fn note(&mut self, result: PyResult<()>, link: &Link) -> PyResult<()> {
        let Err(error) = result else { return Ok(()) };
        link.ask_to_stop(Stop::Exception);
        if self.raised.is_some() && error.is_instance_of::<PyKeyboardInterrupt>(self.py) {
            return Err(error);
        }
        self.raised.get_or_insert(error);
        Ok(())
    }

    fn handle(&mut self, event: &Event, link: &Link) -> PyResult<()> {
        match event {
            Event::Message(level, text) => {
                self.console()?
                    .call_method1("message", (level.as_str(), prefix_of(*level), text))?;
            }
            Event::Print(line) => {
                self.console()?.call_method1("print", (line,))?;
            }
            Event::Record(record, _waiting) => {
                if (self.on_record)(record)? {
                    link.ask_to_stop(Stop::Answer);
                }
            }
            Event::Done => {}
        }
        Ok(())
    }

    fn show_progress(&mut self, link: &Link) -> PyResult<()> {
        let progress = {
            let display = link.display.lock();
            if display.hides_progress { None } else { display.progress.clone() }
        };
        match progress {
            Some(Progress::Count { done, total, unit }) => {
                self.console()?.call_method1("progress", (done, total, unit, ""))?;
            }
            Some(Progress::Training(run)) => {
                let status = format!(
                    "epoch {}, loss {:.3}, {:.0} tokens/s",
                    run.epoch, run.loss, run.tokens_per_second
                );
                self.console()?
                    .call_method1("progress", (run.updates, run.goal, "update", status))?;
            }
            None => {}
        }
        Ok(())
    }

    fn console(&mut self) -> PyResult<&Bound<'py, PyAny>> {
        let console = match self.console.take() {
            Some(console) => console,
            None => self.py.import(CONSOLE)?.call_method0("Console")?,
        };
        Ok(self.console.insert(console))
    }

    fn close_bar(&self) -> PyResult<()> {
        self.console.as_ref().map_or(Ok(()), |console| console.call_method0("close").map(drop))
    }
}

fn out_of_memory(bytes: usize) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format!("out of memory: the system gives this process no {} more", format_bytes(bytes)),
        "raise its limit (`ulimit -v`, or the job's), or give it less at a time, as with --max-tokens or --buffer-size; \
         files written earlier are whole, and what this call held is freed when Python ends",
    )
}
