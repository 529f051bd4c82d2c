//! Tiled attention, one head of one sentence to a task. The forward pass takes a tile of queries
//! against all its keys, so its softmax is not online. The backward pass is FlashAttention-2's: it
//! recomputes the weights from the saved logsumexp.
//!
//! When there are too few heads for the threads, each is cut into parts: of its queries in the
//! forward pass, and of its keys in the backward pass. The results are the same, bit for bit.

use std::ops::Range;

use rayon::prelude::*;

use super::dropout::Mask;
use super::gemm::{Beta, gemm_block};
use super::matrix::Scratch;
use super::microkernel::KC;
use super::rows::for_each_block;
use super::short_attention::{self, ShortHead};
use super::simd::*;
use super::{Matrix, MatrixMut, PackedB};
use crate::descriptors::{Attention, Qkv};

const TILE_QUERIES: usize = 48;

/// One head of one sentence.
struct Head {
    index: usize,
    queries: Range<usize>,
    keys: Range<usize>,
    columns: Range<usize>,
    causal: bool,
    scale: f32,
}

impl Head {
    /// The query rows of each tile, last tile first: that one sees every key.
    fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = self.queries.clone().step_by(TILE_QUERIES).rev();
        starts.map(|start| start..self.queries.end.min(start + TILE_QUERIES))
    }

    /// How many keys the query in `row` sees.
    #[inline(always)]
    fn visible(&self, row: usize) -> usize {
        if self.causal { row - self.queries.start + 1 } else { self.keys.len() }
    }
}

/// What a thread reuses from one head to the next.
#[derive(Default)]
struct Workspace {
    keys_transposed: PackedB,
    values: PackedB,
    keys: PackedB,
    tile: PackedB,
    scores: Scratch,
    score_gradients: Scratch,
    mask: Mask,
    short: short_attention::Buffers,
}

impl Workspace {
    /// The `head`, if it is short.
    fn short_head<'a>(
        &'a mut self,
        attention: &Attention<'_>,
        head: &Head,
        all: Qkv<Matrix<'a>>,
    ) -> Option<ShortHead<'a>> {
        if !short_attention::takes(head.queries.len(), head.keys.len(), head.columns.len()) {
            return None;
        }
        self.mask.redraw(
            attention.dropout.as_ref(),
            head.index,
            head.queries.clone(),
            0..head.keys.len(),
        );
        let of_keys = |all: Matrix<'a>| all.block(head.keys.clone(), head.columns.clone());
        let inputs = Qkv {
            queries: all.queries.block(head.queries.clone(), head.columns.clone()),
            keys: of_keys(all.keys),
            values: of_keys(all.values),
        };
        // The next sentence lies below this one, and is most likely in no cache.
        for own in [inputs.queries, inputs.keys, inputs.values] {
            own.prefetch_below();
        }
        Some(ShortHead {
            inputs,
            causal: head.causal,
            scale: head.scale,
            mask: &mut self.mask,
            buffers: &mut self.short,
        })
    }
}

/// Into how many parts to cut each head, when the longest sentence has `longest` rows.
fn parts_of(attention: &Attention<'_>, longest: usize) -> usize {
    let is_enough = attention.queries.count() * attention.heads >= 2 * rayon::current_num_threads();
    if is_enough { 1 } else { longest.div_ceil(KC) }
}

/// Calls `task` with each head and each index in `0..parts`.
fn for_each_head(
    attention: &Attention<'_>,
    width: usize,
    parts: usize,
    task: impl Fn(&mut Workspace, Head, usize) + Sync,
) {
    let head_dim = width / attention.heads;
    let tasks = (0..attention.queries.count() * attention.heads * parts).into_par_iter();
    tasks.for_each_init(Workspace::default, |workspace, number| {
        let part = number % parts;
        let number = number / parts;
        let sentence = number / attention.heads;
        let index = number % attention.heads;
        let head = Head {
            index,
            queries: attention.queries.rows(sentence),
            keys: attention.keys.rows(sentence),
            columns: index * head_dim..(index + 1) * head_dim,
            causal: attention.causal,
            scale: attention.scale(width),
        };
        task(workspace, head, part);
    });
}

