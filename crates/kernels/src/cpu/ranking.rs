//! Log-softmax, and top-k by insertion into a sorted list.

use super::rows::map_blocks;
use super::simd::*;
use super::{Matrix, MatrixMut};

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
            let mut sum = Sum::new(simd);
            each_vector!(simd, classes, |at| {
                sum.add(exp(simd, (at.load_or(logits, f32::NEG_INFINITY) - largest) * scale))
            });
            let offset = shift - sum.total().ln();
            each_vector!(simd, classes, |at| at.store(logits, (at.load(logits) - largest).mul_add(scale, offset)));
            if let Some(earlier) = earlier {
                for (new, &old) in logits.iter_mut().zip(earlier.row(row)) {
                    *new = new.max(old) + (-(*new - old).abs()).exp().ln_1p();
                }
            }
        });
    });
}

/// For each row, its `count` largest values with their columns, largest first.
pub(crate) fn best(scores: Matrix<'_>, count: usize) -> Vec<(f32, u32)> {
    let blocks = map_blocks([scores.rows, scores.columns], (), |rows, ()| {
        let mut found = vec![(f32::NEG_INFINITY, 0); rows.len() * count];
        vectorized!(simd => for (row, found) in rows.zip(found.chunks_exact_mut(count)) {
            let row = scores.row(row);
            each_vector!(simd, row.len(), |at| {
                // After the first few vectors, hardly any has a value that would get in.
                if at.load_or(row, f32::NEG_INFINITY).simd_gt(found[count - 1].0).any_true() {
                    insert(found, &row[at.start..at.start + at.count], at.start);
                }
            });
        });
        found
    });
    blocks.concat()
}

fn insert(found: &mut [(f32, u32)], values: &[f32], first_column: usize) {
    for (column, &value) in (first_column as u32..).zip(values) {
        if value > found[found.len() - 1].0 {
            let rank = found.partition_point(|better| better.0 >= value);
            found[rank..].rotate_right(1);
            found[rank] = (value, column);
        }
    }
}
