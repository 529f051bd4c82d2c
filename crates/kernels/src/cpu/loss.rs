//! Fused softmax and label-smoothed cross-entropy, alone or with R-Drop's divergence. The gradient
//! overwrites the logits.

use super::MatrixMut;
use super::matrix::Scratch;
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
            let below = logits.start.wrapping_add((row + 1) * logits.stride);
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
                prefetch(below.wrapping_add(at.start));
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

/// What R-Drop needs to know of one pass's row.
struct Softmax {
    loss: f32,
    nll: f32,
    is_correct: bool,
    inverse_partition: f32,
    /// The expectation of the first pass's logit less the second's.
    gap: f32,
}

/// Replaces the `logits` with their exponentials.
#[inline(always)]
fn softmax_of<S: Simd>(
    simd: S,
    logits: &mut [f32],
    gaps: &[f32],
    target: usize,
    smoothing: Smoothing,
) -> Softmax {
    let largest = max(simd, logits);
    let chosen = logits[target] - largest;
    let mut shifted_sum = Sum::new(simd);
    let mut power_sum = Sum::new(simd);
    let mut gap_sum = Sum::new(simd);
    each_vector!(simd, logits.len(), |at| {
        shifted_sum.add(at.load_or(logits, largest) - largest);
        let power = exp(simd, at.load_or(logits, f32::NEG_INFINITY) - largest);
        power_sum.add(power);
        gap_sum.add_product(power, at.load(gaps));
        at.store(logits, power);
    });
    let partition = power_sum.total();
    let nll = partition.ln() - chosen;
    let every_nll = logits.len() as f32 * partition.ln() - shifted_sum.total();
    Softmax {
        loss: smoothing.on_target * nll + smoothing.on_each * every_nll,
        nll,
        is_correct: chosen == 0.0,
        inverse_partition: 1.0 / partition,
        gap: gap_sum.total() / partition,
    }
}

/// R-Drop's loss of two passes' `logits`, which become its gradient times `scale`.
///
/// With probabilities p and q, and d the first logit less the second, the two KL divergences add up
/// to Σ (p - q) d. That has the gradient p (d - Σ p d + 1) - q in the first logits.
pub(crate) fn rdrop(
    logits: (MatrixMut<'_>, MatrixMut<'_>),
    targets: &[u32],
    smoothing: Smoothing,
    [alpha, scale]: [f32; 2],
    losses: (MatrixMut<'_>, MatrixMut<'_>),
) {
    thread_local!(static GAPS: std::cell::RefCell<Scratch> = Default::default());
    let classes = logits.0.columns;
    let on_entropy = scale / 2.0;
    let on_divergence = scale * alpha / 4.0;
    let shift = -on_entropy * smoothing.on_each;
    for_each_block([targets.len(), classes], (logits, losses), |rows, outputs| {
        let ((mut first, mut second), (mut losses, mut divergences)) = outputs;
        GAPS.with_borrow_mut(|gaps| vectorized!(simd => for (row, &target) in targets[rows].iter().enumerate() {
            let first = first.row(row);
            let second = second.row(row);
            let target = target as usize;
            let gaps = gaps.take(classes);
            each_vector!(simd, classes, |at| at.store(gaps, at.load(first) - at.load(second)));
            let p = softmax_of(simd, first, gaps, target, smoothing);
            let q = softmax_of(simd, second, gaps, target, smoothing);
            let divergence = (p.gap - q.gap) / 2.0;
            let loss = p.loss + q.loss + alpha * divergence;
            let correct = f32::from(p.is_correct) + f32::from(q.is_correct);
            losses.row(row).copy_from_slice(&[loss / 2.0, (p.nll + q.nll) / 2.0, correct / 2.0]);
            divergences.row(row)[0] = divergence;

            let first_slope = on_entropy + on_divergence * (1.0 - p.gap);
            let second_slope = on_entropy + on_divergence * (1.0 + q.gap);
            each_vector!(simd, classes, |at| {
                let gap = at.load(gaps);
                let of_first = at.load(first) * p.inverse_partition;
                let of_second = at.load(second) * q.inverse_partition;
                let slope = gap.mul_add(on_divergence, first_slope);
                at.store(first, of_first.mul_add(slope, of_second.mul_add(-on_divergence, shift)));
                let slope = gap.mul_add(-on_divergence, second_slope);
                at.store(second, of_second.mul_add(slope, of_first.mul_add(-on_divergence, shift)));
            });
            first[target] -= on_entropy * smoothing.on_target;
            second[target] -= on_entropy * smoothing.on_target;
        }));
    });
}
