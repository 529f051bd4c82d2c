//! Attention for one head of a short sentence, where setting up GEMMs would cost more than their
//! arithmetic. Keys and values are read in place. The scores are transposed, a lane to a query, so
//! that the softmax never sums across a vector. Each sum has the tiled kernel's order, and so its bits.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::dropout::Mask;
use super::matrix::Scratch;
use super::pack::transpose_rows;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::descriptors::Qkv;

const MOST_QUERIES: usize = 48;
const MOST_KEYS: usize = 64;
const TILE_ROWS: usize = 5;

/// What a thread reuses from one head to the next.
#[derive(Default)]
pub(super) struct Buffers {
    transposed: Scratch,
    weights: Scratch,
    gradients: Scratch,
}

/// One head of one sentence.
pub(super) struct ShortHead<'a> {
    pub(super) inputs: Qkv<Matrix<'a>>,
    pub(super) causal: bool,
    pub(super) scale: f32,
    /// Drawn for its queries and its keys.
    pub(super) mask: &'a mut Mask,
    pub(super) buffers: &'a mut Buffers,
}

/// Whether it takes a head of these sizes.
pub(super) fn takes(queries: usize, keys: usize, head_dim: usize) -> bool {
    (1..=MOST_QUERIES).contains(&queries)
        && (1..=MOST_KEYS).contains(&keys)
        && head_dim.is_multiple_of(MAX_LANES)
}

/// `output = lhs × rhs`, whose rows are whole vectors.
#[inline(always)]
fn product<S: Simd>(simd: S, lhs: Matrix<'_>, rhs: Matrix<'_>, mut output: MatrixMut<'_>) {
    let lanes = lanes(simd);
    let paired = rhs.columns - rhs.columns % (2 * lanes);
    for column in (0..paired).step_by(2 * lanes) {
        let columns = column..column + 2 * lanes;
        panel::<S, 2>(
            simd,
            lhs,
            rhs.block(0..rhs.rows, columns.clone()),
            output.block(0..lhs.rows, columns),
        );
    }
    if paired < rhs.columns {
        let columns = paired..rhs.columns;
        panel::<S, 1>(
            simd,
            lhs,
            rhs.block(0..rhs.rows, columns.clone()),
            output.block(0..lhs.rows, columns),
        );
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn panel<S: Simd, const VECTORS: usize>(
    simd: S,
    lhs: Matrix<'_>,
    rhs: Matrix<'_>,
    output: MatrixMut<'_>,
) {
    let lanes = lanes(simd);
    assert!(lhs.columns == rhs.rows && lhs.rows == output.rows && rhs.column_stride == 1);
    assert!(rhs.columns == VECTORS * lanes && output.columns == rhs.columns);
    for first in (0..lhs.rows).step_by(TILE_ROWS) {
        // The last tile repeats the last row.
        let rows: [usize; TILE_ROWS] = std::array::from_fn(|row| (first + row).min(lhs.rows - 1));
        let mut sums = [[splat(simd, 0.0); VECTORS]; TILE_ROWS];
        // SAFETY: by the assertions above, every row, column and vector is within its matrix.
        unsafe {
            for k in 0..lhs.columns {
                let mut right = [splat(simd, 0.0); VECTORS];
                for vector in 0..VECTORS {
                    let start = rhs.start.add(k * rhs.row_stride + vector * lanes);
                    right[vector] = S::f32s::from_slice(simd, from_raw_parts(start, lanes));
                }
                for row in 0..TILE_ROWS {
                    let left = splat(
                        simd,
                        *lhs.start.add(rows[row] * lhs.row_stride + k * lhs.column_stride),
                    );
                    for vector in 0..VECTORS {
                        sums[row][vector] = left.mul_add(right[vector], sums[row][vector]);
                    }
                }
            }
            for row in 0..TILE_ROWS {
                for vector in 0..VECTORS {
                    let start = output.start.add(rows[row] * output.stride + vector * lanes);
                    sums[row][vector].store_slice(from_raw_parts_mut(start, lanes));
                }
            }
        }
    }
}

/// `of_keys × of_queriesᵀ`, in rows of whole vectors.
#[inline(always)]
fn scores<'a, S: Simd>(
    simd: S,
    of_keys: Matrix<'_>,
    of_queries: Matrix<'_>,
    transposed: &mut Scratch,
    target: &'a mut Scratch,
) -> &'a mut [f32] {
    let width = of_queries.rows.next_multiple_of(lanes(simd));
    transpose_rows(simd, of_queries, transposed.take(of_queries.columns * width));
    let rhs = transposed.matrix(of_queries.columns, width).into_shared();
    product(simd, of_keys, rhs, target.matrix(of_keys.rows, width));
    target.take(of_keys.rows * width)
}

/// The `[keys, queries]` part of such rows.
#[inline(always)]
fn by_key(values: &mut [f32], keys: usize, queries: usize) -> Matrix<'_> {
    let width = values.len() / keys;
    MatrixMut::from_slice(values, keys, width).into_shared().block(0..keys, 0..queries)
}

