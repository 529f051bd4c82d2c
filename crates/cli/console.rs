//! The terminal: results on standard output; messages and the progress bar on standard error.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use ferroseq_commands::{is_shown, prefix_of};
use ferroseq_data::InputError;
use ferroseq_model::{Error, Result};
use indicatif::ProgressBar;

/// The bar on show, which all other output has to step around.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// `--log-file`, which gets a copy of the records and the messages.
static COPY: OnceLock<File> = OnceLock::new();

pub(crate) fn copy_to(file: File) {
    COPY.get_or_init(|| file);
}

pub(crate) fn copy(line: &str) {
    // A line that cannot be kept is no reason to stop.
    let _ = COPY.get().map(|mut file| file.write_all(line.as_bytes()));
}

pub(crate) fn bar() -> std::sync::MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn around_bar<T>(write: impl FnOnce() -> T) -> T {
    match &*bar() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Writes results and flushes them. Returns false if no one reads them any more.
pub(crate) fn try_print(text: &str) -> Result<bool> {
    let mut output = io::stdout().lock();
    match around_bar(|| output.write_all(text.as_bytes()).and_then(|()| output.flush())) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(InputError::io("write", Path::new("standard output"), &cause).into()),
    }
}

/// Writes results. When no one reads them any more, the process ends quietly.
pub(crate) fn print(text: &str) -> Result<()> {
    if try_print(text)? { Ok(()) } else { std::process::exit(0) }
}

fn say(message: std::fmt::Arguments<'_>) {
    let line = format!("{message}\n");
    copy(&line);
    // A message that cannot be shown is no reason to stop.
    let _ = around_bar(|| io::stderr().write_all(line.as_bytes()));
}

pub(crate) fn report(error: &Error) {
    say(format_args!("error: {error}\nhelp: {}", error.help()));
}

static IS_FOLLOWER: AtomicBool = AtomicBool::new(false);

/// For a rank that would only repeat rank 0.
pub(crate) fn follow_quietly() {
    IS_FOLLOWER.store(true, Ordering::Relaxed);
}

struct Messages;

impl log::Log for Messages {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        is_shown(metadata, IS_FOLLOWER.load(Ordering::Relaxed))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            say(format_args!("{}{}", prefix_of(record.level()), record.args()));
        }
    }

    fn flush(&self) {}
}

pub(crate) fn start_logging() {
    if log::set_logger(&Messages).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
