//! The library's errors as Python's.

use ferroseq_model::{Error, ErrorKind};
use pyo3::PyErr;
use pyo3::exceptions::{
    PyFileNotFoundError, PyFloatingPointError, PyInterruptedError, PyMemoryError, PyOSError,
    PyRuntimeError, PyValueError,
};

/// The command's message and its help.
pub(crate) fn message_of(error: &Error) -> String {
    format!("{error}\nhelp: {}", error.help())
}

pub(crate) fn exception(error: Error) -> PyErr {
    let message = message_of(&error);
    match error.kind() {
        ErrorKind::NotFound => PyFileNotFoundError::new_err(message),
        ErrorKind::BadInput | ErrorKind::BadSettings => PyValueError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Interrupted => PyInterruptedError::new_err(message),
        // As in fairseq.
        ErrorKind::Diverged => PyFloatingPointError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}
