//! Attention's backward pass, and the gradients of the biases before it.

use candle_core::{DType, Result, Tensor, bail};

use super::forward::{Attended, Saved};
use super::projections::Projections;
use crate::access::{expect, with_views};
use crate::descriptors::Qkv;
use crate::gpu::attention::{Plan, is_aligned};
use crate::gpu::{Gpu, GradientsArgument, Strided};
use crate::memory::{uninit, uninit_like};
use crate::ops::copy::copy_as;
use crate::{Attention, Parameter, PendingSums, cpu};

/// Where [`Attention::backward`] leaves its results.
pub struct AttentionGradients<'a> {
    /// Those of the projections, in the inputs' form. Their gradients are added to.
    pub biases: Projections<&'a Parameter>,
    /// For inputs that are apart, zeros in which to write the gradient of the keys and values.
    pub keys_and_values: Option<Tensor>,
    /// Completes the biases' gradients.
    pub sums: &'a mut PendingSums,
}

/// The partial column sums that the kernels for tensor cores leave.
struct Partials {
    queries: Tensor,
    keys_and_values: Tensor,
}

impl Partials {
    /// # Safety
    /// As for [`uninit`].
    unsafe fn uninit(plan: &Plan, queries: &Tensor) -> Result<Self> {
        let [query_rows, key_rows] = plan.partial_rows();
        let width = queries.dim(1)?;
        // SAFETY: the caller keeps the same contract.
        unsafe {
            Ok(Self {
                queries: uninit(query_rows, width, DType::F32, queries.device())?,
                keys_and_values: uninit(key_rows, 2 * width, DType::F32, queries.device())?,
            })
        }
    }
}

impl AttentionGradients<'_> {
    fn add_to_biases(self, gradients: &Projections, partials: Option<Partials>) -> Result<()> {
        let Some(partials) = partials else {
            return match (gradients, self.biases) {
                (Projections::Joined(all), Projections::Joined(bias)) => {
                    self.sums.add_columns(all, bias.gradient()?)
                }
                (
                    Projections::Apart { queries, keys_and_values },
                    Projections::Apart { queries: first, keys_and_values: second },
                ) => {
                    self.sums.add_columns(queries, first.gradient()?)?;
                    self.sums.add_columns(keys_and_values, second.gradient()?)
                }
                _ => bail!("attention's biases should have the form of its inputs"),
            };
        };
        let width = partials.queries.dim(1)?;
        let [first, second] = match self.biases {
            Projections::Joined(bias) => {
                bias.vector(3 * width)?;
                [
                    bias.gradient()?.narrow(0, 0, width)?,
                    bias.gradient()?.narrow(0, width, 2 * width)?,
                ]
            }
            Projections::Apart { queries, keys_and_values } => {
                [queries.gradient()?.clone(), keys_and_values.gradient()?.clone()]
            }
        };
        self.sums.add_partials(partials.queries, &first)?;
        self.sums.add_partials(partials.keys_and_values, &second)
    }
}

