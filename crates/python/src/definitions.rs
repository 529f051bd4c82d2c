//! The flags of each function: the very structs that the command line parses into.

use std::ffi::OsString;
use std::sync::{LazyLock, OnceLock};

use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use ferroseq_commands::{
    Average, Classify, ClassifyMusic, Direction, Embed, Embedding, Export, Fill, FillMusic,
    Generate, Inspect, Load, Midi, Preprocess, Score, ScorePairs, Speech, Tokenizer,
    TranslateLines, Validate,
};
use ferroseq_model::{Error, Result, Settings};
use ferroseq_train::flags::{self, TrainFlags};
use ferroseq_train::{LogOptions, Registry, usage_error};
use pyo3::PyResult;
use pyo3::exceptions::PyValueError;

#[derive(Args)]
pub(crate) struct ValidateFlags {
    #[command(flatten)]
    pub(crate) command: Validate,
    #[command(flatten)]
    pub(crate) log: LogOptions,
}

#[derive(Args)]
pub(crate) struct LoadFlags {
    #[command(flatten)]
    pub(crate) load: Load,
    #[command(flatten)]
    pub(crate) direction: Direction,
}

/// A Python function's flags.
pub(crate) struct Definition {
    /// As in `midi.encode` or `Model.translate`.
    pub(crate) function: &'static str,
    /// The command that has them, as in `midi encode`.
    command_line: &'static str,
    add_flags: fn(Command) -> Command,
    built: OnceLock<Command>,
}

static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let define = |function, command_line, add_flags| Definition {
        function,
        command_line,
        add_flags,
        built: OnceLock::new(),
    };
    vec![
        define("preprocess", "preprocess", Preprocess::augment_args as fn(Command) -> Command),
        define("train", "train", TrainFlags::augment_args),
        define("validate", "validate", ValidateFlags::augment_args),
        define("generate", "generate", Generate::augment_args),
        define("score", "score", Score::augment_args),
        define("average", "average", Average::augment_args),
        define("export", "export", Export::augment_args),
        define("inspect", "inspect", Inspect::augment_args),
        define("embed", "embed", Embed::augment_args),
        define("classify", "classify", Classify::augment_args),
        define("fill", "fill", Fill::augment_args),
        define("tokenizer.train", "tokenizer train", Tokenizer::augment_subcommands),
        define("tokenizer.encode", "tokenizer encode", Tokenizer::augment_subcommands),
        define("tokenizer.decode", "tokenizer decode", Tokenizer::augment_subcommands),
        define("midi.tokens", "midi tokens", Midi::augment_subcommands),
        define("midi.encode", "midi encode", Midi::augment_subcommands),
        define("midi.decode", "midi decode", Midi::augment_subcommands),
        define("speech.manifest", "speech manifest", Speech::augment_subcommands),
        define("speech.features", "speech features", Speech::augment_subcommands),
        define("speech.kmeans", "speech kmeans", Speech::augment_subcommands),
        define("speech.labels", "speech labels", Speech::augment_subcommands),
        define("load", "translate", LoadFlags::augment_args),
        define("Model.translate", "translate", TranslateLines::augment_args),
        define("Model.score", "translate", ScorePairs::augment_args),
        define("Model.embed", "embed", Embedding::augment_args),
        define("Model.classify", "classify", ClassifyMusic::augment_args),
        define("Model.fill", "fill", FillMusic::augment_args),
    ]
});

impl Definition {
    pub(crate) fn of(function: &str) -> PyResult<&'static Self> {
        let found = DEFINITIONS.iter().find(|definition| definition.function == function);
        found.ok_or_else(|| PyValueError::new_err(format!("there is no function {function}")))
    }

    fn subcommand(&self) -> Option<&'static str> {
        Some(self.command_line.split_once(' ')?.1)
    }

    fn command(&self) -> &Command {
        self.built.get_or_init(|| {
            let name = self.command_line.split(' ').next().unwrap_or_default();
            let bare = Command::new(name).no_binary_name(true).disable_help_flag(true);
            let mut command = flags::complete((self.add_flags)(bare), &Registry::default())
                .expect("the built-in flags do not clash");
            command.build();
            command
        })
    }

    /// Its flags and its positional arguments.
    pub(crate) fn flags(&self) -> impl Iterator<Item = &clap::Arg> {
        let inner = self.subcommand().and_then(|name| self.command().find_subcommand(name));
        inner.unwrap_or(self.command()).get_arguments()
    }

    /// Parses and checks `arguments`, as the command does. It may log, so it is for a worker's thread.
    pub(crate) fn parse<T: FromArgMatches>(&self, arguments: Vec<OsString>) -> Result<T> {
        Ok(self.parse_matches(arguments)?.0)
    }

    /// The same, with the flags that the `registry` adds.
    pub(crate) fn parse_with_added<T: FromArgMatches>(
        &self,
        arguments: Vec<OsString>,
        registry: &Registry,
    ) -> Result<(T, Settings)> {
        let (parsed, matches) = self.parse_matches(arguments)?;
        Ok((parsed, registry.read_flags(self.command(), &matches)?))
    }

    fn parse_matches<T: FromArgMatches>(
        &self,
        arguments: Vec<OsString>,
    ) -> Result<(T, ArgMatches)> {
        let refusal = |error| {
            let help = format!("`ferroseq {} --help` describes each flag", self.command_line);
            Error::settings(usage_error(error).to_string(), help)
        };
        let words = self.subcommand().map(OsString::from).into_iter().chain(arguments);
        let matches = self.command().clone().try_get_matches_from(words).map_err(refusal)?;
        flags::check(self.command(), &matches)?;
        Ok((T::from_arg_matches(&matches).map_err(refusal)?, matches))
    }
}
