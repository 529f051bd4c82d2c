//! Hydra's way of putting a recipe together: its `defaults`, overrides, and `${...}`.

use std::path::{Path, PathBuf};

use ferroseq_model::{Error, ErrorKind, Result};
use serde_json::Value;

use super::yaml::{self, Entries, Located, Origin};

/// The groups whose `_name` chooses what they describe, and the flag that does the same.
pub(super) const CHOICES: [(&str, &str); 8] = [
    ("task", "task"),
    ("model", "arch"),
    ("criterion", "criterion"),
    ("optimizer", "optimizer"),
    ("lr_scheduler", "lr-scheduler"),
    ("bpe", "bpe"),
    ("tokenizer", "tokenizer"),
    ("scoring", "scoring"),
];
/// What stands for a value that the user has yet to give.
pub(super) const MISSING: &str = "???";
/// How many files or references may lead from one to the next.
const MAX_CHAIN: usize = 8;
const MAX_FILES: usize = 100;
const MAX_REFERENCES: usize = 100;

pub(super) struct Recipe {
    folder: PathBuf,
    /// The file that an override has chosen for a group.
    choices: Vec<(String, String)>,
    files_read: usize,
    pub(super) entries: Entries,
}

/// `name` in `folder`, whose ending may have been left out.
fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    ["", ".yaml", ".yml"]
        .map(|ending| folder.join(format!("{name}{ending}")))
        .into_iter()
        .find(|path| path.is_file())
}

/// In a reference from `own_key`, one leading dot is its group, and each further one the group above.
fn absolute(key: &str, own_key: &str) -> String {
    let name = key.trim_start_matches('.');
    let groups = own_key.split('.').collect::<Vec<_>>();
    let kept = if name == key { 0 } else { groups.len().saturating_sub(key.len() - name.len()) };
    [&groups[..kept], &[name]].concat().join(".")
}

