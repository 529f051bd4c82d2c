//! The `ferroseq` program as a library, so that a crate of your own can add models, tasks, criteria
//! and optimisers to it and get the whole command line.
//!
//! ```no_run
//! use ferroseq::model::Settings;
//! use ferroseq::train::Registry;
//!
//! fn main() -> std::process::ExitCode {
//!     let mut deep = Settings::default();
//!     deep.set("encoder_layers", 12);
//!     deep.set("decoder_layers", 1);
//!     ferroseq::main(Registry::default().architecture("transformer_deep_shallow", deep))
//! }
//! ```

mod arguments;
mod console;
mod demo;
mod dispatch;
mod doctor;
mod faults;
#[cfg(test)]
mod flag_table;
mod prefixes;
mod progress;
mod signals;
mod training_log;

use std::process::ExitCode;

pub use {
    candle_core as candle, candle_nn, ferroseq_commands as commands, ferroseq_data as data,
    ferroseq_model as model, ferroseq_train as train,
};

/// Runs the command that the process was started with.
pub fn main(registry: train::Registry) -> ExitCode {
    ferroseq_kernels::keep_freed_memory();
    console::start_logging();
    faults::explain();
    match start_threads().and_then(|()| dispatch::run(std::env::args_os().collect(), &registry)) {
        // The script around a run that was stopped must not take it for finished.
        Ok(()) => {
            signals::received().map_or(ExitCode::SUCCESS, |(number, _)| (128 + number).into())
        }
        Err(error) => {
            console::report(&error);
            ExitCode::FAILURE
        }
    }
}

/// The main thread joins the pool, so that a kernel starts without waking anyone.
fn start_threads() -> model::Result<()> {
    let asked = commands::threads_asked_for();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(asked.unwrap_or(0)).use_current_thread();
    match pool.build_global() {
        // An error without a cause says that the program has made a pool of its own.
        Err(error) if std::error::Error::source(&error).is_some() => {
            Err(commands::cannot_start_threads(&error))
        }
        _ => Ok(()),
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/extensions.md")]
struct Manual;