impl Attention<'_> {
    /// Room for the gradients of `inputs`, which the kernels must fill before anything reads it.
    fn room(&self, inputs: &Projections, given: Option<Tensor>) -> Result<Projections> {
        let like = |input: &Tensor| {
            if self.keys.is_whole() {
                // SAFETY: every query and key is in a sentence, whose last query sees all its keys
                // (`check` found causal lengths equal). So each kernel overwrites every element;
                // the CPU's takes that query's tile first, with beta 0.
                unsafe { uninit_like(input) }
            } else {
                // No kernel writes the gradient of a key that is never seen.
                input.zeros_like()
            }
        };
        Ok(match inputs {
            Projections::Joined(all) => Projections::Joined(like(all)?),
            Projections::Apart { queries, keys_and_values } => Projections::Apart {
                queries: like(queries)?,
                keys_and_values: given.map_or_else(|| like(keys_and_values), Ok)?,
            },
        })
    }

    /// The inputs' gradients, in the same form as the inputs, given the output's.
    pub fn backward(
        &self,
        attended: Attended,
        gradient: &Tensor,
        mut targets: AttentionGradients<'_>,
    ) -> Result<Projections> {
        let Attended { output, inputs, logsumexp, plan, keep_bits } = &attended;
        let parts = self.check(inputs)?;
        let dtype = parts.queries.dtype();
        let (rows, width) = parts.queries.dims2()?;
        expect("attention's output", output, dtype, &[rows, width])?;
        expect("attention's gradient", gradient, dtype, &[rows, width])?;
        expect("attention's logsumexp", logsumexp, DType::F32, &[rows, self.heads])?;
        let gradients = self.room(inputs, targets.keys_and_values.take())?;
        let results = self.check(&gradients)?;

        let mut gradient = gradient.clone();
        let mut deltas = None;
        let mut partials = None;
        if let Some(gpu) = Gpu::of(output.device()) {
            let own = Plan::new(gpu, self, &parts)?;
            let has_bits = own.keep_bits_shape().is_some() && self.dropout.is_some();
            if plan.as_ref() != Some(&own) || has_bits != keep_bits.is_some() {
                bail!("the backward pass is not that of this attention's forward pass")
            }
            if !own.tiled.is_empty() {
                // SAFETY: the pass for the queries stores those that the pass for the keys reads.
                deltas = Some(unsafe { uninit_like(logsumexp)? });
            }
            if own.on_tensor_cores {
                if !is_aligned(&results.keys) {
                    bail!("the rows of attention's gradients should be aligned as its inputs are")
                }
                if !is_aligned(&gradient) {
                    gradient = copy_as(&gradient, dtype)?;
                }
                // SAFETY: each warp or block writes its head's part of its own row.
                partials = Some(unsafe { Partials::uninit(&own, output)? });
            }
        }

        let [query_spans, key_spans, positions] = self.tables()?;
        let reads = [
            Some(&parts.queries),
            Some(&parts.keys),
            Some(&parts.values),
            Some(output),
            Some(logsumexp),
            keep_bits.as_ref(),
            Some(&gradient),
            query_spans,
            key_spans,
            positions,
        ];
        let writes = [
            Some(&results.queries),
            Some(&results.keys),
            Some(&results.values),
            deltas.as_ref(),
            partials.as_ref().map(|partials| &partials.queries),
            partials.as_ref().map(|partials| &partials.keys_and_values),
        ];
        with_views(reads, writes, |gpu, reads, writes| {
            let [queries, keys, values, output, logsumexp, keep_bits, gradient, tables @ ..] =
                reads;
            let inputs = Qkv { queries, keys, values };
            let [queries, keys, values, deltas, query_partials, key_partials] = writes;
            let Some((gpu, plan)) = gpu.zip(plan.as_ref()) else {
                cpu::attention::backward(
                    self,
                    inputs.map(|view| view.matrix()),
                    output.matrix(),
                    logsumexp.matrix(),
                    gradient.matrix(),
                    Qkv { queries, keys, values }.map(|view| view.into_matrix()),
                );
                return Ok(());
            };
            let saved = Saved { output: *output, logsumexp: *logsumexp, keep_bits: *keep_bits };
            let gradients = GradientsArgument {
                output: Strided::of(&gradient),
                queries: Strided::of(&queries),
                keys: Strided::of(&keys),
                values: Strided::of(&values),
                deltas: deltas.address,
                query_partials: query_partials.address,
                key_partials: key_partials.address,
            };
            // SAFETY: `check` found the spans within the inputs and the results and the heads
            // within the width, and the plan is that of these spans.
            unsafe { plan.backward(gpu, &self.argument(plan, &inputs, tables, saved), &gradients) }
        })?;
        targets.add_to_biases(&gradients, partials)?;
        Ok(gradients)
    }
}
