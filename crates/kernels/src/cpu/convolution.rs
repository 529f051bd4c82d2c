//! Convolution as implicit GEMM. A thread gathers a tile of patches that stays in its cache and hands
//! it to the GEMM's micro-kernel, so the unfolded input never exists.

use std::cell::RefCell;
use std::ops::Range;

use rayon::prelude::*;

use super::gemm::{Beta, gemm_block};
use super::matrix::{Block, Scratch};
use super::microkernel::{KC, TILE_ROWS};
use super::simd::*;
use super::{Matrix, MatrixMut, PackedB};
use crate::window::{ImplicitGemm, Patches, Position};

/// The patches of one task in the forward pass.
const BLOCK_ROWS: usize = 16 * TILE_ROWS;
/// A run of at most so many values is copied as one vector.
const SHORT_RUN: usize = 8;
/// A weight's rows are transposed so many at a time, which a set of the first-level cache holds.
const TRANSPOSED_ROWS: usize = 8;

#[derive(Default)]
struct Buffers {
    patches: Scratch,
    results: Scratch,
    packed: PackedB,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

/// These `columns` of one group's patches at `positions`. The `source` must be contiguous.
fn gather<'a>(
    source: &[f32],
    patches: &Patches,
    group: usize,
    positions: &[Position],
    columns: Range<usize>,
    scratch: &'a mut Scratch,
) -> Matrix<'a> {
    let channels = patches.channels as usize;
    let width = patches.groups as usize * channels;
    let [depth, height, length] = patches.axes.map(|axis| axis.length);
    let line_length = length as usize * width;
    // Without groups, the taps along the last axis lie end to end in the source too.
    let run = if patches.groups == 1 { patches.axes[2].taps as usize * channels } else { channels };
    // The slack takes what a short run copies too much, and keeps rows out of each other's cache sets.
    let stride = columns.len().next_multiple_of(MAX_LANES) + MAX_LANES;
    let tile = scratch.take(positions.len() * stride);
    let mut column = columns.start;
    vectorized!(simd => while column < columns.end {
        let within = column % run;
        let count = (run - within).min(columns.end - column);
        let tap = patches.tap((column - within) / channels);
        for (row, &position) in tile.chunks_exact_mut(stride).zip(positions) {
            let target = &mut row[column - columns.start..];
            let Position { item, at: [time, y, x] } = patches.source(position, tap);
            let Some(line) = (Position { item, at: [time, y, 0] }).row([depth, height, 1]) else {
                target[..count].fill(0.0);
                continue;
            };
            let line = &source[line * line_length..][..line_length];
            let start = x as isize * width as isize + (group * channels + within) as isize;
            copy_run(simd, line, start, target, count);
        }
        column += count;
    });
    scratch
        .matrix(positions.len(), stride)
        .into_shared()
        .block(0..positions.len(), 0..columns.len())
}

/// `count` values of `line` from `start`, with zeros beyond its ends. It may spoil [`SHORT_RUN`] more.
#[inline(always)]
fn copy_run<S: Simd>(simd: S, line: &[f32], start: isize, target: &mut [f32], count: usize) {
    let rest = usize::try_from(start).ok().and_then(|start| line.get(start..)).unwrap_or_default();
    if count <= SHORT_RUN && rest.len() >= SHORT_RUN {
        target[..SHORT_RUN].copy_from_slice(&rest[..SHORT_RUN]);
    } else if rest.len() >= count {
        each_vector!(simd, count, |at| at.store(target, at.load(rest)));
    } else {
        target[..count].fill(0.0);
        let within = |place: isize| place.clamp(0, line.len() as isize) as usize;
        let inside = &line[within(start)..within(start + count as isize)];
        if !inside.is_empty() {
            let skipped = (within(start) as isize - start) as usize;
            target[skipped..][..inside.len()].copy_from_slice(inside);
        }
    }
}

/// Each group's rhs.
fn pack_filters(weight: &[f32], gemm: &ImplicitGemm) -> Vec<PackedB> {
    let filter = gemm.filter;
    let columns = filter.columns as usize;
    let offsets = gemm.row_offsets();
    let of_group = |group: usize| {
        let weight = &weight[group * filter.group_step as usize..];
        let mut transposed = vec![0.0; columns * offsets.len()];
        let blocks = transposed.par_chunks_mut(TRANSPOSED_ROWS * offsets.len()).enumerate();
        blocks.for_each(|(block, values)| {
            let weight = &weight[block * TRANSPOSED_ROWS * filter.column_step as usize..];
            let rows = values.len() / offsets.len();
            for (k, offset) in offsets.iter().enumerate() {
                for row in 0..rows {
                    values[row * offsets.len() + k] =
                        weight[row * filter.column_step as usize + offset];
                }
            }
        });
        PackedB::new(
            MatrixMut::from_slice(&mut transposed, columns, offsets.len()).shared().transposed(),
        )
    };
    (0..gemm.patches.groups as usize).into_par_iter().map(of_group).collect()
}

