//! The command line: its commands and their flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, FromArgMatches};
use ferroseq_commands::{
    Average, Classify, Embed, Export, Fill, Generate, Inspect, Interactive, Midi, Preprocess,
    Score, Speech, Tokenizer, Translate, Validate,
};
use ferroseq_model::{Error, Result};
use ferroseq_train::flags::{self, TrainFlags};
use ferroseq_train::{LogOptions, Registry};

use crate::doctor::Doctor;
use crate::prefixes;

/// Trains translation transformers, MusicBERT and HuBERT, with fairseq's flags, data and checkpoints.
#[derive(Debug, clap::Parser)]
#[command(name = "ferroseq", version)]
pub(crate) enum Command {
    /// Train two small models on generated sentences and music, and export them; needs no files
    Demo,
    /// Tokenise text, build dictionaries and binarise it
    Preprocess(Box<Preprocess>),
    /// Train a model, or resume training it
    Train {
        #[command(flatten)]
        _flags: Box<TrainFlags>,
        /// The same as they were typed, since a recipe's have to be put before them.
        #[arg(skip)]
        arguments: Vec<OsString>,
    },
    /// Train from a recipe in fairseq's YAML, with overrides as key=value
    HydraTrain {
        /// The folder of the recipe; also -cd or -cp
        #[arg(long, alias = "config-path", value_name = "DIR", default_value = ".")]
        config_dir: PathBuf,
        /// The recipe's file, with or without .yaml; also -cn
        #[arg(long, value_name = "NAME")]
        config_name: String,
        /// Values that replace the recipe's, as in optimization.max_update=1000
        #[arg(value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    /// Measure a model's loss on a split
    Validate {
        #[command(flatten)]
        command: Box<Validate>,
        #[command(flatten)]
        log: LogOptions,
    },
    /// Translate plain text, a line for a line
    Translate(Translate),
    /// Translate a binarised split and score it
    Generate(Generate),
    /// Translate lines from standard input or a file, with fairseq's output
    Interactive(Interactive),
    /// Compute the BLEU or chrF of translations against references
    Score(Score),
    /// Learn a subword model, or split and join text with tokenizers
    #[command(subcommand)]
    Tokenizer(Tokenizer),
    /// Average the weights of several checkpoints
    Average(Average),
    /// Write a model's weights for other tools
    Export(Export),
    /// Describe and check a data folder, a checkpoint or an export
    Inspect(Inspect),
    /// Turn MIDI files into octuples, and back
    #[command(subcommand)]
    Midi(Midi),
    /// Make HuBERT's manifests, features, clusters and labels
    #[command(subcommand)]
    Speech(Box<Speech>),
    /// Write MusicBERT's vector for each note and each song, or HuBERT's for each frame
    Embed(Embed),
    /// Let MusicBERT predict masked tokens, or rewrite bars of a MIDI file
    Fill(Fill),
    /// Label music with a fine-tuned MusicBERT
    Classify(Classify),
    /// List the build, the driver and the GPUs, and try a kernel and a GEMM on each
    Doctor(Doctor),
    /// Print the script that completes ferroseq's commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

pub(crate) fn definition(registry: &Registry) -> Result<clap::Command> {
    let mut failure = None;
    let definition = Command::command().mut_subcommands(|command| {
        flags::complete(command, registry).unwrap_or_else(|error| {
            failure = Some(error);
            clap::Command::default()
        })
    });
    failure.map_or(Ok(definition), Err)
}

/// The command that a link's name stands for, as `fairseq-train` does for `train`.
fn command_of_link(program: &Path) -> Option<&str> {
    let name = program.file_stem()?.to_str()?;
    name.strip_prefix("fairseq-").or((name == "average_checkpoints").then_some("average"))
}

/// Hydra's short flags have two letters, which clap would take for two flags.
fn spell_out_hydras_flag(word: &mut OsString) -> Result<()> {
    let text = word.to_str().unwrap_or_default();
    let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
    match flag {
        "-cn" => *word = format!("--config-name{value}").into(),
        "-cd" | "-cp" => *word = format!("--config-dir{value}").into(),
        "-m" | "--multirun" => {
            return Err(Error::settings(
                format!("Hydra's {flag} is not supported"),
                "start each run by itself, with its own checkpoint.save_dir",
            ));
        }
        _ => {}
    }
    Ok(())
}

/// Parses a command line, whose first word is the program's name. It ends the process, as clap does,
/// if help was asked for or the flags are malformed.
pub(crate) fn parse(mut words: Vec<OsString>, registry: &Registry) -> Result<Command> {
    if let Some(command) = words.first().and_then(|program| command_of_link(Path::new(program))) {
        words.splice(..1, ["ferroseq", command].map(OsString::from));
    }
    if words.get(1).is_some_and(|command| command == "hydra-train") {
        words.iter_mut().try_for_each(spell_out_hydras_flag)?;
    }
    let mut definition = definition(registry)?;
    prefixes::spell_out(&definition, &mut words);
    let matches = definition.try_get_matches_from_mut(&words).unwrap_or_else(|error| error.exit());
    let mut command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Command::Train { arguments, .. } = &mut command {
        *arguments = words.split_off(2);
    } else if let Some((name, matches)) = matches.subcommand() {
        let definition = definition.find_subcommand(name).expect("it has just been parsed");
        flags::check(definition, matches)?;
        if let Command::Validate { command, .. } = &mut command {
            command.set_flags(&registry.read_flags(definition, matches)?);
        }
    }
    Ok(command)
}

#[test]
fn no_two_flags_clash() {
    definition(&Registry::default()).unwrap().debug_assert();
    for command in definition(&Registry::default()).unwrap().get_subcommands() {
        let mut names: Vec<_> = command.get_arguments().flat_map(flags::spellings).collect();
        names.sort_unstable();
        assert_eq!(
            names.windows(2).find(|pair| pair[0] == pair[1]),
            None,
            "{}",
            command.get_name()
        );
    }
}
