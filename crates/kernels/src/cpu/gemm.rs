//! GEMM with BLIS-style cache blocking, in which only B is packed: the rhs comes from a
//! [`PackedB`], and the lhs is read in place. The weight gradient of a small layer uses split-K.
//!
//! Each element is summed in the same order whatever the number of rows or threads.

use std::cell::RefCell;
use std::ops::Range;

use rayon::prelude::*;

use super::matrix::{Block, Scratch};
pub(crate) use super::microkernel::Beta;
use super::microkernel::{InitialValues, KC, TILE_ROWS, Tile};
use super::rows::map_blocks;
use super::simd::*;
use super::sparse;
use super::{Matrix, MatrixMut, PackedB};

/// The most tiles in the height of a block.
const BLOCK_TILES: usize = 16;

/// `output = lhs × rhs + beta × output`, on all threads.
pub(crate) fn gemm(lhs: Matrix<'_>, rhs: &PackedB, beta: Beta<'_>, output: MatrixMut<'_>) {
    assert!(lhs.rows == output.rows && lhs.columns == rhs.k && rhs.columns == output.columns);
    let is_transposed = lhs.column_stride != 1;
    if !is_transposed && sparse::pays(lhs, rhs) {
        return sparse::gemm(lhs, rhs, beta, output);
    }
    let [block_rows, block_columns] = block_shape(output.rows, rhs, is_transposed);
    let blocks = output.into_blocks(block_rows, block_columns);
    blocks.into_par_iter().with_max_len(4).for_each(|Block { row, column, matrix: block }| {
        let lhs = lhs.row_range(row..row + block.rows);
        if is_transposed {
            gemm_transposed_block(lhs, rhs, column, beta, block);
        } else {
            gemm_block(lhs, rhs, [0, column], beta, block);
        }
    });
}

/// `output += lhsᵀ × rhs`, on all threads: a weight's gradient.
pub(crate) fn gemm_tn(lhs: Matrix<'_>, rhs: Matrix<'_>, mut output: MatrixMut<'_>) {
    const SMALL_OUTPUT: usize = 1 << 16;
    /// Rows are packed this many at a time, so that they are still in the cache when used.
    const PACKED_K: usize = 4 * KC;
    let rows = output.rows;
    let columns = output.columns;
    let k = lhs.rows;
    assert!(lhs.columns == rows && rhs.columns == columns && rhs.rows == k);
    if rows * columns <= SMALL_OUTPUT && k > KC {
        return gemm_tn_split_k(lhs, rhs, output);
    }
    for first in (0..k).step_by(PACKED_K) {
        let [lhs, rhs] = [lhs, rhs].map(|all| all.row_range(first..k.min(first + PACKED_K)));
        let output = output.block(0..rows, 0..columns);
        gemm(lhs.transposed(), &PackedB::new(rhs), Beta::One, output);
    }
}

/// Split-K. A small output has too few blocks for the threads, and each would read all the rows. So
/// threads take steps of K instead, which are then added up in the order that [`gemm`] has.
fn gemm_tn_split_k(lhs: Matrix<'_>, rhs: Matrix<'_>, output: MatrixMut<'_>) {
    thread_local!(static PACKED: RefCell<PackedB> = RefCell::default());
    let rows = output.rows;
    let columns = output.columns;
    let k = lhs.rows;
    let steps = k.div_ceil(KC);
    let block_rows =
        rows.div_ceil(rayon::current_num_threads().div_ceil(steps)).next_multiple_of(TILE_ROWS);
    let mut sums = Scratch::zeroed(steps * rows * columns);
    let tasks: Vec<_> = (sums.take(steps * rows * columns).chunks_mut(rows * columns).enumerate())
        .flat_map(|(step, sum)| {
            let blocks = MatrixMut::from_slice(sum, rows, columns).into_blocks(block_rows, columns);
            blocks.into_iter().map(move |block| (step * KC, block))
        })
        .collect();
    tasks.into_par_iter().with_max_len(1).for_each(|(first, Block { row, matrix: block, .. })| {
        let step = first..k.min(first + KC);
        PACKED.with_borrow_mut(|packed| {
            packed.refill(rhs.row_range(step.clone()));
            let lhs = lhs.block(step, row..row + block.rows).transposed();
            gemm_block(lhs, packed, [0, 0], Beta::Zero, block);
        });
    });
    let sums = &*sums.take(steps * rows * columns);
    map_blocks([rows, columns], output, |range, mut output| {
        vectorized!(simd => for (local, row) in range.enumerate() {
            for sum in sums.chunks(rows * columns) {
                add_scaled(simd, output.row(local), &sum[row * columns..], 1.0);
            }
        });
    });
}

