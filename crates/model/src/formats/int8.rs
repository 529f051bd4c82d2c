//! An export whose matrices are in int8, as decoding on the CPU takes them.

use std::collections::BTreeMap;
use std::path::Path;

use ferroseq_data::AtomicFile;
use safetensors::Dtype;

use super::native::{Encoded, SCALES, write_encoded};
use super::{Description, ExportType, ModelFile};
use crate::{Layout, Result};

/// Writes the weights of `layout` that `file` has, each once. Those that decoding packs are in int8.
pub(crate) fn write(
    path: &Path,
    description: &Description,
    file: &ModelFile,
    layout: &Layout,
) -> Result<AtomicFile> {
    let mut tensors = BTreeMap::new();
    for weight in layout.weights() {
        let name = weight.name();
        let shape = weight.shape().to_vec();
        if !layout.is_packed(weight) {
            let bytes = move || ExportType::F32.encode(name, &file.stored(weight)?.values());
            tensors.insert(name.to_owned(), Encoded::whole(Dtype::F32, shape, bytes));
            continue;
        }
        let rows = move || file.quantized(std::slice::from_ref(weight));
        let scales = move || ExportType::F32.encode(name, rows()?.scales());
        tensors
            .insert(format!("{name}{SCALES}"), Encoded::whole(Dtype::F32, vec![shape[0]], scales));
        let bytes =
            move || Ok(rows()?.values().iter().map(|value| value.cast_unsigned()).collect());
        tensors.insert(name.to_owned(), Encoded::whole(Dtype::I8, shape, bytes));
    }
    write_encoded(path, description, None, &tensors)
}
