//! The log's records: printed as the command prints them, and given to Python as dicts.

use std::path::Path;
use std::sync::mpsc::channel;

use ferroseq_model::Result;
use ferroseq_train::{LogFormat, LogOptions, Observer, Record};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::CONSOLE;
use crate::worker::{Event, Link, Progress, Stop};

/// Every rank hears of this reason, though only rank 0 has records.
pub(crate) const STOPPED_BY_CALLBACK: &str = "on_record has returned True";

/// The JSON log's keys, with numbers where it has strings.
pub(crate) fn dict_of<'py>(py: Python<'py>, record: &Record) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    if let Some(epoch) = record.epoch {
        dict.set_item("epoch", epoch)?;
    }
    if let Some(epochs) = record.epochs_done() {
        dict.set_item("update", epochs)?;
    }
    for (key, value) in &record.values {
        // Trackers take it as their step.
        if key == "num_updates" {
            dict.set_item(record.json_key(key), *value as u64)?;
        } else {
            dict.set_item(record.json_key(key), value)?;
        }
    }
    if let Some(confusion) = &record.confusion {
        let text = serde_json::json!(confusion).to_string();
        dict.set_item(
            record.json_key("confusion"),
            py.import("json")?.call_method1("loads", (text,))?,
        )?;
    }
    Ok(dict)
}

/// Who follows a run.
#[derive(Clone, Copy)]
pub(crate) struct Audience {
    /// Whether someone watches standard error, and standard output.
    sees_bar: bool,
    sees_output: bool,
    has_callback: bool,
}

impl Audience {
    pub(crate) fn new(py: Python<'_>, has_callback: bool) -> PyResult<Self> {
        let is_watched = |name: &str| {
            let stream = py.import("sys")?.getattr(name)?;
            py.import(CONSOLE)?.call_method1("is_watched", (stream,))?.extract()
        };
        Ok(Self {
            sees_bar: is_watched("stderr")?,
            sees_output: is_watched("stdout")?,
            has_callback,
        })
    }
}

/// Passes a run's records and its progress to the calling thread.
pub(crate) struct Relay<'a> {
    link: &'a Link,
    audience: Audience,
    format: LogFormat,
}

impl<'a> Relay<'a> {
    /// The log file must be none of the `inputs`.
    pub(crate) fn new<'b>(
        link: &'a Link,
        audience: Audience,
        options: &LogOptions,
        inputs: impl IntoIterator<Item = &'b Path>,
    ) -> Result<Self> {
        let format = options.format(audience.sees_bar);
        let log_file = options.open_file(inputs)?;
        let mut display = link.display.lock();
        display.log_file = log_file;
        display.hides_progress = format != LogFormat::Tqdm;
        Ok(Self { link, audience, format })
    }

    /// For records that are returned, and so need no printing.
    pub(crate) fn print_nothing(&mut self) {
        self.format = LogFormat::None;
    }
}

impl Observer for Relay<'_> {
    fn record(&mut self, record: &Record) -> Result<()> {
        let line = self.format.line_of(record);
        self.link.copy_to_log_file(&line);
        if self.format.prints(record, self.audience.sees_output) {
            self.link.send(Event::Print(line));
        }
        if self.audience.has_callback {
            // Waiting makes the update at which a callback stops the run the same every time.
            let (sender, handled) = channel();
            self.link.send(Event::Record(record.clone(), sender));
            let _ = handled.recv();
        }
        Ok(())
    }

    fn begin(&mut self) {
        self.link.save_before_stopping();
    }

    fn progress(&mut self, progress: &ferroseq_train::Progress) {
        self.link.display.lock().progress = Some(Progress::Training(*progress));
    }

    fn interruption(&self) -> Option<String> {
        let reason = match self.link.stop()? {
            Stop::Answer => STOPPED_BY_CALLBACK,
            Stop::Exception => "Python has raised an exception; the same call resumes the run",
        };
        Some(reason.to_owned())
    }
}
