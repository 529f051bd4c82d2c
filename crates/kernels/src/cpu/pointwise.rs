//! Element-wise operations on two matrices, and rows scaled to one length.

use super::activation::evaluate;
use super::rows::for_each_block;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::Activation;
use crate::descriptors::{LEAST_LENGTH, Pointwise};

pub(crate) fn apply(
    operation: Pointwise,
    [keep, scale]: [f32; 2],
    source: Matrix<'_>,
    target: MatrixMut<'_>,
) {
    let width = source.columns;
    for_each_block([source.rows, width], target, |rows, mut target| {
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let source = source.row(row);
            let target = target.row(local);
            each_vector!(simd, width, |at| {
                let x = at.load(source);
                let result = match operation {
                    Pointwise::Blend => x.mul_add(scale, at.load(target) * keep),
                    Pointwise::Multiply => x * at.load(target),
                    Pointwise::Gelu => evaluate(simd, Activation::Gelu, x).value,
                    Pointwise::GeluBackward => evaluate(simd, Activation::Gelu, x).slope * at.load(target),
                };
                at.store(target, result);
            });
        });
    });
}

/// Fills `target` with the rows of `source` at this `length`. With `is_backward`, `target` holds the
/// gradient of those, and becomes the source's.
pub(crate) fn unit_rows(source: Matrix<'_>, length: f32, is_backward: bool, target: MatrixMut<'_>) {
    let width = source.columns;
    for_each_block([source.rows, width], target, |rows, mut target| {
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let source = source.row(row);
            let target = target.row(local);
            let inverse = 1.0 / dot(simd, source, source).sqrt().max(LEAST_LENGTH);
            let scale = length * inverse;
            if !is_backward {
                each_vector!(simd, width, |at| at.store(target, at.load(source) * scale));
                continue;
            }
            let along = dot(simd, source, target) * inverse * inverse;
            each_vector!(simd, width, |at| {
                at.store(target, (at.load(target) - at.load(source) * along) * scale)
            });
        });
    });
}
