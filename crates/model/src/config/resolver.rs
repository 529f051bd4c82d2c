//! Reading a configuration from settings, while noting the value in force for each.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result, Settings};

/// Hands out checked values. What it has handed out is what gets printed and saved.
#[derive(Debug)]
pub struct Resolver {
    given: Settings,
    resolved: Settings,
}

fn flag_name(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

impl Resolver {
    /// Reads from `settings`.
    pub fn new(settings: &Settings) -> Self {
        Self { given: Settings::of(settings), resolved: Settings::default() }
    }

    /// Values for whatever is not given.
    pub(crate) fn add_defaults(&mut self, mut defaults: Settings) {
        defaults.extend(std::mem::take(&mut self.given));
        self.given = defaults;
    }

    /// Keeps a fact about the run beside the settings, whatever was given.
    pub fn record(&mut self, key: &str, value: impl Into<Value>) {
        self.resolved.set(key, value.into());
    }

    /// The value of `key`, if it has one.
    pub fn optional<T: DeserializeOwned + Into<Value> + Clone>(
        &mut self,
        key: &str,
    ) -> Result<Option<T>> {
        let value = self.given.get::<T>(key)?;
        if let Some(value) = &value {
            self.resolved.set(key, value.clone());
        }
        Ok(value)
    }

    /// The value of `key`, or `default`.
    pub fn value<T: DeserializeOwned + Into<Value> + Clone>(
        &mut self,
        key: &str,
        default: T,
    ) -> Result<T> {
        let value = self.given.get(key)?.unwrap_or(default);
        self.resolved.set(key, value.clone());
        Ok(value)
    }

    /// A whole number within `allowed`.
    pub fn size(
        &mut self,
        key: &str,
        default: usize,
        allowed: RangeInclusive<usize>,
    ) -> Result<usize> {
        let size = self.value(key, default)?;
        let help = || format!("give a number from {} to {}", allowed.start(), allowed.end());
        if allowed.contains(&size) { Ok(size) } else { Err(Self::invalid(key, size, &help())) }
    }

    /// A number from 0 up to, but below, 1.
    pub fn rate(&mut self, key: &str, default: f64) -> Result<f64> {
        let rate = self.value(key, default)?;
        if (0.0..1.0).contains(&rate) {
            Ok(rate)
        } else {
            Err(Self::invalid(key, rate, "give a rate from 0 up to, but below, 1"))
        }
    }

    /// What the name under `key` stands for among `choices`.
    pub fn choice<T: Copy>(
        &mut self,
        key: &str,
        default: &str,
        choices: &[(&str, T)],
    ) -> Result<T> {
        let name = self.value(key, default.to_owned())?;
        let names = || choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(", ");
        let chosen = choices.iter().find(|choice| choice.0 == name);
        chosen
            .map(|choice| choice.1)
            .ok_or_else(|| Self::invalid(key, name, &format!("here it can be {}", names())))
    }

    /// The same for a key that need not have a value.
    pub(crate) fn optional_choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        self.has(key).then(|| self.choice(key, "", choices)).transpose()
    }

    /// The names under `key`, which a flag separates by commas and fairseq may store as a list.
    pub(crate) fn list(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        let names: Vec<String> = match self.given.value(key) {
            None => return Ok(None),
            Some(Value::String(text)) => {
                text.split(',').map(|name| name.trim().to_owned()).collect()
            }
            Some(_) => self.given.get(key)?.unwrap_or_default(),
        };
        if names.is_empty() || names.iter().any(String::is_empty) {
            return Err(Self::invalid(
                key,
                format!("{:?}", names.join(",")),
                "give names with one comma between each two",
            ));
        }
        self.resolved.set(key, names.join(","));
        Ok(Some(names))
    }

    /// Whether `key` has a value. That does not count as reading it.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.given.value(key).is_some()
    }

    /// The error for a `value` that `key` cannot have.
    pub fn invalid(key: &str, value: impl std::fmt::Display, help: &str) -> Error {
        Error::settings(format!("{} cannot be {value}", flag_name(key)), help)
    }

    /// Fails if any of `keys` is switched on.
    pub fn refuse(&self, keys: &[&str]) -> Result<()> {
        let is_on = |key: &&&str| {
            self.given.value(key).is_some_and(|value| {
                *value != false && value.as_f64() != Some(0.0) && value != "None"
            })
        };
        let Some(key) = keys.iter().find(is_on) else { return Ok(()) };
        Err(Error::settings(
            format!("the model uses {}, which is not supported", flag_name(key)),
            "this model still needs fairseq",
        ))
    }

    /// The values that were handed out.
    pub fn finish(self) -> Settings {
        self.resolved
    }
}
