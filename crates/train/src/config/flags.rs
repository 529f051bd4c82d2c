//! What the commands' flags have in common. It is shared with the command line.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgMatches, Args, Command};
use ferroseq_model::{ArchitectureOptions, ComputeOptions};

use super::numbers::FINITE;
use super::{LogOptions, TaskOptions, TrainOptions, fairseq_flags, idle_flags};
use crate::{Registry, Result};

pub use fairseq_flags::{Flag, flags_of};

/// The flags of `train`.
#[derive(Debug, clap::Args)]
pub struct TrainFlags {
    /// The --destdir of `preprocess`, for MusicBERT a folder or an archive of MIDI files, or for HuBERT the folder of its manifests
    #[arg(required_unless_present = "config")]
    pub(super) data: Option<PathBuf>,
    /// A recipe in fairseq's YAML; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave out what the recipe has for these flags, as in fp16,freeze; a switch is then off even if the architecture has it on
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    switch_off: Vec<String>,
    #[command(flatten)]
    pub(super) model: ArchitectureOptions,
    #[command(flatten)]
    pub(super) task: TaskOptions,
    #[command(flatten)]
    pub(super) training: TrainOptions,
    #[command(flatten)]
    pub(super) compute: ComputeOptions,
    #[command(flatten)]
    pub(super) log: LogOptions,
}

/// A flag's long name and its aliases.
pub fn spellings(flag: &Arg) -> impl Iterator<Item = &str> {
    flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default())
}

/// The flag that has this among its spellings.
pub fn named<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| spellings(flag).any(|own| own == name))
}

/// Whether this flag of a built command can be given without a value.
pub fn is_switch(flag: &Arg) -> bool {
    flag.get_num_args().is_some_and(|counts| counts.min_values() == 0)
}

/// Whether it is a switch that can also be given as `--name=false`.
pub fn takes_bool(flag: &Arg) -> bool {
    flag.get_action().takes_values()
        && flag.get_value_parser().type_id() == std::any::TypeId::of::<bool>()
}

/// Prefixes will do, and a repeated flag's last value wins.
fn like_argparse(command: Command) -> Command {
    command
        .infer_long_args(true)
        .args_override_self(true)
        .allow_negative_numbers(true)
        .mut_subcommands(like_argparse)
}

/// Gives a command the flags that the `registry` adds to it, and those of fairseq's that it lacks.
pub fn complete(command: Command, registry: &Registry) -> Result<Command> {
    let command = registry.add_flags(command)?.mut_args(|flag| {
        if flag.get_id() == "optimizer" {
            flag.value_parser(PossibleValuesParser::new(registry.optimizer_names()))
        } else {
            flag
        }
    });
    Ok(fairseq_flags::add_to(like_argparse(command)))
}

/// Fails if one of fairseq's flags is refused or a number is not finite, and logs the flags that have
/// no effect.
pub fn check(command: &Command, matches: &ArgMatches) -> Result<()> {
    let idle = fairseq_flags::check(command, matches)?;
    if !idle.is_empty() {
        log::info!("no effect here: {}", idle.join(" "));
    }
    for flag in command.get_arguments() {
        let id = flag.get_id().as_str();
        let doubles = matches.try_get_many::<f64>(id).into_iter().flatten().flatten().copied();
        let singles = matches.try_get_many::<f32>(id).into_iter().flatten().flatten().copied();
        FINITE.check(id, doubles.chain(singles.map(f64::from)))?;
    }
    idle_flags::warn(command, matches);
    match matches.subcommand() {
        Some((name, matches)) => {
            check(command.find_subcommand(name).expect("it has just been parsed"), matches)
        }
        None => Ok(()),
    }
}

pub(super) fn train_command(registry: &Registry) -> Result<Command> {
    let mut command =
        complete(TrainFlags::augment_args(Command::new("train").no_binary_name(true)), registry)?;
    command.build();
    Ok(command)
}
