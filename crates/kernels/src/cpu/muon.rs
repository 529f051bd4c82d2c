//! Muon's step, a matrix to a thread. Two of each iteration's three products are symmetric, so only
//! their upper halves are computed.

use rayon::prelude::*;

use super::gemm::{Beta, gemm_block};
use super::matrix::Scratch;
use super::optimizer::flush_subnormal;
use super::simd::*;
use super::{Matrix, MatrixMut, PackedB};
use crate::descriptors::{LEAST_NORM, MuonCoefficients, NEWTON_SCHULZ};

/// The rows of the lhs that go through the panels together.
const BLOCK_ROWS: usize = 48;

#[derive(Default)]
struct Workspace {
    current: Scratch,
    next: Scratch,
    gram: Scratch,
    factor: Scratch,
    packed: PackedB,
}

pub(crate) fn step(
    step: MuonCoefficients,
    [rows, columns]: [usize; 2],
    weights: Vec<&mut [f32]>,
    gradients: Vec<&mut [f32]>,
    momenta: Vec<&mut [f32]>,
) {
    let matrices = (weights, gradients, momenta).into_par_iter();
    matrices.for_each_init(Workspace::default, |workspace, (weights, gradients, momentum)| {
        nesterov_direction(step, gradients, momentum);
        let current = workspace.current.take(rows * columns);
        if rows <= columns {
            current.copy_from_slice(gradients);
            workspace.orthogonalize([rows, columns], step.iterations);
            gradients.copy_from_slice(workspace.current.take(rows * columns));
        } else {
            transpose(gradients, [rows, columns], current);
            workspace.orthogonalize([columns, rows], step.iterations);
            transpose(workspace.current.take(rows * columns), [columns, rows], gradients);
        }
        vectorized!(simd => each_vector!(simd, weights.len(), |at| {
            let weight = at.load(weights);
            at.store(weights, weight - weight * step.decay - at.load(gradients) * step.step_size);
            at.store(gradients, splat(simd, 0.0));
        }));
    });
}

/// Updates the momentum, and leaves the direction, of norm 1, in the gradient's place.
fn nesterov_direction(step: MuonCoefficients, gradients: &mut [f32], momentum: &mut [f32]) {
    vectorized!(simd => {
        each_vector!(simd, gradients.len(), |at| {
            let gradient = at.load(gradients) * step.gradient_scale;
            let mean = at.load(momentum);
            let mean = flush_subnormal(simd, mean + (gradient - mean) * step.pull);
            at.store(momentum, mean);
            at.store(gradients, mean + (gradient - mean) * step.pull);
        });
        let scale = 1.0 / dot(simd, gradients, gradients).sqrt().max(LEAST_NORM);
        each_vector!(simd, gradients.len(), |at| {
            // A dead unit's momentum fades, until its products would be slow subnormal numbers.
            let value = at.load(gradients) * scale;
            at.store(gradients, value.abs().simd_lt(1e-12).select(splat(simd, 0.0), value));
        });
    });
}

fn transpose(source: &[f32], [rows, columns]: [usize; 2], target: &mut [f32]) {
    const TILE: usize = 8;
    for first_row in (0..rows).step_by(TILE) {
        for column in 0..columns {
            for row in first_row..rows.min(first_row + TILE) {
                target[column * rows + row] = source[row * columns + column];
            }
        }
    }
}

impl Workspace {
    /// Of the matrix in `current`, which is no higher than it is wide.
    fn orthogonalize(&mut self, [side, columns]: [usize; 2], iterations: usize) {
        let [a, b, c] = NEWTON_SCHULZ;
        for _ in 0..iterations {
            let current = self.current.matrix(side, columns);
            let gram = self.gram.take(side * side);
            let factor = self.factor.take(side * side);
            upper_gram(current.shared(), &mut self.packed, gram);
            mirror(gram, side);
            upper_gram(MatrixMut::from_slice(gram, side, side).shared(), &mut self.packed, factor);
            mirror(factor, side);
            vectorized!(simd => each_vector!(simd, side * side, |at| {
                at.store(factor, at.load(gram) * b + at.load(factor) * c);
            }));
            for diagonal in factor.iter_mut().step_by(side + 1) {
                *diagonal += a;
            }

            self.packed.refill(current.shared());
            let factor = MatrixMut::from_slice(factor, side, side);
            let mut next = self.next.matrix(side, columns);
            for first in (0..side).step_by(BLOCK_ROWS) {
                let rows = first..side.min(first + BLOCK_ROWS);
                let lhs = factor.shared().row_range(rows.clone());
                gemm_block(lhs, &self.packed, [0, 0], Beta::Zero, next.block(rows, 0..columns));
            }
            std::mem::swap(&mut self.current, &mut self.next);
        }
    }
}

/// Fills `output`, from its diagonal on, with `matrix` times its transpose.
fn upper_gram(matrix: Matrix<'_>, packed: &mut PackedB, output: &mut [f32]) {
    let side = matrix.rows;
    packed.refill(matrix.transposed());
    let mut output = MatrixMut::from_slice(output, side, side);
    for first in (0..side).step_by(BLOCK_ROWS) {
        let rows = first..side.min(first + BLOCK_ROWS);
        let column = first - first % packed.panel_width;
        let block = output.block(rows.clone(), column..side);
        gemm_block(matrix.row_range(rows), packed, [0, column], Beta::Zero, block);
    }
}

/// Fills in what [`upper_gram`] may have left out: all to the left of each block of rows.
fn mirror(square: &mut [f32], side: usize) {
    const TILE: usize = 8;
    for first in (BLOCK_ROWS..side).step_by(TILE) {
        for column in 0..first - first % BLOCK_ROWS {
            for row in first..side.min(first + TILE) {
                square[row * side + column] = square[column * side + row];
            }
        }
    }
}
