//! Multi-head attention within each sentence. Its weights are recomputed in the backward pass, so
//! memory grows only linearly with length.

use candle_core::{DType, Result, Tensor, bail};

use super::dropout::{mask_argument, row_positions};
use crate::access::{expect, matrix_shape, with_views};
use crate::descriptors::Qkv;
use crate::gpu::{Gpu, Launch, has_tensor_cores};
use crate::memory::{uninit, uninit_like};
use crate::view::View;
use crate::{Attention, Sequences, cpu};

/// Queries, keys and values, or their gradients. Heads lie side by side in each.
#[derive(Debug, Clone)]
pub enum Projections {
    /// `[tokens, 3 * width]`: query, key and value of the same tokens.
    Joined(Tensor),
    /// Queries of some tokens, keys and values of others.
    Apart {
        /// `[queries, width]`.
        queries: Tensor,
        /// `[keys, 2 * width]`: key, then value.
        keys_and_values: Tensor,
    },
}

impl Projections {
    fn split(&self) -> Result<Qkv<Tensor>> {
        let part = |whole: &Tensor, index: usize, parts: usize| {
            let columns = matrix_shape("attention's projections", whole)?.width;
            if !columns.is_multiple_of(parts) {
                bail!("{columns} columns are not {parts} projections")
            }
            whole.narrow(1, index * columns / parts, columns / parts)
        };
        Ok(match self {
            Self::Joined(all) => {
                Qkv { queries: part(all, 0, 3)?, keys: part(all, 1, 3)?, values: part(all, 2, 3)? }
            }
            Self::Apart { queries, keys_and_values } => Qkv {
                queries: part(queries, 0, 1)?,
                keys: part(keys_and_values, 0, 2)?,
                values: part(keys_and_values, 1, 2)?,
            },
        })
    }

    fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(match self {
            Self::Joined(all) => Self::Joined(change(all)?),
            Self::Apart { queries, keys_and_values } => {
                Self::Apart { queries: change(queries)?, keys_and_values: change(keys_and_values)? }
            }
        })
    }
}

/// The result of [`Attention::forward`], and what its backward pass needs.
#[derive(Debug)]
pub struct Attended {
    /// `[queries, width]`.
    pub output: Tensor,
    inputs: Projections,
    /// `[queries, heads]`: the logarithm of each softmax's denominator.
    logsumexp: Tensor,
}

