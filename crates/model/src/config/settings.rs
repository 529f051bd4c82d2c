//! A model's configuration as it is stored: one flat table under fairseq's names.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Values by the names of fairseq's flags, as in `encoder_embed_dim`. This is the form in which
/// files hold a configuration; code reads it once into a type, and works on that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(Map<String, Value>);

impl Settings {
    /// The fields of a struct, less those that are `None`.
    pub fn of(fields: &impl Serialize) -> Self {
        let mut settings = Self::with_nulls(fields);
        settings.0.retain(|_, value| !value.is_null());
        settings
    }

    /// All the fields of a struct. One that is `None`, or a number that is not finite, is null.
    #[doc(hidden)]
    pub fn with_nulls(fields: &impl Serialize) -> Self {
        match serde_json::to_value(fields) {
            Ok(Value::Object(fields)) => Self(fields),
            _ => Self::default(),
        }
    }

    /// The flags of a struct that were given: those that are neither `None` nor false.
    pub fn given(flags: &impl Serialize) -> Self {
        let mut settings = Self::of(flags);
        settings.0.retain(|_, value| *value != false);
        settings
    }

    /// The same as [`of`](Self::of), with a nested `encoder.layers` under `encoder_layers`.
    pub(crate) fn flattened(fields: &impl Serialize) -> Self {
        let mut flat = Self::default();
        for (key, value) in Self::of(fields).0 {
            match value {
                Value::Object(inner) => {
                    for (name, value) in inner {
                        flat.set(&format!("{key}_{name}"), value);
                    }
                }
                value => flat.set(&key, value),
            }
        }
        flat
    }

    /// The values as the fields of a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.0).map_err(|error| {
            let message = match error.path().iter().next() {
                Some(key) => format!("the setting {key} cannot be used: {}", error.inner()),
                None => format!("the settings cannot be read: {}", error.inner()),
            };
            Error::settings(
                message,
                "check the flags, and for a checkpoint that it is this program's",
            )
        })
    }

    /// The values whose names `keep` accepts.
    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(key, _)| keep(key))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        )
    }

    /// Reads a Python dictionary of plain values, such as `{'dropout': 0.2, 'betas': (0.9, 0.98)}`.
    pub fn from_python(text: &str) -> std::result::Result<Self, String> {
        let mut json = String::new();
        for (index, part) in text.split(['\'', '"']).enumerate() {
            if index % 2 == 1 {
                json += &Value::from(part).to_string();
            } else {
                let words = [
                    ("True", "true"),
                    ("False", "false"),
                    ("None", "null"),
                    ("(", "["),
                    (")", "]"),
                ];
                json += &words
                    .iter()
                    .fold(part.to_owned(), |part, (python, json)| part.replace(python, json));
            }
        }
        serde_json::from_str(&json)
            .map_err(|_| "expected a dictionary such as \"{'name': 1}\"".to_owned())
    }

    /// The value of `key`, unless it is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        T::deserialize(value).map(Some).map_err(|cause| {
            Error::settings(
                format!("the setting {key} cannot be {value}: {cause}"),
                format!("give it another value; for a checkpoint, with --model-overrides \"{{'{key}': ...}}\""),
            )
        })
    }

    /// Whether `key` is present and true.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    /// Whether `key` is present.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Sets one value.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    /// Takes over all of `other`'s values.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The names that have a value.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// `key: old -> new` for each value that `new` changes, for a message.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for (key, new) in &new.0 {
            let Some(old) = self.value(key) else { continue };
            if old.is_object() && new.is_object() {
                changes.extend(Self::of(old).changes_to(&Self::of(new)));
            } else if differ(old, new) {
                changes.push(format!("{key}: {old} -> {new}"));
            }
        }
        changes
    }
}

fn differ(old: &Value, new: &Value) -> bool {
    // fairseq keeps some lists and numbers as text, which cannot be compared.
    if old.is_string() != new.is_string() {
        return false;
    }
    match (old.as_f64(), new.as_f64()) {
        (Some(old), Some(new)) => old != new,
        _ => old != new,
    }
}

#[test]
fn python_literals_are_read_but_strings_are_left_alone() {
    let settings = Settings::from_python("{'a': (0.9, 1), \"b\": 'None (x)', 'c': True}").unwrap();
    assert_eq!(
        serde_json::to_string(&settings).unwrap(),
        r#"{"a":[0.9,1],"b":"None (x)","c":true}"#
    );
    assert!(Settings::from_python("print(1)").is_err());
}
