//! The commands that need no loaded model and give no records.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ferroseq_commands::{
    Average, Classify, Embed, Export, Fill, Generate, Inspect, Midi, Output, Preprocess, Score,
    Speech, Tokenizer,
};
use ferroseq_model::Result;
use ferroseq_train::Registry;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::call;
use crate::definitions::Definition;
use crate::values::{Lines, notes_of};

/// What a command would print.
pub(crate) fn printed(command: impl FnOnce(Output<'_>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    command(&mut |lines| {
        text += lines;
        Ok(())
    })?;
    Ok(text)
}

/// Returns the path that the command has written, if it chooses one, or else what it would print.
#[pyfunction]
pub(crate) fn run(function: &str, flags: &Bound<'_, PyDict>) -> PyResult<OsString> {
    let definition = Definition::of(function)?;
    let arguments = definition.arguments(flags)?;
    call(flags.py(), move || {
        let registry = &Registry::default();
        let text = match definition.function {
            "preprocess" => {
                let command: Preprocess = definition.parse(arguments)?;
                command.run()?;
                return Ok(command.destination().into());
            }
            "average" => return Ok(definition.parse::<Average>(arguments)?.run(registry)?.into()),
            "export" => return Ok(definition.parse::<Export>(arguments)?.run(registry)?.into()),
            "generate" => {
                printed(|output| definition.parse::<Generate>(arguments)?.run(registry, output))
            }
            "inspect" => {
                printed(|output| definition.parse::<Inspect>(arguments)?.run(registry, output))
            }
            "embed" => printed(|_| definition.parse::<Embed>(arguments)?.run()),
            "classify" => printed(|output| definition.parse::<Classify>(arguments)?.run(output)),
            "fill" => printed(|output| definition.parse::<Fill>(arguments)?.run(output)),
            "tokenizer.train" => {
                printed(|output| definition.parse::<Tokenizer>(arguments)?.run(output))
            }
            "midi.tokens" | "midi.encode" | "midi.decode" => {
                printed(|output| definition.parse::<Midi>(arguments)?.run(output))
            }
            "speech.manifest" | "speech.features" | "speech.kmeans" | "speech.labels" => {
                printed(|output| definition.parse::<Speech>(arguments)?.run(output))
            }
            function => unreachable!("{function} has its own entry"),
        };
        Ok(text?.into())
    })
}

/// `tokenizer.encode` and `tokenizer.decode`.
#[pyfunction]
pub(crate) fn tokenize(
    function: &str,
    lines: &Bound<'_, PyAny>,
    flags: &Bound<'_, PyDict>,
) -> PyResult<Vec<String>> {
    let definition = Definition::of(function)?;
    let arguments = definition.arguments(flags)?;
    let lines = Lines::of("lines", lines)?;
    call(flags.py(), move || definition.parse::<Tokenizer>(arguments)?.run_on(&lines.cleaned()))
}

/// The report, and each figure's name and JSON. The flags may name the `texts` in place of files.
#[pyfunction]
pub(crate) fn score(
    flags: &Bound<'_, PyDict>,
    texts: &Bound<'_, PyDict>,
) -> PyResult<(String, Vec<(String, String)>)> {
    let definition = Definition::of("score")?;
    let arguments = definition.arguments(flags)?;
    let mut in_memory = HashMap::new();
    for (name, lines) in texts {
        let name: String = name.extract()?;
        in_memory.insert(PathBuf::from(&name), Lines::of(&name, &lines)?);
    }
    let scores = call(flags.py(), move || {
        definition
            .parse::<Score>(arguments)?
            .measure(&|path| in_memory.get(path).map(Lines::cleaned))
    })?;
    let figures = scores.figures.into_iter().map(|(name, figure)| (name, figure.to_string()));
    Ok((scores.report, figures.collect()))
}

/// `midi.decode`, of rows of octuples.
#[pyfunction]
pub(crate) fn save_notes(rows: &Bound<'_, PyAny>, out: PathBuf) -> PyResult<()> {
    let notes = notes_of(rows)?;
    call(rows.py(), move || ferroseq_commands::save_notes(&notes, &out, None))
}
