//! Fused softmax and label-smoothed cross-entropy, whose gradient overwrites the logits.

use super::MatrixMut;
use super::rows::for_each_block;
use super::simd::*;
use crate::descriptors::Smoothing;

/// Fills a row of `losses` for each target. Given a scale, it turns `logits` into their gradient.
pub(crate) fn cross_entropy(
    logits: MatrixMut<'_>,
    targets: &[u32],
    smoothing: Smoothing,
    gradient_scale: Option<f32>,
    losses: MatrixMut<'_>,
) {
    let classes = logits.columns;
    for_each_block([logits.rows, classes], (logits, losses), |rows, (mut logits, mut losses)| {
        vectorized!(simd => for (row, &target) in targets[rows].iter().enumerate() {
            let logits = logits.row(row);
            let target = target as usize;
            let largest = max(simd, logits);
            let chosen = logits[target] - largest;
            let mut shifted_sum = Sum::new(simd);
            let mut power_sum = Sum::new(simd);
            each_vector!(simd, classes, |at| {
                shifted_sum.add(at.load_or(logits, largest) - largest);
                let power = exp(simd, at.load_or(logits, f32::NEG_INFINITY) - largest);
                power_sum.add(power);
                at.store(logits, power);
            });
            let partition = power_sum.total();
            let nll = partition.ln() - chosen;
            let every_nll = classes as f32 * partition.ln() - shifted_sum.total();
            let loss = smoothing.on_target * nll + smoothing.on_each * every_nll;
            losses.row(row).copy_from_slice(&[loss, nll, f32::from(chosen == 0.0)]);

            if let Some(scale) = gradient_scale {
                let slope = scale / partition;
                let shift = -scale * smoothing.on_each;
                each_vector!(simd, classes, |at| at.store(logits, at.load(logits).mul_add(slope, shift)));
                logits[target] -= scale * smoothing.on_target;
            }
        });
    });
}
