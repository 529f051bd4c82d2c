//! Log-softmax, and top-k by insertion into a sorted list. Together they only read the logits.

use super::rows::map_blocks;
use super::simd::*;
use super::{Matrix, MatrixMut};

#[inline(always)]
fn log_partition<S: Simd>(simd: S, logits: &[f32], largest: f32, scale: f32) -> f32 {
    let mut sum = Sum::new(simd);
    each_vector!(simd, logits.len(), |at| {
        sum.add(exp(simd, (at.load_or(logits, f32::NEG_INFINITY) - largest) * scale))
    });
    sum.total().ln()
}

/// Turns `logits` into log-probabilities plus `shift`, and adds the probabilities of `earlier`.
pub(crate) fn log_softmax(
    logits: MatrixMut<'_>,
    scale: f32,
    shift: f32,
    earlier: Option<Matrix<'_>>,
) {
    let classes = logits.columns;
    map_blocks([logits.rows, classes], logits, |rows, mut logits| {
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let logits = logits.row(local);
            let largest = max(simd, logits);
            let offset = shift - log_partition(simd, logits, largest, scale);
            each_vector!(simd, classes, |at| at.store(logits, (at.load(logits) - largest).mul_add(scale, offset)));
            if let Some(earlier) = earlier {
                for (new, &old) in logits.iter_mut().zip(earlier.row(row)) {
                    *new = new.max(old) + (-(*new - old).abs()).exp().ln_1p();
                }
            }
        });
    });
}

/// For each row, its `count` largest values with their columns, largest first, and its values in the
/// `wanted` columns. With a `softmax_scale` they are logits, and come back as log-probabilities.
pub(crate) fn rank<const N: usize>(
    scores: Matrix<'_>,
    count: usize,
    wanted: &[[u32; N]],
    softmax_scale: Option<f32>,
) -> (Vec<(f32, u32)>, Vec<f32>) {
    let blocks = map_blocks([scores.rows, scores.columns], (), |rows, ()| {
        let mut best = vec![(f32::NEG_INFINITY, 0); rows.len() * count];
        let mut chosen = Vec::with_capacity(rows.len() * N);
        vectorized!(simd => for (row, best) in rows.zip(best.chunks_exact_mut(count)) {
            let values = scores.row(row);
            find_best(simd, values, best);
            let mut own = wanted[row].map(|column| values[column as usize]);
            if let Some(scale) = softmax_scale {
                let largest = best[0].0;
                let offset = -log_partition(simd, values, largest, scale);
                for score in best.iter_mut().map(|(score, _)| score).chain(&mut own) {
                    *score = (*score - largest).mul_add(scale, offset);
                }
                if offset.is_nan() {
                    best.fill((f32::NEG_INFINITY, 0));
                }
            }
            chosen.extend(own);
        });
        (best, chosen)
    });
    let (best, chosen): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
    (best.concat(), chosen.concat())
}

#[inline(always)]
fn find_best<S: Simd>(simd: S, values: &[f32], found: &mut [(f32, u32)]) {
    let lanes = lanes(simd);
    let mut least = splat(simd, f32::NEG_INFINITY);
    let mut groups = values.chunks_exact(4 * lanes);
    for (index, group) in (&mut groups).enumerate() {
        let mut beats = S::mask32s::splat(simd, false);
        for values in group.chunks_exact(lanes) {
            beats |= S::f32s::from_slice(simd, values).simd_gt(least);
        }
        // After the first few groups, hardly any has a value that would get in.
        if beats.any_true() {
            insert(found, group, index * group.len());
            least = splat(simd, found[found.len() - 1].0);
        }
    }
    let rest = groups.remainder();
    insert(found, rest, values.len() - rest.len());
}

fn insert(found: &mut [(f32, u32)], values: &[f32], first_column: usize) {
    for (column, &value) in (first_column as u32..).zip(values) {
        if value > found[found.len() - 1].0 {
            let mut rank = found.len() - 1;
            while rank > 0 && found[rank - 1].0 < value {
                found[rank] = found[rank - 1];
                rank -= 1;
            }
            found[rank] = (value, column);
        }
    }
}
