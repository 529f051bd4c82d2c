//! The tensors in a model's folder: safetensors or torch's pickles, in one file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use ferroseq_data::{ErrorKind, InputError, Result, map_file, read_json};

use crate::formats::contents::damaged;
use crate::formats::stored::Stored;
use crate::formats::{native, torch};

/// In the order in which Transformers looks for them.
pub(in crate::formats) const WEIGHT_FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// The names of the files that hold the tensors, if `path` is one of the [`WEIGHT_FILES`].
pub(in crate::formats) fn shards(path: &Path) -> Result<BTreeSet<String>> {
    if path.extension().is_none_or(|ending| ending != "json") {
        return Ok(BTreeSet::from([path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()]));
    }
    let index = read_json(path)?.unwrap_or_default();
    let name = |value: &serde_json::Value| {
        value
            .as_str()
            .filter(|&name| Path::new(name).file_name().is_some_and(|own| own == name))
            .map(str::to_owned)
    };
    let names = index["weight_map"].as_object().and_then(|map| map.values().map(name).collect());
    names.ok_or_else(|| {
        damaged("its weight_map does not name files in its folder").within(path.display())
    })
}

fn read_shard(path: &Path) -> Result<Vec<(String, Stored)>> {
    let bytes = Arc::new(map_file(path)?);
    let tensors = if native::recognizes(&bytes) {
        native::read_tensors(&bytes)
    } else if torch::recognizes(&bytes) {
        torch::read_state_dictionary(&bytes)
    } else {
        Err(InputError::new(
            format!("its {} bytes are neither safetensors nor torch's", bytes.len()),
            "download it again; a clone of a model needs `git lfs pull`",
        ))
    };
    tensors.map_err(|error| error.within(path.display()))
}

/// By their names, less any `model.` before them.
pub(super) fn read(folder: &Path) -> Result<BTreeMap<String, Stored>> {
    let Some(first) = WEIGHT_FILES.iter().map(|name| folder.join(name)).find(|path| path.exists())
    else {
        return Err(InputError::new(
            format!("{} has no weights: none of {}", folder.display(), WEIGHT_FILES.join(", ")),
            "download them too; TensorFlow's, Flax's and ONNX files are not read",
        )
        .with_kind(ErrorKind::NotFound));
    };
    let mut tensors = BTreeMap::new();
    for shard in shards(&first)? {
        for (name, tensor) in read_shard(&folder.join(shard))? {
            tensors.insert(name.strip_prefix("model.").unwrap_or(&name).to_owned(), tensor);
        }
    }
    Ok(tensors)
}
