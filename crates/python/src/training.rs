//! `train`, `hydra_train` and `validate`.

use std::ffi::OsString;
use std::path::PathBuf;

use ferroseq_model::{Error, ErrorKind, ModelFile, Result};
use ferroseq_train::{Host, Record, Registry, RunSpec};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::call_with_records;
use crate::definitions::{Definition, ValidateFlags};
use crate::errors::{exception, message_of};
use crate::records::{Audience, Relay, STOPPED_BY_CALLBACK, dict_of};
use crate::worker::Link;

/// Where a run has ended. Python gets it as a dict.
#[derive(IntoPyObject)]
pub(crate) struct Ending {
    updates: u64,
    earlier_updates: u64,
    best_score: Option<f64>,
    /// Each with its updates.
    best: Option<(PathBuf, u64)>,
    last: Option<(PathBuf, u64)>,
    log: Option<PathBuf>,
    interruption: Option<String>,
}

fn with_updates(path: PathBuf) -> Result<(PathBuf, u64)> {
    let updates = ModelFile::open(&path)?.training().map_or(0, |state| state.updates);
    Ok((path, updates))
}

/// As for the command, the log file gets the error too.
fn logged<T>(link: &Link, result: Result<T>) -> Result<T> {
    result.inspect_err(|error| link.copy_to_log_file(&format!("error: {}", message_of(error))))
}

fn run(link: &Link, audience: Audience, spec: RunSpec, host: Host) -> Result<Ending> {
    let is_follower = spec.training.placement()?.rank > 0;
    link.display.lock().is_follower = is_follower;
    let mut relay = Relay::new(link, audience, &spec.log, spec.task.files())?;
    let summary = spec.train_in(host, &Registry::default(), &mut relay)?;
    // A run that has saved nothing may still have started from a checkpoint, which is not its own.
    let is_own =
        |path: &PathBuf| summary.log.as_ref().is_some_and(|log| log.parent() == path.parent());
    let last = summary.last_checkpoint.filter(is_own);
    Ok(Ending {
        updates: summary.updates,
        earlier_updates: summary.earlier_updates,
        best_score: summary.best_score,
        best: summary.best_checkpoint.map(with_updates).transpose()?,
        last: last.map(with_updates).transpose()?,
        log: summary.log,
        interruption: summary.interruption,
    })
}

/// Trains the run that `describe` gives. Each further rank is the `host`'s command.
fn train_run(
    py: Python<'_>,
    host: Host,
    mut on_record: Option<Bound<'_, PyAny>>,
    describe: impl FnOnce(&Registry) -> Result<RunSpec> + Send + 'static,
) -> PyResult<Ending> {
    let audience = Audience::new(py, on_record.is_some())?;
    let mut tell = |record: &Record| {
        // One that has raised is not called again.
        let Some(callback) = on_record.take() else { return Ok(false) };
        let answer = callback.call1((dict_of(py, record)?,))?;
        on_record = Some(callback);
        // What else it returns, such as a count of bytes written, means nothing.
        Ok(answer.extract::<bool>().unwrap_or(false))
    };
    let ending = call_with_records(py, &mut tell, move |link| {
        logged(link, run(link, audience, describe(&Registry::default())?, host))
    })?;
    match &ending.interruption {
        // Another rank has had a signal, and the script must not take the run for finished.
        Some(reason) if reason != STOPPED_BY_CALLBACK => Err(exception(Error::new(
            ErrorKind::Interrupted,
            format!("stopped after {} updates: {reason}", ending.updates),
            "the same call resumes from its last checkpoint",
        ))),
        _ => Ok(ending),
    }
}

#[pyfunction]
pub(crate) fn train(
    flags: &Bound<'_, PyDict>,
    on_record: Option<Bound<'_, PyAny>>,
    program: Option<PathBuf>,
) -> PyResult<Ending> {
    let arguments = Definition::of("train")?.arguments(flags)?;
    let host = Host { program, arguments: [&["train".into()], &arguments[..]].concat() };
    train_run(flags.py(), host, on_record, |registry| RunSpec::from_flags(arguments, registry))
}

#[pyfunction]
pub(crate) fn hydra_train(
    py: Python<'_>,
    config_dir: PathBuf,
    config_name: String,
    overrides: Vec<String>,
    on_record: Option<Bound<'_, PyAny>>,
    program: Option<PathBuf>,
) -> PyResult<Ending> {
    let mut folder = OsString::from("--config-dir=");
    folder.push(&config_dir);
    let mut arguments = vec![
        "hydra-train".into(),
        folder,
        format!("--config-name={config_name}").into(),
        "--".into(),
    ];
    arguments.extend(overrides.iter().map(OsString::from));
    train_run(py, Host { program, arguments }, on_record, move |registry| {
        RunSpec::from_recipe(&config_dir, &config_name, &overrides, registry)
    })
}

/// The figures of all splits, in one dict.
#[pyfunction]
pub(crate) fn validate<'py>(flags: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let py = flags.py();
    let definition = Definition::of("validate")?;
    let arguments = definition.arguments(flags)?;
    let audience = Audience::new(py, true)?;
    let figures = PyDict::new(py);
    let mut keep =
        |record: &Record| figures.update(dict_of(py, record)?.as_mapping()).map(|()| false);
    call_with_records(py, &mut keep, move |link| {
        let registry = &Registry::default();
        let (ValidateFlags { mut command, log }, added) =
            definition.parse_with_added(arguments, registry)?;
        command.set_flags(&added);
        let mut relay = Relay::new(link, audience, &log, command.task.files())?;
        if log.log_format.is_none() {
            relay.print_nothing();
        }
        logged(link, command.run(registry, &mut relay))
    })?;
    Ok(figures)
}