impl Attention<'_> {
    /// The three inputs, if they have one type and width and fit this attention.
    fn check(&self, inputs: &Projections) -> Result<Qkv<Tensor>> {
        let inputs = inputs.split()?;
        let dtype = inputs.queries.dtype();
        let width = inputs.queries.dim(1)?;
        let parts = [&inputs.queries, &inputs.keys, &inputs.values];
        let rows = [self.queries.tokens(), self.keys.tokens(), self.keys.tokens()];
        for (part, part_rows) in parts.iter().zip(rows) {
            if part.dtype() != dtype || part.dims() != [part_rows, width] {
                bail!("attention for {rows:?} rows cannot take {parts:?}")
            }
        }
        if self.heads == 0 || !width.is_multiple_of(self.heads) {
            bail!("a width of {width} cannot have {} heads", self.heads)
        }
        let same_length =
            |sentence| self.queries.rows(sentence).len() == self.keys.rows(sentence).len();
        if !self.queries.is_whole()
            || self.queries.count() != self.keys.count()
            || self.causal && !(0..self.keys.count()).all(same_length)
        {
            bail!("the queries' sentences do not match the keys'")
        }
        Ok(inputs)
    }

    /// Whether the kernels of cuda/tensor_attention.cuh take these matrices, of which the first
    /// is the queries.
    fn fits_tensor_cores(&self, matrices: &[&View<'_>]) -> bool {
        has_tensor_cores(matrices[0].dtype)
            && [32, 64].contains(&(matrices[0].columns / self.heads))
            && matrices.iter().all(|view| view.address.is_multiple_of(16))
    }

    /// A block for each sentence, tile of `own` rows, head, and part of a head.
    fn launch(&self, dtype: DType, width: usize, own: &Sequences, on_tensor_cores: bool) -> Launch {
        let parts = (width / self.heads).div_ceil(64);
        let tile_rows = if on_tensor_cores { 64 } else { 16 };
        Launch {
            dtype,
            blocks: [own.count(), own.longest().div_ceil(tile_rows), self.heads * parts],
            threads: 128,
        }
    }

    /// Mixes the values by the softmax of the scaled dot products of queries and keys.
    pub fn forward(&self, inputs: Projections) -> Result<Attended> {
        let Qkv { queries, keys, values } = self.check(&inputs)?;
        let dtype = queries.dtype();
        let width = queries.dim(1)?;
        let rows = self.queries.tokens();
        let dropout = self.dropout.as_ref();
        // SAFETY: `check` found each query in a sentence and the heads dividing the width, and no
        // sentence of keys is empty. So each kernel overwrites every head of every row.
        let output = unsafe { uninit(rows, width, dtype, queries.device())? };
        // SAFETY: likewise each kernel stores a value for every query and head, and reads none.
        let logsumexp = unsafe { uninit(rows, self.heads, DType::F32, queries.device())? };

        let reads = [
            Some(&queries),
            Some(&keys),
            Some(&values),
            Some(self.queries.span_table()),
            Some(self.keys.span_table()),
            row_positions(dropout, rows)?,
        ];
        with_views(reads, [Some(&output), Some(&logsumexp)], |gpu, reads, [output, logsumexp]| {
            let [queries, keys, values, query_spans, key_spans, row_positions] = reads;
            let Some(gpu) = gpu else {
                let inputs = Qkv { queries, keys, values }.map(|view| view.matrix());
                cpu::attention::forward(
                    self,
                    inputs,
                    output.into_matrix(),
                    logsumexp.into_matrix(),
                );
                return Ok(());
            };
            let on_tensor_cores = self.fits_tensor_cores(&[&queries, &keys, &values]);
            let kernel = if on_tensor_cores { Gpu::attend_on_tensor_cores } else { Gpu::attend };
            // SAFETY: `check` found the spans within the matrices, and the heads within the width.
            unsafe {
                kernel(
                    gpu,
                    self.launch(dtype, width, self.queries, on_tensor_cores),
                    &queries,
                    queries.stride,
                    &keys,
                    &values,
                    keys.stride,
                    &query_spans,
                    &key_spans,
                    &output,
                    &logsumexp,
                    self.heads,
                    width / self.heads,
                    self.causal,
                    self.scale(width),
                    mask_argument(dropout, &row_positions),
                )
            }
        })?;
        Ok(Attended { output, inputs, logsumexp })
    }

    /// The inputs' gradients, in the same form as the inputs, given the output's.
    pub fn backward(&self, attended: Attended, gradient: &Tensor) -> Result<Projections> {
        let Attended { output, inputs, logsumexp } = &attended;
        let Qkv { queries, keys, values } = self.check(inputs)?;
        let dtype = queries.dtype();
        let width = queries.dim(1)?;
        let rows = self.queries.tokens();
        let dropout = self.dropout.as_ref();
        expect("attention's output", output, dtype, &[rows, width])?;
        expect("attention's gradient", gradient, dtype, &[rows, width])?;
        expect("attention's logsumexp", logsumexp, DType::F32, &[rows, self.heads])?;
        let gradients = if self.keys.is_whole() {
            // SAFETY: every query and key is in a sentence, whose last query sees all its keys
            // (`check` found causal lengths equal). So each kernel overwrites every element; the
            // CPU's takes that query's tile first, with beta 0.
            inputs.map(|input| unsafe { uninit_like(input) })?
        } else {
            // No kernel writes the gradient of a key that is never seen.
            inputs.map(Tensor::zeros_like)?
        };
        let results = gradients.split()?;
        let deltas = if gradient.device().is_cuda() {
            // SAFETY: the pass for the queries stores one for every query and head, and only the
            // later pass for the keys reads them.
            Some(unsafe { uninit_like(logsumexp)? })
        } else {
            None
        };

        let reads = [
            Some(&queries),
            Some(&keys),
            Some(&values),
            Some(output),
            Some(logsumexp),
            Some(gradient),
            Some(self.queries.span_table()),
            Some(self.keys.span_table()),
            row_positions(dropout, rows)?,
        ];
        let writes =
            [deltas.as_ref(), Some(&results.queries), Some(&results.keys), Some(&results.values)];
        with_views(reads, writes, |gpu, reads, writes| {
            let [queries, keys, values, output, logsumexp, gradient, tables @ ..] = reads;
            let [query_spans, key_spans, row_positions] = tables;
            let [deltas, query_gradient, key_gradient, value_gradient] = writes;
            let results =
                Qkv { queries: query_gradient, keys: key_gradient, values: value_gradient };
            let Some(gpu) = gpu else {
                cpu::attention::backward(
                    self,
                    Qkv { queries, keys, values }.map(|view| view.matrix()),
                    output.matrix(),
                    logsumexp.matrix(),
                    gradient.matrix(),
                    results.map(|view| view.into_matrix()),
                );
                return Ok(());
            };

            let on_tensor_cores =
                self.fits_tensor_cores(&[&queries, &keys, &values, &output, &gradient]);
            let kernel = if on_tensor_cores {
                Gpu::attend_backward_on_tensor_cores
            } else {
                Gpu::attend_backward
            };
            // The pass for the queries leaves the deltas that the pass for the keys needs.
            for (own, for_keys) in [(self.queries, false), (self.keys, true)] {
                // SAFETY: `check` found the spans within the matrices and the heads within the
                // width, and each result has the shape and stride of its input.
                unsafe {
                    kernel(
                        gpu,
                        self.launch(dtype, width, own, on_tensor_cores),
                        &queries,
                        queries.stride,
                        &keys,
                        &values,
                        keys.stride,
                        &query_spans,
                        &key_spans,
                        &output,
                        &logsumexp,
                        &gradient,
                        &deltas,
                        &results.queries,
                        &results.keys,
                        &results.values,
                        for_keys,
                        self.heads,
                        width / self.heads,
                        self.causal,
                        self.scale(width),
                        mask_argument(dropout, &row_positions),
                    )?;
                }
            }
            Ok(())
        })?;
        Ok(gradients)
    }
}
