//! Decoding attention: each query gathers its listed rows of a KV cache, with a two-pass softmax.

use super::rows::map_blocks;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::KeyLists;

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
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let query = queries.row(row);
            let output = output.row(local);
            let slots = lists.slots_of(row);
            let padded = slots.len().next_multiple_of(lanes(simd));
            scores.clear();
            scores.resize(heads * padded, f32::NEG_INFINITY);
            for (index, &slot) in slots.iter().enumerate() {
                let pairs = query.chunks_exact(head_dim).zip(cache.row(slot as usize).chunks_exact(head_dim));
                for (head, (query, key)) in pairs.enumerate() {
                    scores[head * padded + index] = dot(simd, query, key);
                }
            }
            for (head, (weights, output)) in scores.chunks_exact_mut(padded).zip(output.chunks_exact_mut(head_dim)).enumerate() {
                let sum = exponentiate(simd, weights, max(simd, weights), scale);
                each_vector!(simd, head_dim, |at| {
                    let mut mixed = splat(simd, 0.0);
                    for (&slot, &weight) in slots.iter().zip(&*weights) {
                        mixed = at.load(&cache.row(slot as usize)[width + head * head_dim..]).mul_add(weight, mixed);
                    }
                    at.store(output, mixed * (1.0 / sum));
                });
            }
        });
    });
}