/// `lhs` times the first `columns` of `rhs`, in rows of whole vectors.
fn score<'a>(
    lhs: Matrix<'_>,
    rhs: &PackedB,
    columns: usize,
    scratch: &'a mut Scratch,
) -> MatrixMut<'a> {
    let mut scores = scratch.matrix(lhs.rows, rhs.padded(columns));
    gemm_block(lhs, rhs, [0, 0], Beta::Zero, scores.block(0..lhs.rows, 0..scores.columns));
    scores
}

pub(crate) fn forward(
    attention: &Attention<'_>,
    Qkv { queries, keys, values }: Qkv<Matrix<'_>>,
    output: MatrixMut<'_>,
    logsumexp: MatrixMut<'_>,
) {
    let parts = parts_of(attention, attention.queries.longest());
    for_each_head(attention, queries.columns, parts, |work, head, part| {
        if let Some(short) = work.short_head(attention, &head, Qkv { queries, keys, values }) {
            if part == 0 {
                let rows = || head.queries.clone();
                // SAFETY: sentences share no queries, and heads no columns, so no other task has these.
                let (output, logsumexp) = unsafe {
                    (
                        output.claim(rows(), head.columns.clone()),
                        logsumexp.claim(rows(), head.index..head.index + 1),
                    )
                };
                output.shared().prefetch_below();
                vectorized!(simd => short.forward(simd, output, logsumexp));
            }
            return;
        }
        work.keys_transposed
            .refill(keys.block(head.keys.clone(), head.columns.clone()).transposed());
        work.values.refill(values.block(head.keys.clone(), head.columns.clone()));
        for rows in head.tiles().skip(part).step_by(parts) {
            // SAFETY: sentences and parts share no queries, and heads no columns, so no other task
            // has this block.
            let output = unsafe { output.claim(rows.clone(), head.columns.clone()) };
            // SAFETY: the same rows, and each head has its own column.
            let mut logsumexp =
                unsafe { logsumexp.claim(rows.clone(), head.index..head.index + 1) };
            let seen = head.visible(rows.end - 1);
            let tile = queries.block(rows.clone(), head.columns.clone());
            let mut scores = score(tile, &work.keys_transposed, seen, &mut work.scores);
            work.mask.redraw(
                attention.dropout.as_ref(),
                head.index,
                rows.clone(),
                0..scores.columns,
            );
            vectorized!(simd => for (local, row) in rows.clone().enumerate() {
                let scores = scores.row(local);
                let factors = work.mask.row(local);
                let visible = head.visible(row);
                let mut largest = splat(simd, f32::NEG_INFINITY);
                each_vector!(simd, scores.len(), |at| {
                    let score = at.load_first(scores, visible, f32::NEG_INFINITY);
                    largest = largest.max(score);
                    at.store(scores, score);
                });
                let largest = largest.reduce_max();
                let sum = exponentiate(simd, scores, largest, head.scale);
                each_vector!(simd, scores.len(), |at| {
                    at.store(scores, at.masked(at.load(scores) * (1.0 / sum), factors))
                });
                logsumexp.row(local)[0] = largest * head.scale + sum.ln();
            });
            let weights = scores.shared().block(0..rows.len(), 0..seen);
            gemm_block(weights, &work.values, [0, 0], Beta::Zero, output);
        }
    });
}