/// A value as a flag spells it.
pub(super) fn spelled(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(spelled).collect::<Vec<_>>().join(","),
        Value::Bool(is_true) => if *is_true { "True" } else { "False" }.to_owned(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

impl Recipe {
    pub(super) fn load(folder: &Path, name: &str, overrides: &[String]) -> Result<Self> {
        let pairs =
            overrides.iter().filter_map(|text| text.trim_start_matches('+').split_once('='));
        let choices = pairs
            .filter(|(key, _)| !key.contains('.'))
            .map(|(group, name)| (group.to_owned(), name.to_owned()))
            .collect();
        let mut recipe =
            Self { folder: folder.to_owned(), choices, files_read: 0, entries: Entries::new() };
        recipe.include(&find(folder, name).unwrap_or_else(|| folder.join(name)), "")?;
        overrides.iter().try_for_each(|text| recipe.apply(text))?;
        Ok(recipe)
    }

    /// Adds a file's own values, after those of its `defaults` unless `_self_` says otherwise.
    fn include(&mut self, path: &Path, package: &str) -> Result<()> {
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            return Err(Error::settings(
                format!(
                    "{}: the recipe's defaults lead through more than {MAX_FILES} files",
                    path.display()
                ),
                "see whether one includes itself",
            ));
        }
        let mut own = yaml::read(path, package)?;
        if let Some(Located { value, origin }) =
            own.remove("defaults").or_else(|| own.remove(&format!("{package}.defaults")))
        {
            for item in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                match item {
                    Value::String(name) if name == "_self_" => self.entries.append(&mut own),
                    Value::String(name) => {
                        let missing = || {
                            Error::new(
                                ErrorKind::NotFound,
                                format!("{origin}: there is no {name}.yaml beside it"),
                                "check the name among the defaults",
                            )
                        };
                        self.include(
                            &find(path.parent().unwrap_or(path), name).ok_or_else(missing)?,
                            package,
                        )?;
                    }
                    item => {
                        for (group, name) in item
                            .as_object()
                            .into_iter()
                            .flatten()
                            .filter(|(_, name)| !name.is_null())
                        {
                            let group =
                                group.trim_start_matches("override ").trim_start_matches('/');
                            if !group.starts_with("hydra")
                                && !self.choices.iter().any(|choice| choice.0 == group)
                            {
                                self.choose(group, &spelled(name), &origin)?;
                            }
                        }
                    }
                }
            }
        }
        self.entries.append(&mut own);
        Ok(())
    }

    /// `group=name` means the file `group/name.yaml` if there is one, and else only the name.
    fn choose(&mut self, group: &str, name: &str, origin: &Origin) -> Result<()> {
        match find(&self.folder.join(group), name) {
            Some(path) => self.include(&path, group),
            None if CHOICES.iter().any(|choice| choice.0 == group) => {
                self.entries.insert(
                    format!("{group}._name"),
                    Located { value: name.into(), origin: origin.clone() },
                );
                Ok(())
            }
            None => Err(Error::settings(
                format!("{origin}: there is no {group}/{name}.yaml in {}", self.folder.display()),
                "a key has its group before it, as in optimization.max_update=100",
            )),
        }
    }

    fn apply(&mut self, text: &str) -> Result<()> {
        let origin = Origin::Override(text.to_owned());
        if text.starts_with("model._name=") {
            self.entries.remove("model.arch");
        }
        let (key, value) =
            text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value)));
        match (key.strip_prefix('~'), key.trim_start_matches('+'), value) {
            (Some(removed), ..) => {
                let is_removed = |key: &String, _: &mut _| {
                    key == removed || key.starts_with(&format!("{removed}."))
                };
                if self.entries.extract_if(.., is_removed).count() == 0 {
                    return Err(Error::settings(
                        format!("{origin}: the recipe has no {removed}"),
                        "check the key",
                    ));
                }
            }
            (None, _, None) => {
                return Err(Error::settings(
                    format!("{origin} has no value"),
                    "write it as group.key=value",
                ));
            }
            (None, key, Some(value)) if key.contains('.') => drop(
                self.entries
                    .insert(key.to_owned(), Located { value: yaml::value_of(value), origin }),
            ),
            (None, group, Some(name)) => {
                // As in Hydra, the recipe's own values beat those of a group's file.
                let mut own = std::mem::take(&mut self.entries);
                own.remove(&format!("{group}._name"));
                self.choose(group, name, &origin)?;
                self.entries.append(&mut own);
            }
        }
        Ok(())
    }

    /// The entry's value, with each `${key}` replaced. `outside` knows the keys that flags decide,
    /// and is told whether the recipe has the key itself.
    pub(super) fn resolve(
        &self,
        key: &str,
        entry: &Located,
        outside: &dyn Fn(&str, bool) -> Option<String>,
    ) -> Result<Value> {
        let mut budget = MAX_REFERENCES;
        self.replace(key, &entry.value, outside, 0, &mut budget).map_err(|cause| {
            Error::settings(
                format!("{}: {cause}", entry.origin),
                "a reference can be ${group.key}, ${oc.env:NAME} or ${hydra:runtime.cwd}",
            )
        })
    }

    fn replace(
        &self,
        own_key: &str,
        value: &Value,
        outside: &dyn Fn(&str, bool) -> Option<String>,
        depth: usize,
        budget: &mut usize,
    ) -> std::result::Result<Value, String> {
        let mut rest = match value {
            Value::String(text) => &**text,
            Value::Array(items) => {
                return items
                    .iter()
                    .map(|item| self.replace(own_key, item, outside, depth, budget))
                    .collect();
            }
            other => return Ok(other.clone()),
        };
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let (key, after) = after.split_once('}').ok_or("a ${ is never closed")?;
            if *budget == 0 || depth >= MAX_CHAIN {
                return Err(format!(
                    "${{{key}}} leads in a circle, or through too many references"
                ));
            }
            *budget -= 1;
            let key = &*absolute(key, own_key);
            let found = match key.split_once(':') {
                Some(("oc.env" | "env", name)) => {
                    let (name, default) = name
                        .split_once(',')
                        .map_or((name, None), |(name, default)| (name, Some(default.trim())));
                    std::env::var(name).ok().as_deref().or(default).map(Value::from)
                }
                Some(("hydra", "runtime.cwd")) => Some(".".into()),
                Some(("now", _)) => {
                    return Err(format!(
                        "${{{key}}} would differ each time, so that the run could not be resumed"
                    ));
                }
                _ => match (outside(key, self.entries.contains_key(key)), self.entries.get(key)) {
                    (None, Some(entry)) => {
                        Some(self.replace(key, &entry.value, outside, depth + 1, budget)?)
                    }
                    (flag, _) => flag.map(Value::from),
                },
            };
            let found =
                found.filter(|found| found != MISSING).ok_or(format!("${{{key}}} has no value"))?;
            if text.is_empty() && before.is_empty() && after.is_empty() {
                return Ok(found);
            }
            text += &format!("{before}{}", spelled(&found));
            rest = after;
        }
        Ok((text + rest).into())
    }
}
