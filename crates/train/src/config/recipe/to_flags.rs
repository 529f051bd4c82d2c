//! Each key of a recipe becomes a flag of `train`, so that both are checked alike.

use std::collections::BTreeMap;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};
use ferroseq_model::{Error, Result};
use serde_json::Value;

use super::composition::{CHOICES, MISSING, Recipe, spelled};
use super::yaml::Located;
use crate::config::{TrainOptions, fairseq_flags};
use crate::registry::usage_error;

/// fairseq's groups, besides those that hold a choice.
const GROUPS: [&str; 7] =
    ["common", "distributed_training", "dataset", "optimization", "checkpoint", "bmuf", "ema"];
/// These are Hydra's own, or for commands other than training.
const UNREAD: [&str; 5] = ["hydra", "common_eval", "generation", "eval_lm", "interactive"];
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
) -> Result<Vec<String>> {
    Reading { recipe: Recipe::load(folder, name, overrides)?, train, given }.arguments()
}

/// What a flag is when it is not given, for a reference to it.
fn default_of(flag: &Arg) -> Option<String> {
    if let Some(value) = flag.get_default_values().first() {
        return Some(value.to_string_lossy().into_owned());
    }
    let defaults = TrainOptions::default();
    let mut settings = defaults.settings();
    settings.extend(defaults.optimizer.adam.settings());
    settings.get(flag.get_id().as_str()).ok()?.as_ref().map(spelled)
}

/// The key that has given a flag its value.
struct Choice<'a> {
    key: &'a str,
    entry: &'a Located,
    /// `None` if leaving the flag out gives it that value.
    argument: Option<String>,
}

struct Reading<'a> {
    recipe: Recipe,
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
        let choice = CHOICES.iter().find(|choice| choice.0 == group);
        let name = match choice {
            _ if key == DATA => return self.train.get_positionals().next(),
            Some(&(_, flag)) if rest == "_name" => flag.to_owned(),
            None if !GROUPS.contains(&group) => return None,
            _ => rest.replace(['.', '_'], "-"),
        };
        let is_named = |flag: &&Arg| {
            flag.get_long() == Some(&name)
                || flag.get_all_aliases().is_some_and(|names| names.contains(&&*name))
        };
        if name == "config" || name == "help" {
            return None;
        }
        self.train.get_arguments().find(is_named)
    }

    fn resolve(&self, key: &str, entry: &Located) -> Result<Value> {
        self.recipe.resolve(key, entry, &|key, is_in_recipe| {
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
        })
    }

    fn unknown(&self, key: &str, entry: &Located) -> Error {
        let (group, rest) = key.split_once('.').unwrap_or(("GROUP", key));
        let groups = GROUPS.into_iter().chain(CHOICES.map(|choice| choice.0));
        let names =
            self.train.get_arguments().filter_map(Arg::get_long).map(|long| long.replace('-', "_"));
        let likeness = |name: &String| strsim::jaro_winkler(name, &rest.replace('.', "_"));
        let help = match names
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            .filter(|name| likeness(name) > 0.88)
        {
            _ if !groups.clone().any(|known| known == group) => {
                format!("a key belongs under one of {}", groups.collect::<Vec<_>>().join(", "))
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
        let text = spelled(value);
        let counts = flag.get_num_args().unwrap_or_default();
        let Some(name) = flag.get_long() else { return Ok(Some(text)) };
        let argument = match (&*text.to_lowercase(), counts.takes_values()) {
            _ if value.is_null() || text.is_empty() => return Ok(None),
            ("true" | "yes" | "on" | "1", false) => format!("--{name}"),
            ("false" | "no" | "off" | "0", false) => return Ok(None),
            (_, false) => return Err(format!("it is true or false, not {text}")),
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

    fn arguments(&self) -> Result<Vec<String>> {
        let run_folder = self
            .recipe
            .entries
            .get("hydra.run.dir")
            .map(|entry| self.resolve("hydra.run.dir", entry))
            .transpose()?
            .map(|folder| spelled(&folder));
        let under_run_folder = |path: &str| {
            run_folder.as_ref().map_or_else(
                || path.to_owned(),
                |folder| Path::new(folder).join(path).to_string_lossy().into_owned(),
            )
        };
        let mut chosen: BTreeMap<&str, Choice<'_>> = BTreeMap::new();
        for (key, entry) in &self.recipe.entries {
            let group = key.split('.').next().unwrap_or_default();
            let named =
                CHOICES.iter().any(|choice| choice.0 == key).then(|| format!("{key}._name"));
            // fairseq's architecture is the model's `_name` only if there is no `arch`.
            if key == "model._name" && self.recipe.entries.contains_key("model.arch") {
                continue;
            }
            let Some(flag) = self.flag_of(named.as_ref().unwrap_or(key)) else {
                let is_in_a_group =
                    GROUPS.contains(&group) || CHOICES.iter().any(|choice| choice.0 == group);
                if UNREAD.contains(&group)
                    || is_in_a_group && (entry.value.is_null() || key.ends_with("._name"))
                    || key == "_name"
                {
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
            let mut value = self.resolve(key, entry)?;
            if value == MISSING {
                let flag = flag
                    .get_long()
                    .map_or("the data's folder".to_owned(), |name| format!("--{name}"));
                return Err(Error::settings(
                    format!("{}: {key} is {MISSING}, so it must be given", entry.origin),
                    format!("add {key}=VALUE to `hydra-train`, or {flag} to `train`"),
                ));
            }
            if flag.get_long().is_some_and(|name| OUTPUTS.contains(&name))
                && value.as_str().is_some_and(|path| !path.is_empty())
            {
                value = under_run_folder(&spelled(&value)).into();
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
                if earlier.argument != argument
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
            chosen.insert(flag.get_id().as_str(), Choice { key, entry, argument });
        }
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
        Ok(data.into_iter().chain(bare).chain([save_folder]).chain(valued).collect())
    }
}
