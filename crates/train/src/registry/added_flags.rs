//! The flags of one added family, task, criterion or optimiser.

use std::ffi::OsString;

use clap::{ArgMatches, Args, Command};
use ferroseq_model::Settings;
use serde::Serialize;

use crate::{Error, Result};

/// What a registry has names for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Family,
    Task,
    Criterion,
    Optimizer,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Family, Self::Task, Self::Criterion, Self::Optimizer];

    /// The flag that chooses one.
    pub(super) fn flag(self) -> &'static str {
        match self {
            Self::Family => "arch",
            Self::Task => "task",
            Self::Criterion => "criterion",
            Self::Optimizer => "optimizer",
        }
    }

    /// The setting under which a checkpoint keeps the chosen one's flags.
    pub(super) fn stored_as(self) -> &'static str {
        match self {
            Self::Family => "model_flags",
            Self::Task => "task_flags",
            Self::Criterion => "criterion_flags",
            Self::Optimizer => "optimizer_flags",
        }
    }
}

pub(crate) struct AddedFlags {
    pub(super) kind: Kind,
    pub(super) name: String,
    /// A built-in family's flags stand under their `name`, since several of its tasks share them.
    is_built_in: bool,
    augment: fn(Command) -> Command,
    read: fn(&ArgMatches) -> std::result::Result<Settings, clap::Error>,
}

impl AddedFlags {
    pub(super) fn of<F: Args + Serialize>(kind: Kind, name: &str) -> Self {
        let read =
            |matches: &_| F::from_arg_matches(matches).map(|flags| Settings::with_nulls(&flags));
        Self { kind, name: name.to_owned(), is_built_in: false, augment: F::augment_args, read }
    }

    pub(super) fn built_in<F: Args + Serialize>(kind: Kind, heading: &str) -> Self {
        Self { is_built_in: true, ..Self::of::<F>(kind, heading) }
    }

    /// In the help; for an extension's, the flag and the value that choose them.
    pub(super) fn heading(&self) -> String {
        if self.is_built_in {
            self.name.clone()
        } else {
            format!("--{} {}", self.kind.flag(), self.name)
        }
    }

    /// A command that has these flags and no others.
    pub(super) fn command(&self) -> Command {
        (self.augment)(Command::new("flags"))
            .no_binary_name(true)
            .disable_help_flag(true)
            .allow_negative_numbers(true)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.command().get_arguments().any(|flag| flag.get_id() == key)
    }

    pub(super) fn parse(&self, arguments: Vec<OsString>) -> Result<Settings> {
        let matches = self.command().try_get_matches_from(arguments);
        matches.and_then(|matches| (self.read)(&matches)).map_err(usage_error)
    }

    /// There are none if any flag is required.
    pub(super) fn defaults(&self) -> Option<Settings> {
        self.parse(Vec::new()).ok().map(|defaults| Settings::of(&defaults))
    }

    /// Each flag's value in force: the one `given`, or else the one `stored`, or else its default.
    pub(super) fn values(&self, stored: &Settings, given: &Settings) -> Result<Settings> {
        let mut values = self.defaults().unwrap_or_default();
        values.extend(stored.get(self.kind.stored_as())?.unwrap_or_default());
        let given = given.filtered(|key| values.contains(key) || self.has(key));
        values.extend(given);
        let command = self.command();
        let mut required = command.get_arguments().filter(|flag| flag.is_required_set());
        match required.find(|flag| !values.contains(flag.get_id().as_str())) {
            Some(flag) => Err(Error::settings(
                format!(
                    "{} needs --{}",
                    self.heading(),
                    flag.get_long().unwrap_or(flag.get_id().as_str())
                ),
                "give it a value",
            )),
            None => Ok(values),
        }
    }

    /// What a checkpoint keeps of the `values`.
    pub(super) fn record(&self, values: &Settings) -> Settings {
        let mut record = Settings::default();
        record.set(self.kind.flag(), self.name.clone());
        record.set(self.kind.stored_as(), serde_json::json!(values));
        record
    }
}

/// clap's complaint, without the usage that it prints below.
pub fn usage_error(error: clap::Error) -> Error {
    let text = error.to_string();
    let complaint = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    Error::settings(complaint.replace("\n ", ""), "`ferroseq train --help` describes each flag")
}
