//! A loaded model.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use clap::FromArgMatches;
use ferroseq_commands::{ClassifyMusic, FillMusic, LoadedModel, Pooling};
use ferroseq_data::music::{Note, Reach, read_song};
use ferroseq_model::{Error, Result};
use ferroseq_train::Registry;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::call;
use crate::commands::printed;
use crate::definitions::{Definition, LoadFlags};
use crate::errors::exception;
use crate::values::{array, lines_of, notes_of};

#[pyclass(frozen, module = "ferroseq._native")]
pub(crate) struct Model {
    loaded: Arc<LoadedModel>,
    /// The flags of the direction that `load` was given, which go before a call's own.
    direction: Vec<OsString>,
}

enum Song {
    File(PathBuf),
    Notes(Vec<Note>),
}

impl Song {
    fn notes(self) -> Result<Vec<Note>> {
        let path = match self {
            Self::File(path) => path,
            Self::Notes(notes) => return Ok(notes),
        };
        let notes = read_song(&path, Reach::Whole)?;
        if notes.is_empty() {
            return Err(Error::input(
                format!("{} has no notes", path.display()),
                "name another file",
            ));
        }
        Ok(notes)
    }
}

impl Model {
    /// Gives `work` the model and the parsed `flags` of a `method`.
    fn with_flags<Flags: FromArgMatches, T: Send + 'static>(
        &self,
        method: &str,
        flags: &Bound<'_, PyDict>,
        work: impl FnOnce(&LoadedModel, Flags) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let definition = Definition::of(method)?;
        let arguments = [&self.direction[..], &definition.arguments(flags)?].concat();
        let loaded = self.loaded.clone();
        call(flags.py(), move || work(&loaded, definition.parse(arguments)?))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn load(flags: &Bound<'_, PyDict>) -> PyResult<Self> {
        let definition = Definition::of("load")?;
        let arguments = definition.arguments(flags)?;
        let translate = Definition::of("Model.translate")?;
        let of_direction = PyDict::new(flags.py());
        for (keyword, value) in flags {
            if translate.flag(&keyword.extract::<String>()?).is_some() {
                of_direction.set_item(keyword, value)?;
            }
        }
        let direction = translate.arguments(&of_direction)?;
        let has_direction = !direction.is_empty();
        let loaded = call(flags.py(), move || {
            let LoadFlags { load, direction } = definition.parse(arguments)?;
            let loaded = load.run(&Registry::default())?;
            if has_direction {
                loaded.translation()?.check(&direction)?;
            }
            Ok(loaded)
        })?;
        Ok(Self { loaded: Arc::new(loaded), direction })
    }

    /// As JSON.
    fn settings(&self) -> String {
        serde_json::json!(self.loaded.file().description().settings).to_string()
    }

    fn weight_names(&self) -> PyResult<Vec<&str>> {
        Ok(self.loaded.weights().map_err(exception)?.file().weight_names().collect())
    }

    fn weight<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyAny>> {
        let loaded = self.loaded.clone();
        let wanted = name.clone();
        let values = call(py, move || loaded.weights()?.values(&wanted))?;
        match values.zip(self.loaded.file().shape(&name)) {
            Some((values, shape)) => array(py, &values, shape),
            None => Err(PyKeyError::new_err(name)),
        }
    }

    fn translate(
        &self,
        lines: &Bound<'_, PyAny>,
        flags: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<String>> {
        let lines = lines_of("lines", lines)?;
        self.with_flags("Model.translate", flags, |model, job| {
            model.translation()?.translate(&job, lines)
        })
    }

    fn score(
        &self,
        sources: &Bound<'_, PyAny>,
        targets: &Bound<'_, PyAny>,
        flags: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<Option<Vec<f32>>>> {
        let sources = lines_of("sources", sources)?;
        let targets = lines_of("targets", targets)?;
        self.with_flags("Model.score", flags, move |model, job| {
            model.translation()?.score(&job, &sources, &targets)
        })
    }

    fn embed<'py>(
        &self,
        song: &Bound<'py, PyAny>,
        flags: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let song = match song.extract() {
            Ok(path) => Song::File(path),
            Err(_) => Song::Notes(notes_of(song)?),
        };
        let (values, shape) =
            self.with_flags("Model.embed", flags, |model, pooling: Pooling| {
                let vectors = pooling.embed(model.music()?, &song.notes()?)?;
                Ok((vectors.flatten_all()?.to_vec1()?, vectors.dims().to_vec()))
            })?;
        array(flags.py(), &values, &shape)
    }

    /// What the command would print.
    fn classify(&self, flags: &Bound<'_, PyDict>) -> PyResult<String> {
        self.with_flags("Model.classify", flags, |model, job: ClassifyMusic| {
            printed(|output| job.run(model.music()?, output))
        })
    }

    /// What the command would print.
    fn fill(&self, flags: &Bound<'_, PyDict>) -> PyResult<String> {
        self.with_flags("Model.fill", flags, |model, job: FillMusic| {
            printed(|output| job.run(model.music()?, output))
        })
    }
}
