//! The ranks' own connections, from each to rank 0. They carry everything but the GPUs' gradients,
//! and tell at once which rank is gone.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A machine that loses its power closes no connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// How long this rank has to end by itself once the run is over. It may be stuck inside the driver.
const GRACE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);

// The kinds of message.
const DATA: u8 = 0;
const ALIVE: u8 = 1;
/// The run is over, for the reason that follows.
const LOST: u8 = 2;
const FINISHED: u8 = 3;

fn write_message(mut stream: &TcpStream, kind: u8, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[&[kind][..], &(bytes.len() as u64).to_le_bytes(), bytes].concat())
}

fn read_message(mut stream: &TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 9];
    let mut bytes = Vec::new();
    stream.read_exact(&mut head)?;
    let [kind, length @ ..] = head;
    let length = u64::from_le_bytes(length);
    if stream.take(length).read_to_end(&mut bytes)? as u64 == length {
        Ok((kind, bytes))
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}

struct Shared {
    writers: Vec<Mutex<TcpStream>>,
    loss: OnceLock<String>,
    may_end_process: bool,
}

impl Shared {
    /// A connection that has failed is reported by its reader.
    fn send(&self, kind: u8, bytes: &[u8]) {
        for writer in &self.writers {
            let _ =
                write_message(&writer.lock().unwrap_or_else(PoisonError::into_inner), kind, bytes);
        }
    }

    /// Notes the first reason for which the run cannot go on, and passes it on.
    fn lose(&self, reason: &str) {
        if self.loss.set(reason.to_owned()).is_ok() {
            self.send(LOST, reason.as_bytes());
        }
    }
}

/// Rank 0's connection to each other rank, or another's to rank 0.
pub(super) struct Connections {
    shared: Arc<Shared>,
    inboxes: Vec<Receiver<Vec<u8>>>,
}

fn listen(stream: &TcpStream, rank: usize, inbox: &Sender<Vec<u8>>, shared: &Weak<Shared>) {
    let reason = loop {
        match read_message(stream) {
            Ok((DATA, bytes)) => drop(inbox.send(bytes)),
            Ok((LOST, reason)) => break String::from_utf8_lossy(&reason).into_owned(),
            Ok((FINISHED, _)) => return,
            Ok(_) => {}
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                break format!("rank {rank} has not answered for {} s", LONGEST_SILENCE.as_secs());
            }
            Err(_) => break format!("rank {rank} has died, or its connection is lost"),
        }
    };
    shared.upgrade().inspect(|shared| shared.lose(&reason));
    end_unless_dropped(shared, Some(&reason));
}

/// Ends the process, if it may, when it still has its connections after a while. The driver's exit
/// handlers do not run.
fn end_unless_dropped(shared: &Weak<Shared>, failure: Option<&str>) {
    thread::sleep(GRACE);
    if shared.upgrade().is_some_and(|shared| shared.may_end_process) {
        failure.inspect(|reason| log::error!("{reason}"));
        signal_hook::low_level::exit(failure.is_some().into());
    }
}

impl Connections {
    /// Takes each connection with the rank at its other end.
    pub(super) fn new(streams: Vec<(usize, TcpStream)>, may_end_process: bool) -> io::Result<Self> {
        let writers = streams
            .iter()
            .map(|(_, stream)| stream.try_clone().map(Mutex::new))
            .collect::<io::Result<_>>()?;
        let mut connections = Self {
            shared: Arc::new(Shared { writers, loss: OnceLock::new(), may_end_process }),
            inboxes: Vec::new(),
        };
        for (rank, stream) in streams {
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(LONGEST_SILENCE))?;
            stream.set_write_timeout(Some(LONGEST_SILENCE))?;
            let (inbox, receiver) = channel();
            let shared = Arc::downgrade(&connections.shared);
            connections.inboxes.push(receiver);
            thread::Builder::new().spawn(move || listen(&stream, rank, &inbox, &shared))?;
        }
        let shared = Arc::downgrade(&connections.shared);
        thread::Builder::new().spawn(move || {
            while shared.upgrade().map(|shared| shared.send(ALIVE, &[])).is_some() {
                thread::sleep(HEARTBEAT);
            }
        })?;
        Ok(connections)
    }

    /// Why the run cannot go on, if it cannot.
    pub(super) fn failure(&self) -> Option<&str> {
        self.shared.loss.get().map(String::as_str)
    }

    pub(super) fn send(&self, bytes: &[u8]) {
        self.shared.send(DATA, bytes);
    }

    /// The next message on each connection, or why it will not come.
    pub(super) fn receive(&self) -> Result<Vec<Vec<u8>>, String> {
        let next = |inbox: &Receiver<_>| loop {
            match (inbox.recv_timeout(POLL), self.failure()) {
                (Ok(bytes), _) => return Ok(bytes),
                (_, Some(reason)) => return Err(reason.to_owned()),
                (Err(RecvTimeoutError::Disconnected), _) => {
                    return Err("another rank has finished before this one".to_owned());
                }
                (Err(RecvTimeoutError::Timeout), _) => {}
            }
        };
        self.inboxes.iter().map(next).collect()
    }

    /// Tells the others that this rank has finished, or why it has failed.
    pub(super) fn close(&self, failure: Option<&str>) {
        let shared = Arc::downgrade(&self.shared);
        let reason = failure.map(str::to_owned);
        let _ =
            thread::Builder::new().spawn(move || end_unless_dropped(&shared, reason.as_deref()));
        match failure {
            Some(reason) => self.shared.lose(reason),
            None => self.shared.send(FINISHED, &[]),
        }
        for writer in &self.shared.writers {
            let _ = writer.lock().unwrap_or_else(PoisonError::into_inner).shutdown(Shutdown::Write);
        }
    }
}
