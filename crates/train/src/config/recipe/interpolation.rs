//! OmegaConf's `${...}`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use ferroseq_model::{Error, Result};

use super::overrides::{dotted, find_outside, parse_value, split_items};
use super::value::{Entries, Located, Origin, Value, beneath, joined};

/// How many references may lead from one to the next.
const MAX_CHAIN: usize = 16;
/// For all the values that a recipe's references copy.
const MAX_COPIED: usize = 16 << 20;
const TOO_MANY: &str = "leads in a circle, or through too many references";

/// A cause, to which the caller adds the place.
type Outcome<T> = std::result::Result<T, String>;

/// The value of a key that flags decide. It is told whether the recipe has the key itself.
pub(super) type Outside<'a> = &'a dyn Fn(&str, bool) -> Option<String>;

/// In a reference from `own_key`, one leading dot is its group, and each further one the group above.
fn absolute(key: &str, own_key: &str) -> String {
    let name = key.trim_start_matches('.');
    let groups = own_key.split('.').collect::<Vec<_>>();
    let kept = if name == key { 0 } else { groups.len().saturating_sub(key.len() - name.len()) };
    joined(&groups[..kept].join("."), &dotted(name))
}

/// What is between the braces, if `value` is one reference and no more.
fn sole_reference(value: &Value) -> Option<&str> {
    let rest = value.text()?.strip_prefix("${")?;
    (find_outside(rest, &['}'])? + 1 == rest.len()).then(|| rest[..rest.len() - 1].trim())
}

fn fault(entry: &Located, cause: &str) -> Error {
    Error::settings(
        format!("{}: {cause}", entry.origin),
        "a reference can be ${group.key}, ${oc.env:NAME}, ${oc.select:KEY,DEFAULT} or ${hydra:runtime.cwd}",
    )
}

/// Replaces each reference to a whole table by one to each of its keys.
pub(super) fn expand_tables(entries: &mut Entries) -> Result<()> {
    let mut copied = 0;
    loop {
        let references = Resolver::new(entries, &|_, _| None);
        let table_of = |(key, entry): (&String, &Located)| {
            let name = Value::Text(sole_reference(&entry.value)?.to_owned());
            let name = references.replace(key, &name, &entry.origin, 0).ok()?.spelled();
            let table = absolute(&name, key);
            beneath(references.entries, &table).next().map(|_| (key.clone(), table))
        };
        let found: Vec<_> = entries.iter().filter_map(table_of).collect();
        if found.is_empty() {
            return Ok(());
        }
        for (key, table) in found {
            let Some(entry) = entries.remove(&key) else { continue };
            let names: Vec<_> = beneath(entries, &table).map(|(name, _)| name.to_owned()).collect();
            for name in names {
                let value = Value::Text(format!("${{{table}.{name}}}"));
                copied += value.size();
                let origin = entry.origin.clone();
                entries.entry(joined(&key, &name)).or_insert(Located { value, origin });
            }
            if copied > MAX_COPIED / MAX_CHAIN || key.starts_with(&format!("{table}.")) {
                return Err(fault(&entry, &format!("${{{table}}} {TOO_MANY}")));
            }
        }
    }
}

