//! Added flags on the command line.
//!
//! Flags of one name are one flag: an added `--dropout` is the built-in one, and two optimisers may
//! both have a `--momentum`. The first to have the name parses it, and all get the value.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use ferroseq_model::{ArchitectureOptions, Settings};
use serde_json::json;

use super::Registry;
use super::added_flags::{AddedFlags, Kind};
use crate::{AdamOptions, Error, Result, TaskOptions};

/// Built-in flags that an extension for the first release was free to have as its own.
const LATER_FLAGS: &[&str] = &[
    "unfreeze",
    "muon_momentum",
    "muon_ns_steps",
    "decay_ratio",
    "store_ema",
    "use_ema",
    "no_ema",
    "ema_decay",
    "ema_start_update",
    "ema_update_freq",
    "ema_seed_model",
    "class_weights",
    "group_column",
    "group_size",
    "hide_fields",
    "hits_at",
    "keep_bars",
    "linear_probe",
    "note_labels",
    "positive_label",
    "rename_labels",
    "shift_bar_lines",
    "structured_init",
];

/// The built-in flags that were `given`, without those that are an extension's own among the `added`.
pub(super) fn without_taken(given: &Settings, added: &Settings) -> Settings {
    given.filtered(|key| !(LATER_FLAGS.contains(&key) && added.contains(key)))
}

impl AddedFlags {
    fn belongs_to(&self, command: &Command) -> bool {
        match self.kind {
            Kind::Task | Kind::Criterion => ["train", "validate"].contains(&command.get_name()),
            Kind::Family | Kind::Optimizer => command.get_name() == "train",
        }
    }

    /// Whether the built-in flag called `key` reaches these flags too.
    fn can_share(&self, key: &str) -> bool {
        let groups = match self.kind {
            Kind::Optimizer => vec![json!(AdamOptions::default())],
            _ => vec![json!(ArchitectureOptions::default()), json!(TaskOptions::default())],
        };
        LATER_FLAGS.contains(&key) || groups.iter().any(|group| group.get(key).is_some())
    }
}

impl Registry {
    /// Gives a command that trains or validates the added flags.
    pub(crate) fn add_flags(&self, mut command: Command) -> Result<Command> {
        let built_in = command.clone();
        for flags in self.flags.iter().filter(|flags| flags.belongs_to(&built_in)) {
            for flag in flags.command().get_arguments() {
                let Some(twin) = command.get_arguments().find(|other| clash(flag, other)) else {
                    // Only a run that chooses these flags needs a required one.
                    let flag = flag.clone().required(false);
                    command = command.arg(flag.help_heading(flags.heading()).display_order(None));
                    continue;
                };
                let key = flag.get_id().as_str();
                let is_added = built_in.get_arguments().all(|other| other != twin);
                if twin.get_id() != key
                    || twin.get_long() != flag.get_long()
                    || !(is_added || flags.can_share(key))
                {
                    return Err(Error::settings(
                        format!(
                            "the flag {key} of {} clashes with {}, which means something else",
                            flags.heading(),
                            twin.get_id()
                        ),
                        "give its field another name",
                    ));
                }
                command = add_to_help(command, key, &shared_help(flag, &flags.heading()));
            }
        }
        for flags in self.built_in_flags.iter().filter(|flags| flags.belongs_to(&built_in)) {
            for flag in flags.command().get_arguments() {
                if !command.get_arguments().any(|other| clash(flag, other)) {
                    command =
                        command.arg(flag.clone().help_heading(flags.heading()).display_order(None));
                }
            }
        }
        command = self.with_refused_architectures(command);
        for kind in [Kind::Family, Kind::Task, Kind::Criterion] {
            let names = self.added_names(kind);
            if !names.is_empty() {
                command = add_to_help(
                    command,
                    kind.flag(),
                    &format!("This program adds {}", names.join(", ")),
                );
            }
        }
        Ok(command)
    }

