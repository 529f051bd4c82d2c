//! Decoding attention: each query gathers its listed rows of a KV cache, with a two-pass softmax.
//! Eight keys are scored at once, so that their dot products are added up by one transposition.

use fearless_simd::f32x8;

use super::rows::map_blocks;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::KeyLists;

const LANES: usize = 8;

pub(crate) fn attend(
    queries: Matrix<'_>,
    cache: Matrix<'_>,
    lists: &KeyLists,
    heads: usize,
    output: MatrixMut<'_>,
) {
    let width = queries.columns;
    let head_dim = width / heads;
    let scale = (head_dim as f32).powf(-0.5);
    map_blocks([queries.rows, 8 * width], output, |rows, mut output| {
        let mut scores = Vec::new();
        let mut seen = Vec::new();
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let query = queries.row(row);
            seen.clear();
            seen.extend(lists.slots_of(row).iter().map(|&slot| cache.row(slot as usize)));
            let count = seen.len();
            let padded = count.next_multiple_of(LANES);
            seen.resize(padded, seen[0]);
            scores.resize(heads * padded, 0.0);
            for (eight, keys) in seen.as_chunks::<LANES>().0.iter().enumerate() {
                for (head, query) in query.chunks_exact(head_dim).enumerate() {
                    let target = &mut scores[head * padded + eight * LANES..][..LANES];
                    dots(simd, query, keys, head * head_dim).store_slice(target);
                }
            }
            // The padding repeats the first key, which leaves the largest score as it is.
            let outputs = output.row(local).chunks_exact_mut(head_dim);
            for (head, (weights, output)) in scores.chunks_exact_mut(padded).zip(outputs).enumerate() {
                let largest = max(simd, weights);
                let sum = exponentiate_first(simd, weights, count, largest, scale);
                mix(simd, &weights[..count], &seen, width + head * head_dim, 1.0 / sum, output);
            }
        });
    });
}

/// The dot products of `query` with each of the `keys` from `column` on.
#[inline(always)]
fn dots<S: Simd>(simd: S, query: &[f32], keys: &[&[f32]; LANES], column: usize) -> f32x8<S> {
    let (whole, rest) = query.as_chunks::<LANES>();
    let mut own: [&[[f32; LANES]]; LANES] = [whole; LANES];
    for (own, key) in own.iter_mut().zip(keys) {
        *own = &key[column..].as_chunks().0[..whole.len()];
    }
    let mut sums = [f32x8::splat(simd, 0.0); LANES];
    for (at, query) in whole.iter().enumerate() {
        let query = f32x8::load_array_ref(simd, query);
        for (sum, key) in sums.iter_mut().zip(&own) {
            *sum = query.mul_add(f32x8::load_array_ref(simd, &key[at]), *sum);
        }
    }
    let mut total = sum_each(sums);
    for (at, &value) in rest.iter().enumerate() {
        total += f32x8::from_fn(simd, |lane| keys[lane][column + whole.len() * LANES + at]) * value;
    }
    total
}

/// Lane i of the result is the sum of vector i.
#[inline(always)]
fn sum_each<S: Simd>(mut vectors: [f32x8<S>; LANES]) -> f32x8<S> {
    for count in [4, 2, 1] {
        for pair in 0..count {
            let (even, odd) = vectors[2 * pair].deinterleave(vectors[2 * pair + 1]);
            vectors[pair] = even + odd;
        }
    }
    vectors[0]
}

/// As [`exponentiate`], but what follows the first `count` becomes 0.
#[inline(always)]
fn exponentiate_first<S: Simd>(
    simd: S,
    row: &mut [f32],
    count: usize,
    largest: f32,
    scale: f32,
) -> f32 {
    let mut sum = Sum::new(simd);
    each_vector!(simd, row.len(), |at| {
        let power = exp(simd, (at.load_first(row, count, f32::NEG_INFINITY) - largest) * scale);
        sum.add(power);
        at.store(row, power);
    });
    sum.total()
}

/// The weighted sum of the `rows` from `column` on, times `scale`.
#[inline(always)]
fn mix<S: Simd>(
    simd: S,
    weights: &[f32],
    rows: &[&[f32]],
    column: usize,
    scale: f32,
    output: &mut [f32],
) {
    let done = mix_by::<S, 8>(simd, weights, rows, column, scale, output);
    let done =
        done + mix_by::<S, 4>(simd, weights, rows, column + done, scale, &mut output[done..]);
    let done =
        done + mix_by::<S, 1>(simd, weights, rows, column + done, scale, &mut output[done..]);
    for (at, output) in output.iter_mut().enumerate().skip(done) {
        *output = scale
            * weights.iter().zip(rows).map(|(weight, row)| weight * row[column + at]).sum::<f32>();
    }
}

/// Does as many columns as fill `VECTORS` independent sums, and says how many those are.
#[inline(always)]
fn mix_by<S: Simd, const VECTORS: usize>(
    simd: S,
    weights: &[f32],
    rows: &[&[f32]],
    column: usize,
    scale: f32,
    output: &mut [f32],
) -> usize {
    let mut done = 0;
    for output in output.chunks_exact_mut(VECTORS * LANES) {
        let mut sums = [f32x8::splat(simd, 0.0); VECTORS];
        for (&weight, row) in weights.iter().zip(rows) {
            let values = row[column + done..][..VECTORS * LANES].as_chunks().0;
            for (sum, values) in sums.iter_mut().zip(values) {
                *sum = f32x8::load_array_ref(simd, values).mul_add(weight, *sum);
            }
        }
        for (output, sum) in output.chunks_exact_mut(LANES).zip(sums) {
            (sum * scale).store_slice(output);
        }
        done += VECTORS * LANES;
    }
    done
}
