//! Attention's forward pass.

use candle_core::{DType, Result, Tensor};

use super::projections::Projections;
use crate::access::with_views;
use crate::descriptors::Qkv;
use crate::gpu::attention::Plan;
use crate::gpu::{AttentionArgument, Gpu, Strided};
use crate::memory::uninit;
use crate::ops::dropout::{mask_argument, row_positions};
use crate::view::{Region, View};
use crate::{Attention, cpu};

/// The result of [`Attention::forward`], and what its backward pass needs.
#[derive(Debug)]
pub struct Attended {
    /// `[queries, width]`.
    pub output: Tensor,
    pub(super) inputs: Projections,
    /// `[queries, heads]`: the logarithm of each softmax's denominator.
    pub(super) logsumexp: Tensor,
    /// Only on a GPU.
    pub(super) plan: Option<Plan>,
    /// For long sentences on tensor cores, a bit for each weight that dropout has drawn for.
    pub(super) keep_bits: Option<Tensor>,
}

/// What the forward pass writes, and the backward pass reads.
pub(super) struct Saved {
    pub(super) output: Region,
    pub(super) logsumexp: Region,
    pub(super) keep_bits: Region,
}

impl<'a> Attention<'a> {
    /// The spans of the queries and of the keys, and the rows' positions for dropout.
    pub(super) fn tables(&self) -> Result<[Option<&'a Tensor>; 3]> {
        let positions = row_positions(self.dropout.as_ref(), self.queries.tokens())?;
        Ok([Some(self.queries.span_table()), Some(self.keys.span_table()), positions])
    }

    pub(super) fn argument(
        &self,
        plan: &Plan,
        inputs: &Qkv<View<'_>>,
        [query_spans, key_spans, row_positions]: [View<'_>; 3],
        saved: Saved,
    ) -> AttentionArgument {
        let width = inputs.queries.columns;
        AttentionArgument {
            queries: Strided::of(&inputs.queries),
            keys: Strided::of(&inputs.keys),
            values: Strided::of(&inputs.values),
            output: Strided::of(&saved.output),
            query_spans: query_spans.address,
            key_spans: key_spans.address,
            logsumexp: saved.logsumexp.address,
            keep_bits: saved.keep_bits.address,
            keep_words: (saved.keep_bits.rows / self.heads) as u32,
            keep_rows: saved.keep_bits.columns as u32,
            first_long: plan.tiled.start as u32,
            long_count: plan.tiled.len() as u32,
            short_count: plan.short_count() as u32,
            heads: self.heads as u32,
            head_dim: (width / self.heads) as u32,
            causal: self.causal.into(),
            scale: self.scale(width),
            mask: mask_argument(self.dropout.as_ref(), &row_positions),
        }
    }

    /// Mixes the values by the softmax of the scaled dot products of queries and keys.
    pub fn forward(&self, inputs: Projections) -> Result<Attended> {
        let parts = self.check(&inputs)?;
        let device = parts.queries.device();
        let (rows, width) = parts.queries.dims2()?;
        let plan = Gpu::of(device).map(|gpu| Plan::new(gpu, self, &parts)).transpose()?;
        // SAFETY: `check` found each query in a sentence and the heads dividing the width, and no
        // sentence of keys is empty. So each kernel overwrites every head of every row.
        let output = unsafe { uninit(rows, width, parts.queries.dtype(), device)? };
        // SAFETY: likewise each kernel stores a value for every query and head, and reads none.
        let logsumexp = unsafe { uninit(rows, self.heads, DType::F32, device)? };
        let keep_bits = match plan.as_ref().and_then(Plan::keep_bits_shape) {
            Some([words, queries]) if self.dropout.is_some() => {
                // SAFETY: only attention's kernels read it. The words that they have not drawn are
                // those of weights that no query sees, and change no result.
                Some(unsafe { uninit(words, queries, DType::U32, device)? })
            }
            _ => None,
        };

        let [query_spans, key_spans, positions] = self.tables()?;
        let Qkv { queries, keys, values } = &parts;
        let reads = [Some(queries), Some(keys), Some(values), query_spans, key_spans, positions];
        let writes = [Some(&output), Some(&logsumexp), keep_bits.as_ref()];
        with_views(reads, writes, |gpu, reads, [output, logsumexp, keep_bits]| {
            let [queries, keys, values, tables @ ..] = reads;
            let inputs = Qkv { queries, keys, values };
            let Some((gpu, plan)) = gpu.zip(plan.as_ref()) else {
                cpu::attention::forward(
                    self,
                    inputs.map(|view| view.matrix()),
                    output.into_matrix(),
                    logsumexp.into_matrix(),
                );
                return Ok(());
            };
            let saved = Saved { output: *output, logsumexp: *logsumexp, keep_bits: *keep_bits };
            // SAFETY: `check` found the spans within the matrices, and the heads within the width.
            unsafe { plan.forward(gpu, &self.argument(plan, &inputs, tables, saved)) }
        })?;
        Ok(Attended { output, inputs, logsumexp, plan, keep_bits })
    }
}
