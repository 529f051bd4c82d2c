//! Writing a checkpoint.

use std::path::Path;

use candle_core::Tensor;

use super::contents::EMA;
use super::{Description, ExportType, LazyTensor, LazyTensors, TrainingState, native, slot_prefix};
use crate::{Parameters, Result, Weight};

/// Everything that a run needs to go on.
#[derive(Debug, Clone, Copy)]
pub struct Checkpoint<'a> {
    /// The model's settings and dictionaries.
    pub description: &'a Description,
    /// Its weights.
    pub parameters: &'a Parameters,
    /// The optimiser's slots by name, each laid out like the weights.
    pub slots: &'a [(String, Tensor)],
    /// The moving average of the weights, laid out like them.
    pub ema: Option<&'a Tensor>,
    /// Where training stands.
    pub training: &'a TrainingState,
}

impl Checkpoint<'_> {
    /// Writes the checkpoint beside `path`, syncs it, and renames it.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = LazyTensors::new();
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
        let file =
            native::write(path, self.description, Some(self.training), &tensors, ExportType::F32)?;
        Ok(file.commit()?)
    }
}

fn part<'a>(buffer: &'a Tensor, weight: &'a Weight) -> LazyTensor<'a> {
    // Reading a view of a GPU's buffer would download all of the buffer.
    let values = move || Ok(weight.region.flat_view(buffer)?.force_contiguous()?.to_vec1()?);
    LazyTensor { shape: weight.shape().to_vec(), values: Box::new(values) }
}