/// Multiplies such rows by the dropout factors, if there are any.
#[inline(always)]
fn apply(mask: &mut Mask, values: &mut [f32], width: usize, queries: usize) {
    for query in 0..queries {
        let Some(factors) = mask.row(query) else { return };
        for (row, factor) in values.chunks_exact_mut(width).zip(factors) {
            row[query] *= factor;
        }
    }
}

/// The scores of `key` in the `row`, for the queries from `first` on, and minus infinity for those
/// that it is hidden from.
#[inline(always)]
fn visible<S: Simd>(simd: S, causal: bool, row: &[f32], key: usize, first: usize) -> S::f32s {
    let scores = S::f32s::from_slice(simd, &row[first..][..lanes(simd)]);
    if !causal || key <= first {
        return scores;
    }
    lane_numbers(simd).simd_lt((key - first) as f32).select(splat(simd, f32::NEG_INFINITY), scores)
}

impl ShortHead<'_> {
    /// `logsumexp` is a column, with a row for each query.
    #[inline(always)]
    pub(super) fn forward<S: Simd>(
        self,
        simd: S,
        output: MatrixMut<'_>,
        mut logsumexp: MatrixMut<'_>,
    ) {
        let Self { inputs: Qkv { queries, keys, values }, causal, scale, mask, buffers } = self;
        let lanes = lanes(simd);
        let width = queries.rows.next_multiple_of(lanes);
        let weights = scores(simd, keys, queries, &mut buffers.transposed, &mut buffers.weights);
        for first in (0..width).step_by(lanes) {
            let mut largest = splat(simd, f32::NEG_INFINITY);
            for (key, row) in weights.chunks_exact(width).enumerate() {
                largest = largest.max(visible(simd, causal, row, key, first));
            }
            // The accumulators of `Sum`, each as a vector.
            let mut sums = [splat(simd, 0.0); MAX_LANES];
            for (key, row) in weights.chunks_exact_mut(width).enumerate() {
                let power = exp(simd, (visible(simd, causal, row, key, first) - largest) * scale);
                sums[key % MAX_LANES] += power;
                power.store_slice(&mut row[first..][..lanes]);
            }
            for apart in [8, 4, 2, 1] {
                for at in 0..apart {
                    let other = sums[at + apart];
                    sums[at] += other;
                }
            }
            let inverse = splat(simd, 1.0) / sums[0];
            for row in weights.chunks_exact_mut(width) {
                let row = &mut row[first..][..lanes];
                (S::f32s::from_slice(simd, row) * inverse).store_slice(row);
            }
            for lane in 0..lanes.min(queries.rows - first) {
                logsumexp.row(first + lane)[0] =
                    largest.as_slice()[lane] * scale + sums[0].as_slice()[lane].ln();
            }
        }
        apply(mask, weights, width, queries.rows);
        product(simd, by_key(weights, keys.rows, queries.rows).transposed(), values, output);
    }

    #[inline(always)]
    pub(super) fn backward<S: Simd>(
        self,
        simd: S,
        output: Matrix<'_>,
        logsumexp: Matrix<'_>,
        gradient: Matrix<'_>,
        results: Qkv<MatrixMut<'_>>,
    ) {
        let Self { inputs: Qkv { queries, keys, values }, causal, scale, mask, buffers } = self;
        let lanes = lanes(simd);
        let width = queries.rows.next_multiple_of(lanes);
        let weights = scores(simd, keys, queries, &mut buffers.transposed, &mut buffers.weights);
        let d_scores =
            scores(simd, values, gradient, &mut buffers.transposed, &mut buffers.gradients);
        apply(mask, d_scores, width, queries.rows);
        let mut shifts = [0.0; MOST_QUERIES];
        let mut deltas = [0.0; MOST_QUERIES];
        for query in 0..queries.rows {
            shifts[query] = -logsumexp.row(query)[0];
            deltas[query] = dot(simd, gradient.row(query), output.row(query));
        }
        for first in (0..width).step_by(lanes) {
            let shift = S::f32s::from_slice(simd, &shifts[first..][..lanes]);
            let delta = S::f32s::from_slice(simd, &deltas[first..][..lanes]);
            let rows = weights.chunks_exact_mut(width).zip(d_scores.chunks_exact_mut(width));
            for (key, (weights, d_scores)) in rows.enumerate() {
                let weight =
                    exp(simd, visible(simd, causal, weights, key, first).mul_add(scale, shift));
                weight.store_slice(&mut weights[first..][..lanes]);
                let d_scores = &mut d_scores[first..][..lanes];
                (weight * (S::f32s::from_slice(simd, d_scores) - delta) * scale)
                    .store_slice(d_scores);
            }
        }
        apply(mask, weights, width, queries.rows);
        let d_scores = by_key(d_scores, keys.rows, queries.rows);
        product(simd, d_scores.transposed(), keys, results.queries);
        product(simd, d_scores, queries, results.keys);
        product(simd, by_key(weights, keys.rows, queries.rows), gradient, results.values);
    }
}
