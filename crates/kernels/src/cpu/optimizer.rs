//! Fused Adam with decoupled weight decay, a moving average, and a blocked sum of squares, over flat buffers.

use rayon::prelude::*;

use super::simd::*;
use crate::descriptors::AdamCoefficients;

pub(crate) const BLOCK: usize = 1 << 14;

pub(crate) fn sum_of_squares(values: &[f32]) -> f32 {
    let partials: Vec<f32> = values
        .par_chunks(BLOCK)
        .map(|block| vectorized!(simd => dot(simd, block, block)))
        .collect();
    partials.into_iter().map(f64::from).sum::<f64>() as f32
}

/// Each buffer comes in the same parts, a part to a task.
pub(crate) fn adam(
    step: AdamCoefficients,
    [weights, gradients, first, second]: [Vec<&mut [f32]>; 4],
) {
    (weights, gradients, first, second).into_par_iter().for_each(
        |(weights, gradients, first, second)| {
            vectorized!(simd => each_vector!(simd, weights.len(), |at| {
                let gradient = at.load(gradients) * step.gradient_scale;
                let mean = at.load(first) * step.beta1 + gradient * step.one_minus_beta1;
                let square = at.load(second) * step.beta2 + gradient * gradient * step.one_minus_beta2;
                let weight = at.load(weights);
                let decayed = weight - weight * step.decay;
                at.store(weights, decayed - mean / (square.sqrt() + step.epsilon) * step.step_size);
                at.store(first, flush_subnormal(simd, mean));
                at.store(second, flush_subnormal(simd, square));
                at.store(gradients, splat(simd, 0.0));
            }));
        },
    );
}

pub(crate) fn move_towards(average: &mut [f32], values: &[f32], share: f32) {
    average.par_chunks_mut(BLOCK).zip(values.par_chunks(BLOCK)).for_each(|(average, values)| {
        vectorized!(simd => each_vector!(simd, average.len(), |at| {
            let old = at.load(average);
            at.store(average, old + (at.load(values) - old) * share);
        }));
    });
}

/// The moments of a rare word decay until they are subnormal, which is slow on many processors.
#[inline(always)]
pub(super) fn flush_subnormal<S: Simd>(simd: S, values: S::f32s) -> S::f32s {
    values.abs().simd_lt(2.0 * f32::MIN_POSITIVE).select(splat(simd, 0.0), values)
}
