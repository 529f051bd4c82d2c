//! GEMM for an lhs that is mostly zeros, as what follows a ReLU is: a row at a time, by rank-1 updates
//! for only its other elements. The sums have the dense GEMM's order, and so its very results.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use rayon::prelude::*;

use super::matrix::Block;
use super::microkernel::{Beta, InitialValues, KC};
use super::pack::tile_vectors;
use super::simd::*;
use super::{Matrix, MatrixMut, PackedB};

/// A row's sums, enough to hide the latency of each.
const VECTORS: usize = 8;
/// So many rows of the rhs stay in the first-level cache, and a word has a bit for each.
const STEP: usize = 64;
const BLOCK_ROWS: usize = 64;

/// Whether the shapes suit it, and a few rows of `lhs` have enough zeros.
pub(super) fn pays(lhs: Matrix<'_>, rhs: &PackedB) -> bool {
    let lanes = vectorized!(simd => lanes(simd));
    if !lhs.columns.is_multiple_of(STEP) || !rhs.columns.is_multiple_of(VECTORS * lanes) {
        return false;
    }
    // It needs a load for each multiplication. Narrower vectors have not been timed, and wait for more zeros.
    let most_percent = match lanes {
        16 => 60,
        8 => 55,
        _ => 30,
    };
    let rows = [0, lhs.rows / 2, lhs.rows - 1].map(|row| lhs.row(row));
    let others =
        |row: &[f32]| row.iter().map(|&value| u32::from(value != 0.0)).sum::<u32>() as usize;
    100 * rows.map(others).iter().sum::<usize>() <= most_percent * rows.len() * lhs.columns
}

/// As the dense GEMM, for operands for which it [`pays`].
pub(super) fn gemm(lhs: Matrix<'_>, rhs: &PackedB, beta: Beta<'_>, output: MatrixMut<'_>) {
    // Blocks side by side each look for the same zeros, so they are narrow only if threads would idle.
    let is_high = output.rows >= rayon::current_num_threads() * BLOCK_ROWS;
    let blocks = output.into_blocks(BLOCK_ROWS, if is_high { 512 } else { VECTORS * MAX_LANES });
    blocks.into_par_iter().with_max_len(1).for_each(|Block { row, column, matrix }| {
        let lhs = lhs.row_range(row..row + matrix.rows);
        vectorized!(simd => gemm_block(simd, lhs, rhs, column, beta, matrix));
    });
}

/// A bit for each of the `values` that is not zero.
#[inline(always)]
fn others_of<S: Simd>(simd: S, values: &[f32; STEP]) -> u64 {
    let mut zeros = 0;
    for (index, vector) in values.chunks_exact(lanes(simd)).enumerate() {
        zeros |=
            S::f32s::from_slice(simd, vector).simd_eq(0.0).to_bitmask() << (index * lanes(simd));
    }
    !zeros
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn gemm_block<S: Simd>(
    simd: S,
    lhs: Matrix<'_>,
    rhs: &PackedB,
    first_column: usize,
    beta: Beta<'_>,
    output: MatrixMut<'_>,
) {
    let lanes = lanes(simd);
    let width = VECTORS * lanes;
    let panel_width = tile_vectors::<S>() * lanes;
    assert!(lhs.rows == output.rows && lhs.rows <= BLOCK_ROWS && lhs.columns == rhs.k);
    assert!(lhs.columns.is_multiple_of(STEP) && rhs.panel_width == panel_width);
    assert!(first_column.is_multiple_of(width) && output.columns.is_multiple_of(width));
    assert!(first_column + output.columns <= rhs.columns);
    // Where a vector of the sums finds its part of a row of the rhs.
    let offset = |vector: usize| {
        vector / tile_vectors::<S>() * panel_width * rhs.k + vector % tile_vectors::<S>() * lanes
    };
    let zeros = [splat(simd, 0.0); VECTORS];
    let mut partial_sums = [zeros; BLOCK_ROWS];
    let mut others = [[0; KC / STEP]; BLOCK_ROWS];
    let mut addend = beta.addend(first_column, &output);
    for first_k in (0..lhs.columns).step_by(KC) {
        let steps = (lhs.columns - first_k).min(KC) / STEP;
        for row in 0..lhs.rows {
            let (values, _) = lhs.row(row)[first_k..].as_chunks();
            for step in 0..steps {
                others[row][step] = others_of(simd, &values[step]);
            }
        }
        for column in (0..output.columns).step_by(width) {
            for step in 0..steps {
                let k = first_k + step * STEP;
                let panels = rhs.panel(first_column + column, k).start;
                let upcoming = if step + 1 < steps {
                    panels.wrapping_add(STEP * panel_width)
                } else if column + width < output.columns {
                    rhs.panel(first_column + column + width, first_k).start
                } else {
                    rhs.panel(first_column, k + STEP).start
                };
                for row in 0..lhs.rows {
                    for vector in (0..VECTORS).step_by(MAX_LANES / lanes) {
                        prefetch(upcoming.wrapping_add(row * panel_width + offset(vector)));
                    }
                    let values = lhs.row(row)[k..].first_chunk::<STEP>().expect("K is whole steps");
                    let mut sums = if step == 0 { zeros } else { partial_sums[row] };
                    let mut left = others[row][step];
                    while left != 0 {
                        let at = left.trailing_zeros() as usize;
                        left &= left - 1;
                        let value = splat(simd, values[at]);
                        for vector in 0..VECTORS {
                            // SAFETY: by the assertions above, these panels are full and have row `k + at`.
                            let weights = unsafe {
                                from_raw_parts(
                                    panels.add(offset(vector)).add(at * panel_width),
                                    lanes,
                                )
                            };
                            sums[vector] =
                                value.mul_add(S::f32s::from_slice(simd, weights), sums[vector]);
                        }
                    }
                    if step + 1 < steps {
                        partial_sums[row] = sums;
                        continue;
                    }
                    for vector in 0..VECTORS {
                        let column = column + vector * lanes;
                        // SAFETY: the vector is within the addend and the output, which this call owns,
                        // and the addend's slice is gone before the output's is made.
                        unsafe {
                            if let Some(addend) = addend {
                                sums[vector] += S::f32s::from_slice(
                                    simd,
                                    from_raw_parts(addend.at(row, column).start, lanes),
                                );
                            }
                            sums[vector].store_slice(from_raw_parts_mut(
                                output.start.add(row * output.stride + column),
                                lanes,
                            ));
                        }
                    }
                }
            }
        }
        addend = Some(InitialValues { start: output.start, stride: output.stride });
    }
}