/// Replaces references, and remembers what they led to.
pub(super) struct Resolver<'a> {
    entries: &'a Entries,
    outside: Outside<'a>,
    copied: Cell<usize>,
    referenced: RefCell<BTreeSet<String>>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(entries: &'a Entries, outside: Outside<'a>) -> Self {
        Self { entries, outside, copied: Cell::new(0), referenced: RefCell::default() }
    }

    pub(super) fn resolve(&self, key: &str, entry: &Located) -> Result<Value> {
        self.replace(key, &entry.value, &entry.origin, 0).map_err(|cause| fault(entry, &cause))
    }

    /// The groups at the top that any reference leads into.
    pub(super) fn referenced_groups(&self) -> BTreeSet<String> {
        for (key, entry) in self.entries {
            // A fault is reported if the key is used.
            let _ = self.resolve(key, entry);
        }
        self.referenced.take()
    }

    fn replace(&self, key: &str, value: &Value, origin: &Origin, depth: usize) -> Outcome<Value> {
        let replace = |value| self.replace(key, value, origin, depth);
        if let Some(reference) = sole_reference(value) {
            return self.follow(key, reference, origin, depth + 1);
        }
        match value {
            Value::Plain(text) | Value::Text(text) if text.contains("${") => {
                self.replace_within(key, text, origin, depth).map(Value::Text)
            }
            Value::List(items) => {
                items.iter().map(replace).collect::<Outcome<_>>().map(Value::List)
            }
            Value::Table(fields) => (fields.iter())
                .map(|(name, field)| {
                    Ok((
                        name.clone(),
                        Located { value: replace(&field.value)?, origin: origin.clone() },
                    ))
                })
                .collect::<Outcome<_>>()
                .map(Value::Table),
            other => Ok(other.clone()),
        }
    }

    fn replace_within(
        &self,
        key: &str,
        mut rest: &str,
        origin: &Origin,
        depth: usize,
    ) -> Outcome<String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let kept = before.trim_end_matches('\\');
            let backslashes = before.len() - kept.len();
            text += &before[..kept.len() + backslashes / 2];
            if backslashes % 2 == 1 {
                text += "${";
                rest = after;
                continue;
            }
            let end = find_outside(after, &['}']).ok_or("a ${ is never closed")?;
            text += &match self.follow(key, after[..end].trim(), origin, depth + 1)? {
                Value::Text(text) => text,
                other => other.respelled(),
            };
            rest = &after[end + 1..];
        }
        Ok(text + rest)
    }

    /// The value of `${reference}`, written under `key`.
    fn follow(&self, key: &str, reference: &str, origin: &Origin, depth: usize) -> Outcome<Value> {
        if depth > MAX_CHAIN || self.copied.get() > MAX_COPIED {
            return Err(format!("${{{reference}}} {TOO_MANY}"));
        }
        let found = match find_outside(reference, &[':']) {
            Some(colon) => {
                let arguments = split_items(&reference[colon + 1..]);
                self.call(reference[..colon].trim(), &arguments, key, origin, depth)?
            }
            None => {
                let name = self.replace_within(key, reference, origin, depth)?;
                self.look_up(&absolute(&name, key), depth)?
            }
        };
        let found = found.ok_or_else(|| format!("${{{reference}}} has no value"))?;
        self.copied.set(self.copied.get() + found.size());
        Ok(found)
    }

    fn call(
        &self,
        resolver: &str,
        arguments: &[&str],
        key: &str,
        origin: &Origin,
        depth: usize,
    ) -> Outcome<Option<Value>> {
        let evaluate = |text: &str| self.replace(key, &parse_value(text, origin), origin, depth);
        let Some((first, rest)) = arguments.split_first() else { return Ok(None) };
        let first = evaluate(first)?.spelled();
        let found = match resolver {
            "oc.env" | "env" => std::env::var(first).ok().map(Value::Text),
            "oc.select" => self.look_up(&absolute(&first, key), depth)?,
            "oc.decode" => Some(evaluate(&first)?),
            "hydra" if first == "runtime.cwd" => Some(Value::Text(".".to_owned())),
            "now" => {
                return Err(format!(
                    "${{now:{first}}} would differ each time, so that the run could not be resumed"
                ));
            }
            _ => return Ok(None),
        };
        if found.is_some() || rest.is_empty() {
            return Ok(found);
        }
        Ok(Some(match evaluate(&rest.join(","))? {
            // A variable is text, and so is what stands in for it.
            Value::Plain(text) if resolver != "oc.select" => Value::Text(text),
            default => default,
        }))
    }

    fn look_up(&self, key: &str, depth: usize) -> Outcome<Option<Value>> {
        self.referenced.borrow_mut().extend(key.split('.').next().map(str::to_owned));
        let entry = self.entries.get(key);
        let found = match ((self.outside)(key, entry.is_some()), entry) {
            (Some(flag), _) => Some(Value::Text(flag)),
            // Within other text, an override is spelled as it was typed.
            (None, Some(Located { value: Value::Plain(text), origin: Origin::Override(_) }))
                if !text.contains("${") =>
            {
                Some(Value::Text(text.clone()))
            }
            (None, Some(entry)) => Some(self.replace(key, &entry.value, &entry.origin, depth)?),
            (None, None) => match key.rsplit_once('.') {
                Some((outer, name)) if depth < MAX_CHAIN => {
                    self.look_up(outer, depth + 1)?.and_then(|outer| item_of(outer, name))
                }
                _ => None,
            },
        };
        Ok(found.filter(|found| !found.is_missing()))
    }
}

fn item_of(outer: Value, name: &str) -> Option<Value> {
    match outer {
        Value::List(items) => {
            let index = match name.strip_prefix('-') {
                Some(from_end) => items.len().checked_sub(from_end.parse().ok()?)?,
                None => name.parse().ok()?,
            };
            items.into_iter().nth(index)
        }
        Value::Table(fields) => {
            fields.into_iter().find(|(key, _)| key == name).map(|(_, field)| field.value)
        }
        // A flag's list is spelled with commas.
        Value::Text(text) if name.parse::<isize>().is_ok() => {
            let items = text.trim_matches(['(', ')', '[', ']']).split(',');
            item_of(Value::List(items.map(|item| Value::plain(item.trim())).collect()), name)
        }
        _ => None,
    }
}