/// The rows and columns of a task's block of the output.
///
/// Large blocks reuse more of what they load, but every thread should get several. Blocks side by
/// side would each gather the same part of a transposed lhs, so there they stay wide.
fn block_shape(rows: usize, rhs: &PackedB, is_transposed: bool) -> [usize; 2] {
    const LEAST_MULTIPLICATIONS: usize = 1 << 17;
    let threads = rayon::current_num_threads();
    let mut tiles_down = rows.div_ceil(TILE_ROWS).min(BLOCK_TILES);
    let mut tiles_across = rhs.columns.min(1024).div_ceil(rhs.panel_width);
    loop {
        let height = tiles_down * TILE_ROWS;
        let width = tiles_across * rhs.panel_width;
        let blocks = rows.div_ceil(height) * rhs.columns.div_ceil(width);
        if blocks >= 8 * threads || height * width * rhs.k <= LEAST_MULTIPLICATIONS {
            return [height, width];
        }
        let least_tiles = if blocks < threads { 1 } else { 4 };
        let can_shorten = tiles_down > least_tiles;
        let can_narrow = tiles_across > 1;
        let prefers_narrow = !is_transposed && width > height;
        if can_narrow && (prefers_narrow || !can_shorten) {
            tiles_across = tiles_across.div_ceil(2);
        } else if can_shorten {
            tiles_down = tiles_down.div_ceil(2);
        } else {
            return [height, width];
        }
    }
}

/// Columns that lie a power of two apart evict each other from the cache, so each tile's are
/// gathered end to end.
fn gemm_transposed_block(
    lhs: Matrix<'_>,
    rhs: &PackedB,
    column: usize,
    beta: Beta<'_>,
    mut output: MatrixMut<'_>,
) {
    thread_local!(static GATHERED: RefCell<Scratch> = RefCell::default());
    GATHERED.with_borrow_mut(|scratch| {
        for first_k in (0..lhs.columns).step_by(KC) {
            let step = lhs.block(0..lhs.rows, first_k..lhs.columns.min(first_k + KC));
            let gathered = gather_tiles(step.transposed(), scratch);
            let beta = if first_k == 0 { beta } else { Beta::One };
            let output = output.block(0..output.rows, 0..output.columns);
            let tile_of = |rows: Range<usize>, k: Range<usize>| {
                let first = rows.start / TILE_ROWS * (step.columns + 1);
                gathered.block(first + k.start..first + k.end, 0..rows.len()).transposed()
            };
            gemm_tiles(
                tile_of,
                [step.columns, (step.columns + 1) * TILE_ROWS],
                rhs,
                [first_k, column],
                beta,
                output,
            );
        }
    });
}

/// Stacks each [`TILE_ROWS`] columns of `source` on the next, with a row between them.
fn gather_tiles<'a>(source: Matrix<'_>, scratch: &'a mut Scratch) -> Matrix<'a> {
    const AHEAD: usize = 12;
    let height = source.rows + 1;
    let rows = height * source.columns.div_ceil(TILE_ROWS);
    let (target, _) = scratch.take(rows * TILE_ROWS).as_chunks_mut::<TILE_ROWS>();
    for k in 0..source.rows {
        for column in (0..source.columns + MAX_LANES - 1).step_by(MAX_LANES) {
            prefetch(source.start.wrapping_add((k + AHEAD) * source.row_stride + column));
        }
        let (whole, rest) = source.row(k).as_chunks();
        for (tile, values) in whole.iter().enumerate() {
            target[tile * height + k] = *values;
        }
        if !rest.is_empty() {
            target[whole.len() * height + k][..rest.len()].copy_from_slice(rest);
        }
    }
    scratch.matrix(rows, TILE_ROWS).into_shared()
}

/// [`gemm`] on this thread, for the part of `rhs` that starts at the given row and column.
/// The column must start a panel.
pub(super) fn gemm_block(
    lhs: Matrix<'_>,
    rhs: &PackedB,
    start: [usize; 2],
    beta: Beta<'_>,
    output: MatrixMut<'_>,
) {
    assert!(lhs.rows == output.rows);
    gemm_tiles(
        |rows, k| lhs.block(rows, k),
        [lhs.columns, TILE_ROWS * lhs.row_stride],
        rhs,
        start,
        beta,
        output,
    );
}

