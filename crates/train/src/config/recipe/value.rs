//! A recipe's values. A scalar stays the text that was typed, since only its flag knows its type.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// What stands for a value that the user has yet to give.
pub(super) const MISSING: &str = "???";

#[derive(Debug, Clone)]
pub(super) enum Value {
    Null,
    /// Written without quotes, so it may be a number or a truth value.
    Plain(String),
    Text(String),
    List(Vec<Value>),
    Table(Vec<(String, Located)>),
}

/// A value, and the file and line or the override that gave it.
#[derive(Debug, Clone)]
pub(super) struct Located {
    pub(super) value: Value,
    pub(super) origin: Origin,
}

#[derive(Debug, Clone)]
pub(super) enum Origin {
    Line {
        file: PathBuf,
        line: usize,
    },
    /// The text of an override.
    Override(String),
}

impl Origin {
    pub(super) fn file(&self) -> Option<PathBuf> {
        match self {
            Self::Line { file, .. } => Some(file.clone()),
            Self::Override(_) => None,
        }
    }

    pub(super) fn is_override(&self) -> bool {
        matches!(self, Self::Override(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(formatter, "{}, line {line}", file.display()),
            Self::Override(text) => write!(formatter, "the override {text}"),
        }
    }
}

/// The number or truth value that YAML and Hydra read in `text`.
fn typed(text: &str) -> Option<serde_json::Value> {
    let text = text.to_lowercase();
    if let Ok(is_true) = text.parse::<bool>() {
        return Some(is_true.into());
    }
    if text.starts_with('_') {
        return None;
    }
    let digits = text.replace('_', "");
    let integer = match digits.strip_prefix("0x") {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16),
        None => digits.parse(),
    };
    let number = digits.parse().ok().and_then(serde_json::Number::from_f64);
    integer.ok().map(Into::into).or(number.map(Into::into))
}

impl Value {
    /// The scalar that `text` is without quotes.
    pub(super) fn plain(text: &str) -> Self {
        if text.eq_ignore_ascii_case("null") { Self::Null } else { Self::Plain(text.to_owned()) }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Plain(text) | Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(super) fn is_missing(&self) -> bool {
        self.text() == Some(MISSING)
    }

    /// About the bytes that a copy takes.
    pub(super) fn size(&self) -> usize {
        size_of::<Located>()
            + match self {
                Self::Null => 0,
                Self::Plain(text) | Self::Text(text) => text.len(),
                Self::List(items) => items.iter().map(Self::size).sum(),
                Self::Table(fields) => {
                    fields.iter().map(|(key, field)| key.len() + field.value.size()).sum()
                }
            }
    }

    /// As a flag spells it, with each scalar as it was typed.
    pub(super) fn spelled(&self) -> String {
        match self {
            Self::Plain(text) | Self::Text(text) => text.clone(),
            Self::List(items) => items.iter().map(Self::spelled).collect::<Vec<_>>().join(","),
            Self::Null | Self::Table(_) => self.to_json().to_string(),
        }
    }

    /// With `1_000` and `1e3` as `1000`, and `true` as `True`.
    pub(super) fn respelled(&self) -> String {
        match self {
            Self::List(items) => items.iter().map(Self::respelled).collect::<Vec<_>>().join(","),
            _ => match self.text().and_then(typed) {
                Some(serde_json::Value::Bool(true)) => "True".to_owned(),
                Some(serde_json::Value::Bool(false)) => "False".to_owned(),
                Some(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
                Some(integer) => integer.to_string(),
                None => self.spelled(),
            },
        }
    }

    fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Plain(text) => typed(text).unwrap_or_else(|| text.clone().into()),
            Self::Text(text) => text.clone().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Table(fields) => {
                fields.iter().map(|(key, field)| (key.clone(), field.value.to_json())).collect()
            }
        }
    }
}

/// Values other than tables, by keys such as `model.encoder.layers`.
pub(super) type Entries = BTreeMap<String, Located>;

/// The key of `name` in `group`. Either may be empty.
pub(super) fn joined(group: &str, name: &str) -> String {
    if group.is_empty() || name.is_empty() {
        [group, name].concat()
    } else {
        format!("{group}.{name}")
    }
}

/// The entries in `group`, at any depth, by the rest of their keys.
pub(super) fn beneath<'a>(
    entries: &'a Entries,
    group: &str,
) -> impl Iterator<Item = (&'a str, &'a Located)> + use<'a> {
    let start = group.len() + 1;
    // A slash is the character after the dot.
    let range = format!("{group}.")..format!("{group}/");
    entries.range(range).map(move |(key, entry)| (&key[start..], entry))
}

/// Adds `located` under `key`. A table is merged with what is there.
pub(super) fn merge(entries: &mut Entries, key: String, located: Located) {
    match located.value {
        Value::Table(fields) => {
            for (name, field) in fields {
                merge(entries, joined(&key, &name), field);
            }
        }
        _ => drop(entries.insert(key, located)),
    }
}
