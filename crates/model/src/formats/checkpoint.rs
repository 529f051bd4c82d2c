//! Writing a checkpoint.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::Tensor;

use super::contents::EMA;
use super::native::{Encoded, write_encoded};
use super::{Description, ExportType, TrainingState, slot_prefix};
use crate::{Parameters, Result, Weight};

/// Everything that a run needs to go on.
#[derive(Debug, Clone, Copy)]
pub struct Checkpoint<'a> {
    /// The model's settings and dictionaries.
    pub description: &'a Description,
    /// Its weights.
    pub parameters: &'a Parameters,
    /// The optimiser's slots by name, each laid out like the gradients.
    pub slots: &'a [(String, Tensor)],
    /// The moving average of the weights, laid out like them.
    pub ema: Option<&'a Tensor>,
    /// Where training stands.
    pub training: &'a TrainingState,
}

impl Checkpoint<'_> {
    /// Writes the checkpoint beside `path`, syncs it, and renames it.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = BTreeMap::new();
        for weight in self.parameters.layout().weights() {
            tensors.insert(weight.name().to_owned(), part(self.parameters.weights(), weight));
            if let Some(ema) = self.ema {
                tensors.insert(format!("{EMA}{}", weight.name()), part(ema, weight));
            }
            if weight.is_trainable() {
                for (slot, buffer) in self.slots {
                    tensors.insert(slot_prefix(slot) + weight.name(), part(buffer, weight));
                }
            }
        }
        Ok(write_encoded(path, self.description, Some(self.training), &tensors)?.commit()?)
    }
}

fn part<'a>(buffer: &'a Tensor, weight: &'a Weight) -> Encoded<'a> {
    /// A larger weight is copied in slices of so many values.
    const SLICE: usize = 1 << 24;
    let length = weight.region.length();
    let bytes = move |slice: usize| {
        let start = slice * SLICE;
        let view = weight.region.flat_view(buffer)?.narrow(0, start, SLICE.min(length - start))?;
        // Reading a view of a GPU's buffer would download all of the buffer.
        ExportType::F32.encode(weight.name(), &view.force_contiguous()?.to_vec1()?)
    };
    Encoded {
        dtype: ExportType::F32.dtype(),
        shape: weight.shape().to_vec(),
        parts: length.div_ceil(SLICE),
        bytes: Box::new(bytes),
    }
}
