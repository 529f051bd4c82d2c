//! A loaded model.

use std::path::PathBuf;
use std::sync::Arc;

use clap::FromArgMatches;
use ferroseq_commands::{ClassifyMusic, Embedding, FillMusic, LoadedModel};
use ferroseq_data::music::{Field, Note, Reach, read_song};
use ferroseq_model::{Error, Result};
use ferroseq_train::Registry;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::call;
use crate::commands::printed;
use crate::definitions::{Definition, LoadFlags};
use crate::values::{Lines, array, notes_of};

#[pyclass(frozen, module = "ferroseq._native")]
pub(crate) struct Model {
    loaded: Arc<LoadedModel>,
    /// The keywords of the direction that `load` was given.
    direction: Py<PyDict>,
}

enum Song {
    File(PathBuf),
    Notes(Vec<Note>),
}

/// A song is cut into windows, and pooled, by its bars.
fn check_order(notes: &[Note]) -> Result<()> {
    match notes.windows(2).position(|pair| pair[1].get(Field::Bar) < pair[0].get(Field::Bar)) {
        Some(before) => Err(Error::input(
            format!("note {} is in an earlier bar than the one before it", before + 1),
            "sort the rows, as midi.tokens() returns them",
        )),
        None => Ok(()),
    }
}

impl Song {
    fn notes(self) -> Result<Vec<Note>> {
        let path = match self {
            Self::File(path) => path,
            Self::Notes(notes) => return check_order(&notes).map(|()| notes),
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
    /// A call's keywords, and those of the direction that it does not replace.
    fn with_direction<'py>(&self, flags: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        let all = self.direction.bind(flags.py()).copy()?;
        for (keyword, value) in flags {
            if !value.is_none() || !all.contains(&keyword)? {
                all.set_item(keyword, value)?;
            }
        }
        Ok(all)
    }

    /// Gives `work` the model and the parsed `flags` of a `method`.
    fn with_flags<Flags: FromArgMatches, T: Send + 'static>(
        &self,
        method: &str,
        flags: &Bound<'_, PyDict>,
        work: impl FnOnce(&LoadedModel, Flags) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let definition = Definition::of(method)?;
        let arguments = definition.arguments(flags)?;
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
        let has_direction = !translate.arguments(&of_direction)?.is_empty();
        let loaded = call(flags.py(), move || {
            let LoadFlags { load, direction } = definition.parse(arguments)?;
            let loaded = load.run(&Registry::default())?;
            if has_direction {
                loaded.translation()?.prepare(&direction)?;
            }
            Ok(loaded)
        })?;
        Ok(Self { loaded: Arc::new(loaded), direction: of_direction.unbind() })
    }

    /// As JSON.
    fn settings(&self) -> String {
        serde_json::json!(self.loaded.file().description().settings).to_string()
    }

    fn weight_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let loaded = self.loaded.clone();
        call(py, move || Ok(loaded.weights()?.weight_names().map(str::to_owned).collect()))
    }

    fn weight<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyAny>> {
        let loaded = self.loaded.clone();
        let wanted = name.clone();
        let found = call(py, move || {
            let file = loaded.weights()?;
            Ok(file.weight_values(&wanted).zip(file.shape(&wanted).map(<[usize]>::to_vec)))
        })?;
        let (values, shape) = found.ok_or_else(|| PyKeyError::new_err(name))?;
        array(py, &values, &shape)
    }

    fn translate(
        &self,
        lines: &Bound<'_, PyAny>,
        flags: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<String>> {
        let lines = Lines::of("lines", lines)?;
        self.with_flags("Model.translate", &self.with_direction(flags)?, move |model, job| {
            model.translation()?.translate(&job, lines.cleaned())
        })
    }

    fn score(
        &self,
        sources: &Bound<'_, PyAny>,
        targets: &Bound<'_, PyAny>,
        flags: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<Option<Vec<f32>>>> {
        let sources = Lines::of("sources", sources)?;
        let targets = Lines::of("targets", targets)?;
        self.with_flags("Model.score", &self.with_direction(flags)?, move |model, job| {
            model.translation()?.score(&job, &sources.cleaned(), &targets.cleaned())
        })
    }

    fn embed<'py>(
        &self,
        song: &Bound<'py, PyAny>,
        flags: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let song = match song.extract() {
            _ if song.is_none() => None,
            Ok(path) => Some(Song::File(path)),
            Err(_) => Some(Song::Notes(notes_of(song)?)),
        };
        let (values, shape) = self.with_flags("Model.embed", flags, |model, job: Embedding| {
            let vectors = match song {
                Some(song) if !job.is_of_speech() => {
                    job.pooling.embed(model.music()?, &song.notes()?)?
                }
                None if job.is_of_speech() => job.of_speech(model.speech()?)?,
                _ => {
                    return Err(Error::settings(
                        "embed() takes either a song or a clip",
                        "name a clip with audio=, video= or both",
                    ));
                }
            };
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
