//! A `.pt` as the originals write it: plain groups in `cfg`, and the dictionaries in `task_state`.

use serde_json::{Map, Value, json};

use super::super::{HubertKind, stored_keys};
use crate::formats::torch::{self, BATCH_COUNTER, Configuration};
use crate::formats::{LazyTensor, label_role};
use crate::{Export, Result};

pub(in crate::families::hubert) fn write_pt(kind: HubertKind, export: &Export<'_>) -> Result<()> {
    let description = export.description;
    let mut groups = Map::new();
    for (group, keys) in stored_keys::groups(kind) {
        let mut values = description.settings.filtered(|key| keys.contains(&key));
        values.set("_name", if group == "task" { kind.task() } else { kind.arch() });
        if group == "task" {
            values.set("data", ".");
        }
        groups.insert(group.to_owned(), json!(values));
    }
    let dictionaries: Vec<_> =
        (0..).map_while(|set| description.dictionaries.get(&label_role(set))).collect();
    if dictionaries.is_empty() {
        log::warn!(
            "the model has no dictionaries, which fairseq needs; name their folder with --data"
        );
    }

    let mut tensors = export.state_dictionary()?;
    let norms: Vec<String> = tensors
        .keys()
        .filter_map(|name| name.strip_suffix(".running_mean"))
        .map(str::to_owned)
        .collect();
    for norm in norms {
        tensors.insert(
            norm + BATCH_COUNTER,
            LazyTensor { shape: Vec::new(), values: Box::new(|| Ok(vec![0.0])) },
        );
    }
    let configuration = Configuration::Groups { cfg: Value::Object(groups), dictionaries };
    Ok(torch::write(export.path, &configuration, export.layout, &tensors, export.number_type)?
        .commit()?)
}
