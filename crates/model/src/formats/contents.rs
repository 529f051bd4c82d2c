//! What every kind of model file is read into, and fairseq's conventions for the names in it.

use std::collections::BTreeMap;

use ferroseq_data::{InputError, Sides};

use super::stored::Stored;
use super::{Description, TrainingState};

/// A translation model's embeddings.
pub(crate) const TABLES: Sides<&str> =
    Sides { source: "encoder.embed_tokens.weight", target: "decoder.embed_tokens.weight" };
pub(crate) const OUTPUT: &str = "decoder.output_projection.weight";
pub(crate) const OUTPUT_BIAS: &str = "decoder.output_projection.bias";
/// The start of the names of classification heads' weights.
pub(crate) const HEADS: &str = "classification_heads.";
/// The start of the names of the weights' moving averages.
pub(crate) const EMA: &str = "ema.";
const OPTIMIZER: &str = "optimizer.";

#[derive(Debug, Clone)]
pub(super) struct Contents {
    pub(super) description: Description,
    pub(super) tensors: BTreeMap<String, Stored>,
    /// The moving averages of the weights, under the weights' names.
    pub(super) ema: BTreeMap<String, Stored>,
    pub(super) training: Option<TrainingState>,
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> InputError {
    InputError::new(
        format!("the file is damaged: {cause}"),
        "copy it again from its source, or use an earlier checkpoint",
    )
}

/// For a file that is sound, but holds something that is not read here.
pub(super) fn unsupported(cause: impl std::fmt::Display, help: impl Into<String>) -> InputError {
    InputError::new(format!("ferroseq cannot read it: {cause}"), help)
}

/// An optimiser's `slot` is stored under each weight's name with this before it.
pub(crate) fn slot_prefix(slot: &str) -> String {
    format!("{OPTIMIZER}{slot}.")
}

/// Whether this is one of the markers that fairseq stores beside its weights.
pub(super) fn is_marker(name: &str) -> bool {
    name.ends_with(".version") || name.ends_with("._float_tensor")
}

pub(crate) fn is_weight(name: &str) -> bool {
    !is_marker(name) && !name.starts_with(OPTIMIZER)
}
