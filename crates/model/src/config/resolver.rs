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
