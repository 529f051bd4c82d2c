//! The gradient's norm, fairseq's Adam and a moving average, over flat buffers.

use candle_core::{DType, Result, Tensor};

use super::sums::{PendingSums, uninit_partials};
use crate::access::{expect, with_views};
use crate::descriptors::AdamCoefficients;
use crate::gpu::{BLOCK_THREADS, Launch};
use crate::{Spans, cpu};

/// Adds the sum of the squares of the f32 vector `values` to the single f32 in `total`.
pub fn add_sum_of_squares(values: &Tensor, total: &Tensor) -> Result<()> {
    let length = values.elem_count();
    expect("the values to square", values, DType::F32, &[length])?;
    expect("the total", total, DType::F32, &[1])?;
    let blocks = length.div_ceil(8 * BLOCK_THREADS).min(1024);
    // SAFETY: each block of `square_partials` writes its partial.
    let partials = unsafe { uninit_partials(values, blocks, 1)? };
    with_views(
        [Some(values)],
        [Some(total), partials.as_ref()],
        |gpu, [values], [total, partials]| {
            let Some(gpu) = gpu else {
                total.into_matrix().into_row(0)[0] +=
                    cpu::optimizer::sum_of_squares(values.matrix().row(0));
                return Ok(());
            };
            // SAFETY: there are `length` values, a partial for each block, and one total.
            unsafe {
                gpu.square_partials(
                    Launch::blocks(DType::F32, blocks),
                    &values,
                    &partials,
                    length as u64,
                )
            }
        },
    )?;
    partials
        .map_or(Ok(()), |partials| PendingSums::scope(|sums| sums.add_partials(partials, total)))
}

/// Moves the f32 vector `average` this `share` of the way to `values`.
pub fn move_towards(average: &Tensor, values: &Tensor, share: f32) -> Result<()> {
    let length = values.elem_count();
    expect("the values to average", values, DType::F32, &[length])?;
    expect("their average", average, DType::F32, &[length])?;
    with_views([Some(values)], [Some(average)], |gpu, [values], [average]| {
        let Some(gpu) = gpu else {
            let average = average.into_matrix().into_row(0);
            cpu::optimizer::move_towards(average, values.matrix().row(0), share);
            return Ok(());
        };
        let launch = Launch::groups(DType::F32, 1, length);
        // SAFETY: both have `length` elements.
        unsafe { gpu.move_towards(launch, &average, &values, length as u64, share) }
    })
}

/// The flat f32 vectors that Adam updates.
#[derive(Debug, Clone, Copy)]
pub struct AdamBuffers<'a> {
    /// The weights.
    pub weights: &'a Tensor,
    /// A half-precision copy of the weights to keep up to date.
    pub half_weights: Option<&'a Tensor>,
    /// The gradients, which are left zero.
    pub gradients: &'a Tensor,
    /// The running mean of the gradients.
    pub first_moment: &'a Tensor,
    /// The running mean of their squares.
    pub second_moment: &'a Tensor,
}

/// One step of fairseq's Adam: its weight decay is decoupled, and epsilon is added to the root of
/// the second moment before bias correction.
#[derive(Debug, Clone, Copy)]
pub struct AdamStep {
    /// The step's number, from 1.
    pub step: u64,
    /// The learning rate.
    pub learning_rate: f64,
    /// The decay rates of the two moments.
    pub betas: [f64; 2],
    /// Added to the root of the second moment.
    pub epsilon: f64,
    /// The weight decay.
    pub weight_decay: f64,
    /// Multiplies the gradients first: this is where they are averaged, unscaled and clipped.
    pub gradient_scale: f64,
}

impl AdamStep {
    fn coefficients(&self) -> AdamCoefficients {
        let [beta1, beta2] = self.betas;
        let [correction1, correction2] = self.betas.map(|beta| 1.0 - beta.powf(self.step as f64));
        AdamCoefficients {
            gradient_scale: self.gradient_scale as f32,
            beta1: beta1 as f32,
            one_minus_beta1: (1.0 - beta1) as f32,
            beta2: beta2 as f32,
            one_minus_beta2: (1.0 - beta2) as f32,
            epsilon: self.epsilon as f32,
            decay: (self.weight_decay * self.learning_rate) as f32,
            step_size: (self.learning_rate * correction2.sqrt() / correction1) as f32,
        }
    }

    /// Takes the step in one pass.
    pub fn apply(&self, buffers: AdamBuffers<'_>) -> Result<()> {
        self.apply_to(None, buffers)
    }

    /// The same for only the `spans`, if they are given, which [`Spans::of_elements`] has made.
    pub fn apply_to(&self, spans: Option<&Spans>, buffers: AdamBuffers<'_>) -> Result<()> {
        let AdamBuffers { weights, half_weights, gradients, first_moment, second_moment } = buffers;
        let length = weights.elem_count();
        for buffer in [weights, gradients, first_moment, second_moment] {
            expect("one of Adam's buffers", buffer, DType::F32, &[length])?;
        }
        let dtype = half_weights.map_or(DType::F32, Tensor::dtype);
        expect("the half weights", half_weights, dtype, &[length])?;
        spans.map_or(Ok(()), |spans| spans.check(length))?;
        let step = self.coefficients();
        let writes =
            [half_weights, Some(weights), Some(gradients), Some(first_moment), Some(second_moment)];
        let table = spans.map(|spans| &spans.table);
        with_views([table], writes, |gpu, [table], [half, buffers @ ..]| {
            let Some(gpu) = gpu else {
                let parts = buffers.map(|buffer| {
                    let values = buffer.into_matrix().into_row(0);
                    match spans {
                        Some(spans) => spans.cut(values),
                        None => values.chunks_mut(cpu::optimizer::BLOCK).collect(),
                    }
                });
                cpu::optimizer::adam(step, parts);
                return Ok(());
            };
            let blocks = spans.map_or(length.div_ceil(Spans::BLOCK), Spans::count);
            let [weights, gradients, first, second] = &buffers;
            // SAFETY: every buffer has `length` elements, and any spans lie within them.
            unsafe {
                gpu.adam(
                    Launch::blocks(dtype, blocks),
                    &table,
                    weights,
                    gradients,
                    first,
                    second,
                    &half,
                    length as u64,
                    step.gradient_scale,
                    step.beta1,
                    step.one_minus_beta1,
                    step.beta2,
                    step.one_minus_beta2,
                    step.epsilon,
                    step.decay,
                    step.step_size,
                )
            }
        })
    }
}
