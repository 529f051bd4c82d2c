//! Each key of a recipe becomes a flag of `train`, so that both are checked alike.

use std::collections::BTreeMap;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};
use ferroseq_model::{Error, Result};

use super::RecipeRemarks;
use super::composition::compose;
use super::groups::{self, UNREAD, choosing_flag, is_choice, is_group};
use super::interpolation::{Resolver, expand_tables};
use super::value::{Entries, Located, MISSING, Value, beneath};
use crate::config::{TrainOptions, fairseq_flags, flags};
use crate::registry::usage_error;

/// The endings of the keys whose flags take a whole dictionary.
const DICTIONARIES: [&str; 3] = ["_args", "_overrides", "sampling_weights"];
/// The flags whose paths are relative to `hydra.run.dir`.
const OUTPUTS: [&str; 3] = ["save-dir", "tensorboard-logdir", "log-file"];
const DATA: &str = "task.data";

/// The arguments of `train` that a recipe stands for, less those that the `given` flags replace.
pub(in crate::config) fn arguments(
    folder: &Path,
    name: &str,
    overrides: &[String],
    train: &clap::Command,
    given: Option<&ArgMatches>,
) -> Result<(Vec<String>, RecipeRemarks)> {
    let mut entries = compose(folder, name, overrides)?;
    expand_tables(&mut entries)?;
    gather_dictionaries(&mut entries);
    Reading { entries, train, given }.arguments()
}

/// Makes one value of the keys beneath each flag that takes a dictionary.
fn gather_dictionaries(entries: &mut Entries) {
    let owner_of = |key: &str| {
        let (owner, name) = key.rsplit_once('.')?;
        DICTIONARIES
            .iter()
            .any(|end| owner.ends_with(end))
            .then(|| (owner.to_owned(), name.to_owned()))
    };
    let parts: Vec<_> = entries.extract_if(.., |key, _| owner_of(key).is_some()).collect();
    for (key, part) in parts {
        let Some((owner, name)) = owner_of(&key) else { continue };
        let table = Located { value: Value::Table(Vec::new()), origin: part.origin.clone() };
        let entry = entries.entry(owner).or_insert(table);
        match &mut entry.value {
            Value::Table(fields) => fields.push((name, part)),
            _ => {
                *entry =
                    Located { origin: part.origin.clone(), value: Value::Table(vec![(name, part)]) }
            }
        }
    }
}

/// What a flag is when it is not given, for a reference to it.
fn default_of(flag: &Arg) -> Option<String> {
    if let Some(value) = flag.get_default_values().first() {
        return Some(value.to_string_lossy().into_owned());
    }
    let defaults = TrainOptions::default();
    let mut settings = defaults.settings();
    settings.extend(defaults.optimizer.adam.settings());
    settings.extend(defaults.schedule.settings());
    let default = settings.get::<serde_json::Value>(flag.get_id().as_str()).ok()??;
    let text = default.to_string();
    Some(default.as_str().unwrap_or(text.trim_matches(['[', ']'])).to_owned())
}

/// The key that has given a flag its value.
struct Choice<'a> {
    key: &'a str,
    entry: &'a Located,
    /// `None` if leaving the flag out gives it that value.
    argument: Option<String>,
    /// The same for `0.001` and `1e-3`.
    respelled: String,
}

struct Reading<'a> {
    entries: Entries,
    train: &'a clap::Command,
    /// The flags beside `--config`.
    given: Option<&'a ArgMatches>,
}

