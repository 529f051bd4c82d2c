//! Working out, before anything is allocated, whether a model fits its device.

use std::collections::BTreeMap;

use candle_core::DType;
use ferroseq_data::ErrorKind;
use ferroseq_kernels::free_gpu_memory;

use super::{Layout, Role, Weight};
use crate::device::{format_bytes, free_host_memory};
use crate::{Compute, ComputeType, Error, Result};

const EMBEDDINGS: &str = "the embeddings and the output layer";

/// What a model's flat buffers take, and what there is.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Budget {
    /// The bytes of the weights and, in training, of their gradients and the optimiser's slots.
    pub fixed: usize,
    /// The bytes that can be had; `usize::MAX` if that is not known.
    pub available: usize,
    /// Whose limit that is.
    pub limit: &'static str,
}

/// The part of a model that a message counts `weight` under.
fn part_of(weight: &Weight) -> String {
    match weight.role() {
        Role::Embedding if weight.name().contains("position") => "the positions".to_owned(),
        Role::Embedding => EMBEDDINGS.to_owned(),
        _ => format!("the {}", weight.name().split('.').next().unwrap_or_default()),
    }
}

/// The bytes of each part of a model, the largest first.
fn parts(layout: &Layout, bytes_each: impl Fn(&Weight) -> usize) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    for weight in layout.weights() {
        let sum: &mut usize = counts.entry(part_of(weight)).or_default();
        *sum = sum.saturating_add(weight.region.length().saturating_mul(bytes_each(weight)));
    }
    let mut parts: Vec<(String, usize)> = counts.into_iter().collect();
    parts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    parts
}

impl Budget {
    /// For the weights, their gradients and this many `slots` of an optimiser.
    pub fn for_training(layout: &Layout, compute: &Compute, slots: usize) -> Result<Self> {
        Self::for_run(layout, compute, slots, false)
    }

    /// The same, and for an average of the weights if the run `has_ema`.
    pub fn for_run(
        layout: &Layout,
        compute: &Compute,
        slots: usize,
        has_ema: bool,
    ) -> Result<Self> {
        Self::for_bytes(layout, compute, if has_ema { 8 } else { 4 }, 4 * (1 + slots))
    }

    /// For the weights, of which the CPU keeps a packed copy, or only that.
    pub fn for_inference(layout: &Layout, compute: &Compute) -> Result<Self> {
        let bytes = match (compute.device.is_cpu(), layout.is_packable()) {
            (true, true) if compute.asked_type == Some(ComputeType::Int8) => 1,
            (true, false) => 8,
            _ => 4,
        };
        Self::for_bytes(layout, compute, bytes, 0)
    }

    /// Fails, saying which part costs what, if so many `bytes` for each weight, so many `more` for each
    /// that is not frozen, and any half copy, cannot be had.
    fn for_bytes(layout: &Layout, compute: &Compute, bytes: usize, more: usize) -> Result<Self> {
        let bytes_each = bytes + if compute.dtype == DType::F32 { 0 } else { 2 };
        let trained = layout.clone().frozen_last().trained_length();
        let fixed =
            layout.length.saturating_mul(bytes_each).saturating_add(trained.saturating_mul(more));
        let known = if compute.device.is_cpu() {
            free_host_memory()
        } else {
            free_gpu_memory(&compute.device).map(|free| (free, "the GPU has free"))
        };
        // A failed allocation would abort the process, so where no limit is known it is tried.
        let is_refused = || {
            compute.device.is_cpu()
                && std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(fixed).is_err()
        };
        let (available, limit) = known.unwrap_or_else(|| {
            (if is_refused() { fixed - 1 } else { usize::MAX }, "the system refuses")
        });
        let budget = Self { fixed, available, limit };
        if fixed <= available {
            Ok(budget)
        } else {
            Err(budget
                .refusal(layout, |weight| bytes_each + if weight.is_frozen { 0 } else { more }))
        }
    }

    fn refusal(self, layout: &Layout, bytes_each: impl Fn(&Weight) -> usize) -> Error {
        let parts = parts(layout, bytes_each);
        let costs: Vec<_> =
            parts.iter().map(|(name, count)| format!("{name} {}", format_bytes(*count))).collect();
        let tables = layout
            .weights()
            .iter()
            .filter(|weight| layout.vocabularies.contains_key(weight.name()));
        let symbols = tables.map(|table| table.shape()[0]).max().unwrap_or(0);
        let help = if parts[0].0 == EMBEDDINGS && symbols > 40_000 {
            format!(
                "a dictionary has {symbols} symbols; split the text into subwords (`preprocess --bpe sentencepiece`), limit it with --nwordssrc and --nwordstgt, or trim a pre-trained one with --trim-vocab"
            )
        } else {
            "make the model narrower or shallower, fine-tune it with --lora-rank, or give it more memory".to_owned()
        };
        let message = format!(
            "the model has {} parameters and needs {}, but {} {}: {}",
            layout.count(),
            format_bytes(self.fixed),
            self.limit,
            format_bytes(self.available),
            costs.join(", ")
        );
        Error::new(ErrorKind::OutOfMemory, message, help)
    }
}