pub(crate) fn backward(
    attention: &Attention<'_>,
    Qkv { queries, keys, values }: Qkv<Matrix<'_>>,
    output: Matrix<'_>,
    logsumexp: Matrix<'_>,
    gradient: Matrix<'_>,
    results: Qkv<MatrixMut<'_>>,
) {
    let Qkv { queries: query_gradient, keys: key_gradient, values: value_gradient } = results;
    let query_rows = queries.rows;
    let width = queries.columns;
    let parts = parts_of(attention, attention.keys.longest());
    // Split-K for the queries' gradient: each part but the first leaves its partial sum here.
    let mut later_steps = Scratch::zeroed((parts - 1) * query_rows * width);
    let later_steps = later_steps.matrix((parts - 1) * query_rows, width);
    for_each_head(attention, width, parts, |work, head, part| {
        let first = part * KC;
        let end = if parts == 1 { head.keys.len() } else { head.keys.len().min(first + KC) };
        if first >= end {
            return;
        }
        let columns = || head.columns.clone();
        if let Some(short) = work.short_head(attention, &head, Qkv { queries, keys, values }) {
            let rows = || head.queries.clone();
            // SAFETY: sentences share no queries or keys, heads no columns, and a short head is one part.
            let results = unsafe {
                Qkv {
                    queries: query_gradient.claim(rows(), columns()),
                    keys: key_gradient.claim(head.keys.clone(), columns()),
                    values: value_gradient.claim(head.keys.clone(), columns()),
                }
            };
            let [output, gradient] = [output, gradient].map(|all| all.block(rows(), columns()));
            let logsumexp = logsumexp.block(rows(), head.index..head.index + 1);
            for own in [
                output,
                gradient,
                results.queries.shared(),
                results.keys.shared(),
                results.values.shared(),
            ] {
                own.prefetch_below();
            }
            return vectorized!(simd => short.backward(simd, output, logsumexp, gradient, results));
        }
        let key_rows = |count: usize| head.keys.start + first..head.keys.start + first + count;
        let [keys, values] = [keys, values].map(|all| all.block(key_rows(end - first), columns()));
        work.keys_transposed.refill(keys.transposed());
        work.keys.refill(keys);
        work.values.refill(values.transposed());
        let visible = |row: usize| head.visible(row).min(end).saturating_sub(first);
        let sums = if part == 0 { &query_gradient } else { &later_steps };
        let shift = part.saturating_sub(1) * query_rows;
        let mut beta = Beta::Zero;
        for rows in head.tiles().filter(|rows| visible(rows.end - 1) > 0) {
            let seen = visible(rows.end - 1);
            // SAFETY: sentences share no queries and heads no columns, and each part has its own
            // matrix of sums, so no other task has this block.
            let query_gradient =
                unsafe { sums.claim(shift + rows.start..shift + rows.end, columns()) };
            // SAFETY: sentences and parts share no keys, and heads no columns.
            let key_gradient = unsafe { key_gradient.claim(key_rows(seen), columns()) };
            // SAFETY: the values are divided among the tasks as the keys are.
            let value_gradient = unsafe { value_gradient.claim(key_rows(seen), columns()) };
            let [queries, output, gradient] =
                [queries, output, gradient].map(|all| all.block(rows.clone(), columns()));
            let mut weights = score(queries, &work.keys_transposed, seen, &mut work.scores);
            let mut d_scores = score(gradient, &work.values, seen, &mut work.score_gradients);
            work.mask.redraw(
                attention.dropout.as_ref(),
                head.index,
                rows.clone(),
                first..first + weights.columns,
            );
            vectorized!(simd => for (local, row) in rows.clone().enumerate() {
                let weights = weights.row(local);
                let d_scores = d_scores.row(local);
                let factors = work.mask.row(local);
                let row_logsumexp = logsumexp.row(row)[head.index];
                let visible = visible(row);
                // FlashAttention's D: dO · O equals the sum of each weight times its gradient.
                let delta = dot(simd, gradient.row(local), output.row(local));
                each_vector!(simd, weights.len(), |at| {
                    let score = at.load_first(weights, visible, f32::NEG_INFINITY);
                    let weight = exp(simd, score.mul_add(head.scale, -row_logsumexp));
                    at.store(d_scores, weight * (at.masked(at.load(d_scores), factors) - delta) * head.scale);
                    at.store(weights, at.masked(weight, factors));
                });
            });
            let [weights, d_scores] =
                [&weights, &d_scores].map(|all| all.shared().block(0..rows.len(), 0..seen));
            gemm_block(d_scores, &work.keys, [0, 0], Beta::Zero, query_gradient);
            work.tile.refill(queries);
            gemm_block(d_scores.transposed(), &work.tile, [0, 0], beta, key_gradient);
            work.tile.refill(gradient);
            gemm_block(weights.transposed(), &work.tile, [0, 0], beta, value_gradient);
            beta = Beta::One;
        }
    });
    if parts > 1 {
        add_steps(later_steps.shared(), query_gradient);
    }
}

/// Adds each of the matrices that are stacked in `steps` to `total`, in order.
fn add_steps(steps: Matrix<'_>, total: MatrixMut<'_>) {
    let count = total.rows;
    for_each_block([count, total.columns], total, |rows, mut total| {
        vectorized!(simd => for (local, row) in rows.enumerate() {
            for row in (row..steps.rows).step_by(count) {
                add_scaled(simd, total.row(local), steps.row(row), 1.0);
            }
        });
    });
}
