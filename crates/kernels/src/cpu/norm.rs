//! Fused bias, dropout, residual and layer norm, with a two-pass mean and variance.

use super::dropout::Mask;
use super::rows::{add_partials, map_blocks};
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::Dropout;
use crate::descriptors::LAYER_NORM_EPSILON;

/// What is added to the input: the bias before dropout, and the residual after it.
#[derive(Clone, Copy)]
pub(crate) struct BiasAndResidual<'a> {
    pub(crate) bias: &'a [f32],
    pub(crate) residual: Matrix<'a>,
}

/// The parameters of a layer norm.
#[derive(Clone, Copy)]
pub(crate) struct Affine<'a> {
    pub(crate) weight: &'a [f32],
    pub(crate) bias: &'a [f32],
}

pub(crate) struct Forward<'a> {
    pub(crate) branch: Option<BiasAndResidual<'a>>,
    pub(crate) dropout: Option<&'a Dropout<'a>>,
    pub(crate) norm: Option<Affine<'a>>,
}

impl Forward<'_> {
    /// Turns `values` into the sum. With a norm, it also fills `output` and `moments`, which is
    /// each row's mean and 1 / deviation.
    pub(crate) fn run(
        &self,
        values: MatrixMut<'_>,
        output: Option<MatrixMut<'_>>,
        moments: Option<MatrixMut<'_>>,
    ) {
        let normed = output.zip(moments);
        let width = values.columns;
        map_blocks([values.rows, width], (values, normed), |rows, (mut values, mut normed)| {
            let mut mask = Mask::new(self.dropout, rows.clone(), width);
            vectorized!(simd => for row in 0..rows.len() {
                let values = values.row(row);
                let factors = mask.row(row);
                if let Some(BiasAndResidual { bias, residual }) = self.branch {
                    let residual = residual.row(rows.start + row);
                    each_vector!(simd, width, |at| {
                        let branch = at.masked(at.load(values) + at.load(bias), factors);
                        at.store(values, at.load(residual) + branch);
                    });
                }
                if let Some((Affine { weight, bias }, (output, moments))) = self.norm.zip(normed.as_mut()) {
                    let found = normalize(simd, values, weight, bias, output.row(row));
                    moments.row(row).copy_from_slice(&found);
                }
            });
        });
    }
}

#[inline(always)]
fn normalize<S: Simd>(
    simd: S,
    values: &[f32],
    weight: &[f32],
    bias: &[f32],
    output: &mut [f32],
) -> [f32; 2] {
    let width = values.len();
    let mut sum = Sum::new(simd);
    let mut squares = Sum::new(simd);
    each_vector!(simd, width, |at| sum.add(at.load(values)));
    let mean = sum.total() / width as f32;
    each_vector!(simd, width, |at| {
        let centred = at.load_or(values, mean) - mean;
        squares.add_product(centred, centred);
    });
    let scale = 1.0 / (squares.total() / width as f32 + LAYER_NORM_EPSILON).sqrt();
    each_vector!(simd, width, |at| {
        at.store(
            output,
            ((at.load(values) - mean) * scale).mul_add(at.load(weight), at.load(bias)),
        );
    });
    [mean, scale]
}

/// What the backward pass needs of a layer norm.
#[derive(Clone, Copy)]
pub(crate) struct SavedNorm<'a> {
    pub(crate) weight: &'a [f32],
    pub(crate) moments: Matrix<'a>,
}

pub(crate) struct Backward<'a> {
    pub(crate) sum: Matrix<'a>,
    pub(crate) norm: Option<SavedNorm<'a>>,
    /// A gradient that reaches the sum without passing through the norm.
    pub(crate) bypass: Option<Matrix<'a>>,
    pub(crate) dropout: Option<&'a Dropout<'a>>,
}

impl Backward<'_> {
    /// Turns the output's `gradient` into the sum's. `totals` are the gradients of the norm's
    /// weight, the norm's bias and the branch's bias.
    pub(crate) fn run(
        &self,
        gradient: MatrixMut<'_>,
        branch: Option<MatrixMut<'_>>,
        totals: [Option<&mut [f32]>; 3],
    ) {
        let width = gradient.columns;
        let shape = [gradient.rows, width];
        let partials = map_blocks(shape, (gradient, branch), |rows, (mut gradient, mut branch)| {
            let mut mask = Mask::new(self.dropout, rows.clone(), width);
            let mut partial = vec![0.0; 3 * width];
            let (norm_sums, bias_sum) = partial.split_at_mut(2 * width);
            vectorized!(simd => for (local, row) in rows.enumerate() {
                let gradient = gradient.row(local);
                if let Some(SavedNorm { weight, moments }) = self.norm {
                    normalize_backward(simd, self.sum.row(row), moments.row(row), weight, gradient, norm_sums);
                }
                if let Some(bypass) = self.bypass {
                    add_scaled(simd, gradient, bypass.row(row), 1.0);
                }
                if let Some(branch) = &mut branch {
                    let branch = branch.row(local);
                    let factors = mask.row(local);
                    each_vector!(simd, width, |at| {
                        let passed = at.masked(at.load(gradient), factors);
                        at.store(branch, passed);
                        at.add(bias_sum, passed);
                    });
                }
            });
            partial
        });
        for (index, total) in totals.into_iter().enumerate() {
            add_partials(&partials, index * width, total);
        }
    }
}

#[inline(always)]
fn normalize_backward<S: Simd>(
    simd: S,
    values: &[f32],
    moments: &[f32],
    weight: &[f32],
    gradient: &mut [f32],
    sums: &mut [f32],
) {
    let width = values.len();
    let mean = moments[0];
    let scale = moments[1];
    let (weight_sum, bias_sum) = sums.split_at_mut(width);
    let mut shift = Sum::new(simd);
    let mut projection = Sum::new(simd);
    each_vector!(simd, width, |at| {
        let incoming = at.load(gradient);
        let standard = (at.load(values) - mean) * scale;
        at.add(weight_sum, incoming * standard);
        at.add(bias_sum, incoming);
        let weighted = incoming * at.load(weight);
        shift.add(weighted);
        projection.add_product(weighted, standard);
    });
    let shift = shift.total() / width as f32;
    let projection = projection.total() / width as f32;
    each_vector!(simd, width, |at| {
        let standard = (at.load(values) - mean) * scale;
        let weighted = at.load(gradient) * at.load(weight);
        at.store(gradient, (weighted - standard.mul_add(projection, shift)) * scale);
    });
}
