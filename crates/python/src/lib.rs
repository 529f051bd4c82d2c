//! `ferroseq._native`, which the Python files beside this crate wrap.
//!
//! A call turns its keywords into a command line (`keywords`), which the command's own definition
//! parses (`definitions`). The work runs on threads that never touch Python (`worker`), while the
//! calling thread shows its messages, runs callbacks and looks for signals (`call`).

mod allocator;
mod annotations;
mod call;
mod commands;
mod definitions;
mod errors;
mod keywords;
mod model;
mod records;
mod training;
mod values;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        annotations::keywords_of,
        commands::{run, save_notes, score, tokenize},
        model::Model,
        training::{hydra_train, train, validate},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn start(_module: &Bound<'_, PyModule>) {
        crate::worker::start_logging();
    }
}