    fn with_refused_architectures(&self, command: Command) -> Command {
        let added = self.added_names(Kind::Family);
        let refused =
            self.refused_architectures.iter().filter(|entry| !added.contains(&entry.name));
        let refused: Vec<_> = refused.map(|entry| (entry.name, entry.value)).collect();
        let parse = move |name: &str| match refused.iter().find(|entry| entry.0 == name) {
            Some((_, refusal)) => Err(format!("{} ({})", refusal(name), refusal(name).help())),
            None => Ok(name.to_owned()),
        };
        command.mut_args(|flag| match flag.get_id().as_str() {
            "arch" => flag.value_parser(parse.clone()),
            _ => flag,
        })
    }

    /// The values of the added flags that were given to `command`.
    #[doc(hidden)]
    pub fn read_flags(&self, command: &Command, matches: &ArgMatches) -> Result<Settings> {
        let mut given = Settings::default();
        let all = self.flags.iter().chain(&self.built_in_flags);
        for flags in all.filter(|flags| flags.belongs_to(command)) {
            let heading = flags.heading();
            let is_own = |flag: &&Arg| {
                let key = flag.get_id().as_str();
                flag.get_help_heading() == Some(&heading)
                    || LATER_FLAGS.contains(&key) && flags.has(key)
            };
            let own: Vec<&Arg> = command
                .get_arguments()
                .filter(is_own)
                .filter(|flag| {
                    matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
                })
                .collect();
            if !own.is_empty() {
                let values =
                    flags.parse(own.iter().flat_map(|flag| as_typed(flag, matches)).collect())?;
                let is_typed = |key: &str| own.iter().any(|flag| flag.get_id() == key);
                let known = Settings::of(&values);
                if let Some(key) = values.keys().find(|key| is_typed(key) && !known.contains(key)) {
                    return Err(Error::settings(
                        format!("--{} is not a finite number", key.replace('_', "-")),
                        "give it one",
                    ));
                }
                // Beside a required flag, this is the only place where the others' defaults are known.
                let has_defaults = flags.defaults().is_some();
                given.extend(known.filtered(|key| is_typed(key) || !has_defaults));
            }
        }
        Ok(given)
    }
}

/// Adds a sentence to the help of the flag called `key`, if `command` has one.
fn add_to_help(command: Command, key: &str, sentence: &str) -> Command {
    command.mut_args(|flag| {
        if flag.get_id() != key {
            return flag;
        }
        let help = flag.get_help().map_or(String::new(), |help| format!("{help}. "));
        flag.help(help + sentence)
    })
}

/// What a shared `flag` is to the entry that `choice` chooses.
fn shared_help(flag: &Arg, choice: &str) -> String {
    let help = flag.get_help().map_or("the same".to_owned(), ToString::to_string);
    match flag.get_default_values().first() {
        Some(default) => format!("With {choice}: {help} [default: {}]", default.display()),
        None => format!("With {choice}: {help}"),
    }
}

fn clash(a: &Arg, b: &Arg) -> bool {
    let is_alias = |long| b.get_all_aliases().is_some_and(|aliases| aliases.contains(&long));
    a.get_id() == b.get_id()
        || a.get_long().is_some_and(|long| b.get_long() == Some(long) || is_alias(long))
        || a.get_short().is_some() && a.get_short() == b.get_short()
}

/// The arguments that gave `flag` its value.
fn as_typed(flag: &Arg, matches: &ArgMatches) -> Vec<OsString> {
    let id = flag.get_id().as_str();
    let name = match flag.get_long() {
        Some(long) => Some(format!("--{long}")),
        None => flag.get_short().map(|short| format!("-{short}")),
    };
    let occurrences = matches.get_raw_occurrences(id).into_iter().flatten();
    let Some(name) = name.map(OsString::from) else {
        return occurrences.flatten().map(OsString::from).collect();
    };
    match flag.get_action() {
        ArgAction::Count => vec![name; matches.get_count(id).into()],
        action if !action.takes_values() => vec![name],
        _ => {
            let mut arguments = Vec::new();
            for values in occurrences {
                let values: Vec<_> = values.collect();
                let delimiter = flag.get_value_delimiter().map(String::from);
                if values.len() == 1 || delimiter.is_some() {
                    let values = values.join(delimiter.unwrap_or_default().as_ref());
                    arguments.push([&*name, &values].join("=".as_ref()));
                } else {
                    arguments.push(name.clone());
                    arguments.extend(values.into_iter().map(OsString::from));
                }
            }
            arguments
        }
    }
}