/// The same for an lhs of `depth` columns, of which `lhs_of` gives the block that is asked for. It
/// has the output's rows, and each tile starts `lhs_step` after the last.
#[inline(always)]
fn gemm_tiles<'a>(
    lhs_of: impl Fn(Range<usize>, Range<usize>) -> Matrix<'a>,
    [depth, lhs_step]: [usize; 2],
    rhs: &PackedB,
    [first_k, first_column]: [usize; 2],
    beta: Beta<'_>,
    output: MatrixMut<'_>,
) {
    assert!(first_k + depth <= rhs.k);
    assert!(
        first_column.is_multiple_of(rhs.panel_width)
            && first_column + output.columns <= rhs.padded(rhs.columns)
    );
    let mut addend = beta.addend(first_column, &output);
    vectorized!(simd => for k in (0..depth).step_by(KC) {
        let end = depth.min(k + KC);
        for column in (0..output.columns).step_by(rhs.panel_width) {
            let panel = rhs.panel(first_column + column, first_k + k);
            let next_panel = match column + rhs.panel_width {
                next if next < output.columns => rhs.panel(first_column + next, first_k + k),
                _ => rhs.panel(first_column, first_k + end),
            };
            // The whole tiles, and then the rest.
            let whole = output.rows / TILE_ROWS;
            for (row, count) in [(0, whole), (whole * TILE_ROWS, 1)] {
                if count == 0 || row == output.rows {
                    continue;
                }
                let tile = Tile {
                    lhs: lhs_of(row..output.rows.min(row + TILE_ROWS), k..end),
                    panel: panel.start,
                    panel_stride: panel.width,
                    upcoming: next_panel.start,
                    columns: rhs.panel_width.min(output.columns - column),
                    addend: addend.map(|addend| addend.at(row, column)),
                    output: output.start.wrapping_add(row * output.stride + column),
                    output_stride: output.stride,
                    count,
                    lhs_step,
                };
                // SAFETY: by the assertions above, the tiles are within both operands, the addend
                // and the output, which this call owns; the rhs was packed for this `simd`.
                unsafe { tile.run(simd) };
            }
        }
        addend = Some(InitialValues { start: output.start, stride: output.stride });
    });
}

#[test]
fn split_k_rounds_like_the_plain_gemm() {
    assert_gradient_is_the_plain_gemm(3 * KC + 5, 19, 70);
}

#[test]
fn packing_a_long_k_in_parts_rounds_like_the_plain_gemm() {
    assert_gradient_is_the_plain_gemm(9 * KC + 5, 259, 270);
}

#[cfg(test)]
fn assert_gradient_is_the_plain_gemm(k: usize, rows: usize, columns: usize) {
    let values = |count: usize| (0..count).map(|index| (index as f32).sin()).collect::<Vec<_>>();
    let [mut lhs, mut rhs] = [rows, columns].map(|width| values(k * width));
    let lhs = MatrixMut::from_slice(&mut lhs, k, rows);
    let rhs = MatrixMut::from_slice(&mut rhs, k, columns);
    let mut wanted = values(rows * columns);
    let output = MatrixMut::from_slice(&mut wanted, rows, columns);
    gemm(lhs.shared().transposed(), &PackedB::new(rhs.shared()), Beta::One, output);
    for threads in [1, 64] {
        let mut found = values(rows * columns);
        let output = MatrixMut::from_slice(&mut found, rows, columns);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| gemm_tn(lhs.shared(), rhs.shared(), output));
        assert!(found == wanted, "with {threads} threads");
    }
}

#[test]
fn the_narrow_gemm_of_a_chunk_of_logits_has_a_block_for_each_of_64_threads() {
    let mut weight = vec![0.0; 4096 * 128];
    let packed = PackedB::new(MatrixMut::from_slice(&mut weight, 4096, 128).shared());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(64).build().unwrap();
    let [rows, columns] = pool.install(|| block_shape(192, &packed, false));
    assert!(192usize.div_ceil(rows) * 128usize.div_ceil(columns) >= 64);
}

#[test]
fn skipping_zeros_gives_the_same_bits() {
    let [rows, k, columns] = [131, 2 * KC + 64, 640];
    let values = |count: usize| (0..count).map(|index| (index as f32).sin()).collect::<Vec<_>>();
    let mut lhs: Vec<f32> =
        values(rows * k).into_iter().map(|value| (value - 0.8).max(0.0)).collect();
    let lhs = MatrixMut::from_slice(&mut lhs, rows, k).into_shared();
    let mut weights = values(k * columns);
    let weights = MatrixMut::from_slice(&mut weights, k, columns).into_shared();
    let rhs = PackedB::new(weights);
    assert!(sparse::pays(lhs, &rhs) && !sparse::pays(weights, &rhs));
    for beta in [Beta::Zero, Beta::One, Beta::Bias(&values(columns))] {
        let [mut found, mut wanted] = [(); 2].map(|()| values(rows * columns));
        gemm(lhs, &rhs, beta, MatrixMut::from_slice(&mut found, rows, columns));
        gemm_block(lhs, &rhs, [0, 0], beta, MatrixMut::from_slice(&mut wanted, rows, columns));
        assert!(found == wanted);
    }
}