/// Writes, or with `add` adds, each patch's result to its row of `target`.
pub(crate) fn convolve(
    gemm: &ImplicitGemm,
    source: &[f32],
    weight: &[f32],
    bias: Option<&[f32]>,
    target: MatrixMut<'_>,
    add: bool,
) {
    let patches = &gemm.patches;
    let filters = pack_filters(weight, gemm);
    let columns = gemm.filter.columns as usize;
    let blocks = patches.rows().div_ceil(BLOCK_ROWS);
    // A group's blocks follow each other, so that its filter stays in the cache.
    (0..filters.len() * blocks).into_par_iter().with_max_len(4).for_each(|task| {
        let group = task / blocks;
        let first = task % blocks * BLOCK_ROWS;
        let rows = first..patches.rows().min(first + BLOCK_ROWS);
        let positions: Vec<_> = rows.map(|row| patches.position(row)).collect();
        let own_columns = group * columns..(group + 1) * columns;
        BUFFERS.with_borrow_mut(|buffers| {
            let mut results = buffers.results.matrix(positions.len(), columns);
            let mut beta = bias.map_or(Beta::Zero, |bias| Beta::Bias(&bias[own_columns.clone()]));
            for k in (0..patches.k()).step_by(KC) {
                let step = k..patches.k().min(k + KC);
                let lhs = gather(source, patches, group, &positions, step, &mut buffers.patches);
                let output = results.block(0..positions.len(), 0..columns);
                gemm_block(lhs, &filters[group], [k, 0], beta, output);
                beta = Beta::One;
            }
            vectorized!(simd => for (index, &position) in positions.iter().enumerate() {
                let row = patches.target_row(position);
                // SAFETY: each patch has a row of its own, and each group its own columns.
                let target = unsafe { target.claim(row..row + 1, own_columns.clone()) }.into_row(0);
                let result = &*results.row(index);
                if add {
                    add_scaled(simd, target, result, 1.0);
                } else {
                    each_vector!(simd, columns, |at| at.store(target, at.load(result)));
                }
            });
        });
    });
}

/// Adds the weight's gradient to `total`, which has a row for each output channel.
///
/// It is split-K: each run of patches has its own partial sum, and those are added in order. The runs
/// depend on the shapes alone, so the result does not depend on the number of threads.
pub(crate) fn add_weight_gradient(
    gemm: &ImplicitGemm,
    source: &[f32],
    gradient: Matrix<'_>,
    total: MatrixMut<'_>,
) {
    const MOST_PARTIAL_VALUES: usize = 1 << 22;
    const STEP_COLUMNS: usize = 40 * TILE_ROWS;
    let patches = &gemm.patches;
    let groups = patches.groups as usize;
    let columns = gemm.filter.columns as usize;
    let k = patches.k();
    let most_runs = (MOST_PARTIAL_VALUES / (groups * k * columns)).clamp(1, 64);
    let run_rows = patches.rows().div_ceil(most_runs).next_multiple_of(4 * KC);
    let runs = patches.rows().div_ceil(run_rows);
    let parts = (8 * rayon::current_num_threads()).div_ceil(runs * groups);
    let part_rows = k.div_ceil(parts).next_multiple_of(STEP_COLUMNS);

    let mut partials = Scratch::zeroed(runs * groups * k * columns);
    let each = partials.take(runs * groups * k * columns).chunks_mut(k * columns).enumerate();
    let tasks: Vec<_> = each
        .flat_map(|(index, partial)| {
            let blocks = MatrixMut::from_slice(partial, k, columns).into_blocks(part_rows, columns);
            blocks.into_iter().map(move |block| (index / groups, index % groups, block))
        })
        .collect();
    tasks.into_par_iter().with_max_len(1).for_each(
        |(run, group, Block { row, mut matrix, .. })| {
            let end = patches.rows().min((run + 1) * run_rows);
            BUFFERS.with_borrow_mut(|buffers| {
                for first in (run * run_rows..end).step_by(KC) {
                    let rows = first..end.min(first + KC);
                    let positions: Vec<_> = rows.clone().map(|row| patches.position(row)).collect();
                    buffers
                        .packed
                        .refill(gradient.block(rows, group * columns..(group + 1) * columns));
                    for start in (0..matrix.rows).step_by(STEP_COLUMNS) {
                        let step = start..matrix.rows.min(start + STEP_COLUMNS);
                        let own = row + step.start..row + step.end;
                        let lhs =
                            gather(source, patches, group, &positions, own, &mut buffers.patches);
                        let output = matrix.block(step, 0..columns);
                        gemm_block(lhs.transposed(), &buffers.packed, [0, 0], Beta::One, output);
                    }
                }
            });
        },
    );

    let (sums, others) =
        partials.take(runs * groups * k * columns).split_at_mut(groups * k * columns);
    let length = sums.len();
    sums.par_chunks_mut(1 << 12).enumerate().for_each(|(index, sum)| {
        vectorized!(simd => for partial in others.chunks(length) {
            add_scaled(simd, sum, &partial[index << 12..], 1.0);
        });
    });
    add_transposed(gemm, sums, total);
}

/// Adds each group's `[k, columns]` matrix of `sums` to the weight's own layout.
fn add_transposed(gemm: &ImplicitGemm, sums: &[f32], total: MatrixMut<'_>) {
    let columns = gemm.filter.columns as usize;
    let offsets = gemm.row_offsets();
    let groups = total.into_blocks(columns, usize::MAX).into_par_iter();
    groups.zip(sums.par_chunks(offsets.len() * columns)).for_each(|(group, sums)| {
        let blocks = group.matrix.into_blocks(TRANSPOSED_ROWS, usize::MAX);
        blocks.into_par_iter().for_each(|Block { row: first, mut matrix, .. }| {
            for (sums, &offset) in sums.chunks_exact(columns).zip(&offsets) {
                for row in 0..matrix.rows {
                    matrix.row(row)[offset] += sums[first + row];
                }
            }
        });
    });
}
