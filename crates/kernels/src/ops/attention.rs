//! Multi-head attention within each sentence. Its weights are recomputed in the backward pass, so
//! memory grows only linearly with length.

use candle_core::{DType, Result, Tensor, bail};

use super::dropout::{mask_argument, row_positions};
use crate::access::{expect, matrix_shape, with_views};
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
    fn split(&self) -> Result<[Tensor; 3]> {
        let part = |whole: &Tensor, index: usize, parts: usize| {
            let (_, _, columns) = matrix_shape("attention's projections", whole)?;
            if !columns.is_multiple_of(parts) {
                bail!("{columns} columns are not {parts} projections")
            }
            whole.narrow(1, index * columns / parts, columns / parts)
        };
        Ok(match self {
            Self::Joined(all) => [part(all, 0, 3)?, part(all, 1, 3)?, part(all, 2, 3)?],
            Self::Apart { queries, keys_and_values: rest } => {
                [part(queries, 0, 1)?, part(rest, 0, 2)?, part(rest, 1, 2)?]
            }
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
    /// The three inputs, their type and their width, if they fit this attention.
    fn check(&self, inputs: &Projections) -> Result<([Tensor; 3], DType, usize)> {
        let parts = inputs.split()?;
        let (dtype, width) = (parts[0].dtype(), parts[0].dim(1)?);
        let rows = [self.queries.tokens(), self.keys.tokens(), self.keys.tokens()];
        if parts
            .iter()
            .zip(rows)
            .any(|(part, rows)| part.dtype() != dtype || part.dims() != [rows, width])
        {
            bail!("attention for {rows:?} rows cannot take {parts:?}")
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
        Ok((parts, dtype, width))
    }

    /// Whether the kernels of cuda/tensor_attention.cuh take these matrices, of which the first is the queries.
    fn fits_tensor_cores(&self, matrices: &[&View<'_>]) -> bool {
        has_tensor_cores(matrices[0].dtype)
            && [32, 64].contains(&(matrices[0].columns / self.heads))
            && matrices.iter().all(|view| view.address.is_multiple_of(16))
    }

    /// A block for each sentence, tile of `own` rows, head, and part of a head.
    fn launch(&self, dtype: DType, width: usize, own: &Sequences, on_tensor_cores: bool) -> Launch {
        let (parts, tile_rows) =
            ((width / self.heads).div_ceil(64), if on_tensor_cores { 64 } else { 16 });
        Launch {
            dtype,
            blocks: [own.count(), own.longest().div_ceil(tile_rows), self.heads * parts],
            threads: 128,
        }
    }

    /// Mixes the values by the softmax of the scaled dot products of queries and keys.
    pub fn forward(&self, inputs: Projections) -> Result<Attended> {
        let ([queries, keys, values], dtype, width) = self.check(&inputs)?;
        let (rows, dropout) = (self.queries.tokens(), self.dropout.as_ref());
        // SAFETY: `check` found each query in a sentence and the heads dividing the width, and no
        // sentence of keys is empty. So each kernel overwrites every head of every row.
        let output = unsafe { uninit(rows, width, dtype, queries.device())? };
        // SAFETY: likewise each kernel stores a value for every query and head, and reads none.
        let logsumexp = unsafe { uninit(rows, self.heads, DType::F32, queries.device())? };
        let [query_spans, key_spans] =
            [self.queries, self.keys].map(|rows| Some(rows.span_table()));
        let reads = [
            Some(&queries),
            Some(&keys),
            Some(&values),
            query_spans,
            key_spans,
            row_positions(dropout, rows)?,
        ];
        with_views(reads, [Some(&output), Some(&logsumexp)], |gpu, reads, [output, logsumexp]| {
            let [queries, keys, values, query_spans, key_spans, row_positions] = reads;
            let Some(gpu) = gpu else {
                let inputs = [queries, keys, values].map(|view| view.matrix());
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
        let ([queries, keys, values], dtype, width) = self.check(inputs)?;
        let (rows, dropout) = (self.queries.tokens(), self.dropout.as_ref());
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
        let [first, second, third] = gradients.split()?;
        let deltas = if gradient.device().is_cuda() {
            // SAFETY: the pass for the queries stores one for every query and head, and only the
            // later pass for the keys reads them.
            Some(unsafe { uninit_like(logsumexp)? })
        } else {
            None
        };
        let [query_spans, key_spans] =
            [self.queries, self.keys].map(|rows| Some(rows.span_table()));
        let reads = [
            Some(&queries),
            Some(&keys),
            Some(&values),
            Some(output),
            Some(logsumexp),
            Some(gradient),
            query_spans,
            key_spans,
            row_positions(dropout, rows)?,
        ];
        let writes = [deltas.as_ref(), Some(&first), Some(&second), Some(&third)];
        with_views(
            reads,
            writes,
            |gpu, [inputs @ .., query_spans, key_spans, row_positions], [deltas, results @ ..]| {
                let Some(gpu) = gpu else {
                    cpu::attention::backward(
                        self,
                        inputs.map(|view| view.matrix()),
                        results.map(|view| view.into_matrix()),
                    );
                    return Ok(());
                };
                let [queries, keys, values, output, logsumexp, gradient] = inputs;
                let on_tensor_cores =
                    self.fits_tensor_cores(&[&queries, &keys, &values, &output, &gradient]);
                let kernel = if on_tensor_cores {
                    Gpu::attend_backward_on_tensor_cores
                } else {
                    Gpu::attend_backward
                };
                // The pass for the queries leaves the deltas that the pass for the keys needs.
                for (own, for_keys) in [(self.queries, false), (self.keys, true)] {
                    // SAFETY: as in `forward`; each result has the shape and stride of its input.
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
                            &results[0],
                            &results[1],
                            &results[2],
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
            },
        )?;
        Ok(gradients)
    }
}
