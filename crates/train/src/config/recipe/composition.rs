//! Merging a recipe's files and overrides into one set of values.

use std::path::Path;

use ferroseq_model::{Error, Result};

use super::defaults::{Defaults, Part};
use super::groups::is_choice;
use super::overrides::{Action, Override};
use super::value::{Entries, Located, Value, beneath, joined, merge};

/// The values of the recipe `name` in `folder`, with their references still in them.
pub(super) fn compose(folder: &Path, name: &str, overrides: &[String]) -> Result<Entries> {
    let overrides =
        overrides.iter().map(|text| Override::parse(text)).collect::<Result<Vec<_>>>()?;
    let mut defaults = Defaults::new(folder);
    let (picks, changes): (Vec<_>, Vec<_>) =
        overrides.iter().partition(|change| defaults.is_picked_by(change));
    let mut entries = Entries::new();
    let mut picked = Entries::new();
    for Part { package, fields, is_from_override } in defaults.parts(name, &picks)? {
        let mut own = Entries::new();
        for (key, field) in fields {
            merge(&mut own, joined(&package, &key), field);
        }
        if is_from_override {
            picked.extend(own.clone());
        }
        for (key, entry) in own {
            // As in OmegaConf, `???` does not take a value away.
            if !(entry.value.is_missing() && entries.contains_key(&key)) {
                set(&mut entries, key, entry);
            }
        }
    }
    // The recipe's own values beat those of a group's file, but not the choice itself.
    for pick in picks {
        let key = joined(&pick.key, "_name");
        if let Some(name) = picked.remove(&key) {
            if key == "model._name" && !picked.contains_key("model.arch") {
                entries.remove("model.arch");
            }
            entries.insert(key, name);
        }
    }
    changes.into_iter().try_for_each(|change| apply(&mut entries, change))?;
    Ok(entries)
}

fn remove_beneath(entries: &mut Entries, group: &str) -> usize {
    let keys: Vec<_> = beneath(entries, group).map(|(rest, _)| joined(group, rest)).collect();
    keys.iter().filter_map(|key| entries.remove(key)).count()
}

/// A value takes the place of a table, unless it is only an empty heading or a group's choice.
fn set(entries: &mut Entries, key: String, entry: Located) {
    let is_name = is_choice(&key) && !entry.value.spelled().contains("${");
    if !(is_name || matches!(entry.value, Value::Null | Value::Table(_))) {
        remove_beneath(entries, &key);
    }
    merge(entries, key, entry);
}

fn apply(entries: &mut Entries, Override { action, key, value, origin }: &Override) -> Result<()> {
    let fault =
        |cause: String, help: &str| Err(Error::settings(format!("{origin}: {cause}"), help));
    if *action == Action::Remove {
        if remove_beneath(entries, key) == 0 && entries.remove(key).is_none() {
            return fault(format!("the recipe has no {key}"), "check the key");
        }
        return Ok(());
    }
    if key == "model._name" {
        entries.remove("model.arch");
    }
    if let Some((list, index)) = key.rsplit_once('.')
        && let Ok(index) = index.parse::<usize>()
        && let Some(Located { value: Value::List(items), origin: list_origin }) =
            entries.get_mut(list)
    {
        let Some(item) = items.get_mut(index) else {
            return fault(
                format!("{list} has no item {index}"),
                "count from 0, or give the whole list",
            );
        };
        (*item, *list_origin) = (value.clone(), origin.clone());
        return Ok(());
    }
    if value.is_null() {
        remove_beneath(entries, key);
    }
    set(entries, key.clone(), Located { value: value.clone(), origin: origin.clone() });
    Ok(())
}
