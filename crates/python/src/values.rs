//! Lines of text, notes and arrays, on their way from and to Python.

use ferroseq_data::music::{FIELDS, Note};
use ferroseq_data::without_line_ends;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyByteArray, PyString};

/// Python's own strings. A worker copies them, since only there is a lack of memory an exception.
pub(crate) struct Lines(Vec<PyBackedStr>);

impl Lines {
    /// Those of an iterable called `name`.
    pub(crate) fn of(name: &str, lines: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut all = Vec::new();
        for (index, line) in lines.try_iter()?.enumerate() {
            let line = line?;
            if !line.is_instance_of::<PyString>() {
                let message = format!("{name}[{index}] is {line:?}, which is not a str");
                return Err(PyTypeError::new_err(message));
            }
            all.try_reserve(1)
                .map_err(|_| PyMemoryError::new_err(format!("{name} has too many lines")))?;
            all.push(line.extract()?);
        }
        Ok(Self(all))
    }

    /// Each is one line, whatever breaks it has, and as from a file the first loses its byte order mark.
    pub(crate) fn cleaned(&self) -> Vec<String> {
        let clean = |(index, text): (usize, &PyBackedStr)| {
            let text = if index == 0 { text.trim_start_matches('\u{feff}') } else { text };
            without_line_ends(text).replace('\n', " ")
        };
        self.0.iter().enumerate().map(clean).collect()
    }
}

/// The notes of a song, from rows of eight integers.
pub(crate) fn notes_of(rows: &Bound<'_, PyAny>) -> PyResult<Vec<Note>> {
    let note = |(index, row): (usize, PyResult<Bound<'_, PyAny>>)| {
        let row = row?;
        let values: Result<[u32; FIELDS], _> = row.extract();
        let values = values.map_err(|_| format!("expected eight whole numbers, found {row:?}"));
        values.and_then(Note::new).map_err(|cause| {
            PyValueError::new_err(format!(
                "note {index}: {cause}\nhelp: give rows as midi.tokens() returns them"
            ))
        })
    };
    let notes = rows.try_iter()?.enumerate().map(note).collect::<PyResult<Vec<_>>>()?;
    if notes.is_empty() {
        return Err(PyValueError::new_err("the song has no notes"));
    }
    Ok(notes)
}

/// A NumPy array of float32, which owns a copy of the `values`.
pub(crate) fn array<'py>(
    py: Python<'py>,
    values: &[f32],
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let bytes = PyByteArray::new_with(py, size_of_val(values), |bytes| {
        for (bytes, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
            *bytes = value.to_ne_bytes();
        }
        Ok(())
    })?;
    py.import("numpy")?.call_method1("ndarray", (shape, "float32", bytes))
}