impl Reading<'_> {
    fn is_given(&self, flag: &Arg) -> bool {
        self.given.is_some_and(|given| {
            given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
    }

    /// `model.encoder.embed_dim` is `--encoder-embed-dim`.
    fn flag_of(&self, key: &str) -> Option<&Arg> {
        let (group, rest) = key.split_once('.')?;
        let name = match choosing_flag(group) {
            _ if key == DATA => return self.train.get_positionals().next(),
            Some(flag) if rest == "_name" => flag.to_owned(),
            _ if !is_group(group) => return None,
            _ => rest.replace(['.', '_'], "-"),
        };
        if ["config", "help", "switch-off"].contains(&&*name) {
            return None;
        }
        flags::named(self.train, &name)
    }

    /// The value of `key` if a flag gives it, or if it is left to its default.
    fn outside(&self, key: &str, is_in_recipe: bool) -> Option<String> {
        let flag = self.flag_of(key)?;
        match self.given {
            Some(given) if self.is_given(flag) => {
                let values =
                    given.get_raw(flag.get_id().as_str())?.map(|value| value.to_string_lossy());
                Some(values.collect::<Vec<_>>().join(","))
            }
            _ if is_in_recipe => None,
            _ => default_of(flag),
        }
    }

    fn unknown(&self, key: &str, entry: &Located) -> Error {
        let (group, rest) = key.split_once('.').unwrap_or(("GROUP", key));
        let names =
            self.train.get_arguments().filter_map(Arg::get_long).map(|long| long.replace('-', "_"));
        let likeness = |name: &String| strsim::jaro_winkler(name, &rest.replace('.', "_"));
        let help = match names
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            .filter(|name| likeness(name) > 0.88)
        {
            _ if !is_group(group) => {
                format!(
                    "a key belongs under one of {}",
                    groups::all().collect::<Vec<_>>().join(", ")
                )
            }
            Some(name) => format!("did you mean {group}.{name}?"),
            None => {
                "the keys are the flags of `ferroseq train --help`, with underscores".to_owned()
            }
        };
        Error::settings(format!("{}: there is no key named {key}", entry.origin), help)
    }

    /// The argument that gives `flag` this value, unless leaving it out does.
    fn argument(&self, flag: &Arg, value: &Value) -> std::result::Result<Option<String>, String> {
        if value.is_null() {
            return Ok(None);
        }
        self.spelled_argument(flag, value.spelled())
            .or_else(|cause| self.spelled_argument(flag, value.respelled()).map_err(|_| cause))
    }

    fn spelled_argument(
        &self,
        flag: &Arg,
        text: String,
    ) -> std::result::Result<Option<String>, String> {
        let counts = flag.get_num_args().unwrap_or_default();
        let Some(name) = flag.get_long() else { return Ok(Some(text)) };
        let argument = match (&*text.to_lowercase(), counts.takes_values()) {
            _ if text.is_empty() => return Ok(None),
            ("true" | "yes" | "on" | "1", false) => format!("--{name}"),
            ("false" | "no" | "off" | "0", false) => return Ok(None),
            (_, false) => return Err(format!("it is true or false, not {text}")),
            ("true" | "false", true) if flags::takes_bool(flag) => format!("--{name}={text}"),
            ("true", true) if counts.min_values() == 0 => format!("--{name}"),
            ("false", true) if counts.min_values() == 0 => return Ok(None),
            _ => format!("--{name}={text}"),
        };
        // A flag that is only wrong beside others, or without them, is judged with the rest.
        match self.train.clone().try_get_matches_from(["DATA", &argument]) {
            Ok(matches) => fairseq_flags::check(self.train, &matches)
                .map(drop)
                .map_err(|error| format!("{error} ({})", error.help()))?,
            Err(error) if error.kind() == clap::error::ErrorKind::MissingRequiredArgument => {}
            Err(error) => return Err(usage_error(error).to_string()),
        }
        Ok(Some(argument))
    }

    fn arguments(&self) -> Result<(Vec<String>, RecipeRemarks)> {
        let outside = |key: &str, is_in_recipe| self.outside(key, is_in_recipe);
        let helpers = Resolver::new(&self.entries, &outside).referenced_groups();
        let references = Resolver::new(&self.entries, &outside);
        let run_folder = self
            .entries
            .get("hydra.run.dir")
            .map(|entry| references.resolve("hydra.run.dir", entry))
            .transpose()?
            .map(|folder| folder.spelled());
        let under_run_folder = |path: &str| {
            run_folder.as_ref().map_or_else(
                || path.to_owned(),
                |folder| Path::new(folder).join(path).to_string_lossy().into_owned(),
            )
        };
        let mut chosen: BTreeMap<&str, Choice<'_>> = BTreeMap::new();
        // An architecture that is refused explains the keys that are unknown.
        let (of_architecture, others): (Vec<_>, Vec<_>) = self
            .entries
            .iter()
            .partition(|(key, _)| ["model", "model._name", "model.arch"].contains(&key.as_str()));
        for (key, entry) in of_architecture.into_iter().chain(others) {
            let group = key.split('.').next().unwrap_or_default();
            let named = is_choice(key).then(|| format!("{key}._name"));
            // fairseq's architecture is the model's `_name` only if there is no `arch`.
            if key == "model._name" && self.entries.contains_key("model.arch") {
                continue;
            }
            let Some(flag) = self.flag_of(named.as_ref().unwrap_or(key)) else {
                let is_idle = entry.value.is_null() || key.ends_with("._name");
                if UNREAD.contains(&group) || is_group(group) && is_idle || key == "_name" {
                    continue;
                }
                if !is_group(group) && helpers.contains(group) {
                    log::info!("{}: {key} is only there for references", entry.origin);
                    continue;
                }
                return Err(self.unknown(key, entry));
            };
            let clashes = |a: &Arg, b: &Arg| self.train.get_arg_conflicts_with(a).contains(&b);
            if self.train.get_arguments().any(|other| {
                self.is_given(other)
                    && (other == flag || clashes(flag, other) || clashes(other, flag))
            }) {
                continue;
            }
            let mut value = references.resolve(key, entry)?;
            if value.is_missing() {
                let flag = flag
                    .get_long()
                    .map_or("the data's folder".to_owned(), |name| format!("--{name}"));
                return Err(Error::settings(
                    format!("{}: {key} is {MISSING}, so it must be given", entry.origin),
                    format!("add {key}=VALUE to `hydra-train`, or {flag} to `train`"),
                ));
            }
            if flag.get_long().is_some_and(|name| OUTPUTS.contains(&name))
                && value.text().is_some_and(|path| !path.is_empty())
            {
                value = Value::Text(under_run_folder(&value.spelled()));
            }
            let argument = self.argument(flag, &value).map_err(|cause| {
                Error::settings(
                    format!("{}: {key}: {cause}", entry.origin),
                    "mend the value; `ferroseq train --help` describes each",
                )
            })?;
            if let Some(earlier) = chosen.get(flag.get_id().as_str()) {
                let was_override = earlier.entry.origin.is_override();
                let is_override = entry.origin.is_override();
                if was_override && !is_override || value.is_null() {
                    continue;
                }
                if earlier.respelled != value.respelled()
                    && earlier.argument != argument
                    && was_override == is_override
                    && !earlier.entry.value.is_null()
                {
                    return Err(Error::settings(
                        format!(
                            "{}: {key} contradicts {} ({})",
                            entry.origin, earlier.key, earlier.entry.origin
                        ),
                        "they are one setting; give it once",
                    ));
                }
            }
            chosen.insert(
                flag.get_id().as_str(),
                Choice { key, entry, argument, respelled: value.respelled() },
            );
        }
        let origins = chosen
            .iter()
            .map(|(id, choice)| (id.replace('_', "-"), choice.entry.origin.to_string()))
            .collect();
        let has_table = |group| beneath(&self.entries, group).next().is_some();
        let remarks = RecipeRemarks {
            origins,
            switched_off: (chosen.iter())
                .filter(|(_, choice)| {
                    choice.argument.is_none() && !["null", ""].contains(&&*choice.respelled)
                })
                .map(|(&id, _)| id.to_owned())
                .collect(),
            files: self.entries.values().filter_map(|entry| entry.origin.file()).collect(),
            has_encoder_table: has_table("model.encoder"),
            has_decoder_table: has_table("model.decoder"),
        };
        // The data goes before the flags, one of which might take it for its value.
        let data = chosen
            .remove("data")
            .filter(|data| !data.entry.value.is_null())
            .and_then(|data| data.argument);
        let save_folder = format!("--save-dir={}", under_run_folder("checkpoints"));
        let (bare, valued): (Vec<_>, Vec<_>) = chosen
            .into_values()
            .filter_map(|choice| choice.argument)
            .partition(|argument| !argument.contains('='));
        Ok((data.into_iter().chain(bare).chain([save_folder]).chain(valued).collect(), remarks))
    }
}
