//! Each command is one call into the libraries.

use std::ffi::OsString;

use ferroseq_model::{ErrorKind, Result};
use ferroseq_train::{Registry, RunSpec};

use crate::arguments::{self, Command};
use crate::console::print;
use crate::training_log::Log;
use crate::{demo, progress};

/// Carries out a command line, whose first word is the program's name.
pub(crate) fn run(words: Vec<OsString>, registry: &Registry) -> Result<()> {
    let output = &mut print;
    match arguments::parse(words, registry)? {
        Command::Demo => demo::run(&|words| run(words, &Registry::default())),
        Command::Preprocess(command) => command.run(),
        Command::Train { arguments, .. } => {
            train(&RunSpec::from_flags(arguments, registry)?, registry)
        }
        Command::HydraTrain { config_dir, config_name, overrides } => {
            train(&RunSpec::from_recipe(&config_dir, &config_name, &overrides, registry)?, registry)
        }
        Command::Validate { command, log } => {
            let mut log = Log::new(&log, command.task.files())?;
            command.run(registry, &mut log)
        }
        Command::Translate(command) => command.run(registry, output),
        Command::Generate(command) => command.run(registry, output),
        Command::Interactive(command) => command.run(registry, output),
        Command::Score(command) => command.run(output),
        Command::Tokenizer(command) => command.run(output),
        Command::Average(command) => command.run(registry).map(drop),
        Command::Export(command) => command.run(registry).map(drop),
        Command::Inspect(command) => command.run(registry, output),
        Command::Midi(command) => command.run(output),
        Command::Speech(command) => progress::shown(|| command.run(output)),
        Command::Embed(command) => command.run(),
        Command::Fill(command) => command.run(output),
        Command::Classify(command) => command.run(output),
        Command::Doctor(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut arguments::definition(registry)?,
                "ferroseq",
                &mut script,
            );
            print(&String::from_utf8_lossy(&script))
        }
    }
}

fn train(spec: &RunSpec, registry: &Registry) -> Result<()> {
    if spec.training.placement()?.rank > 0 {
        crate::console::follow_quietly();
    }
    match spec.train(registry, &mut Log::new(&spec.log, spec.task.files())?) {
        // The log has said why, and the exit status names any signal.
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        result => result.map(drop),
    }
}
