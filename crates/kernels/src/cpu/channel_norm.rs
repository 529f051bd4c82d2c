//! Normalising each column over segments of rows, fused with a residual and an activation. The moments
//! take one pass: sums about each segment's first row, by blocks in f32 and over the blocks in f64.

use std::ops::Range;

use rayon::prelude::*;

use super::activation::evaluate;
use super::rows::Outputs;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::Activation;
use crate::descriptors::{ChannelActivation, ChannelStatistic};

/// Calls `task` with each block's segment, its rows and those rows of `outputs`. Returns the results
/// in order, as many for each segment.
fn map_segment_blocks<O: Outputs, T: Send>(
    values: Matrix<'_>,
    segments: usize,
    outputs: O,
    task: impl Fn(usize, Range<usize>, O) -> T + Sync,
) -> Vec<T> {
    let segment_rows = values.rows / segments;
    let block_rows = ((1 << 14) / values.columns).max(128);
    let mut blocks = Vec::new();
    for (segment, outputs) in (0..segments).zip(outputs.cut(segment_rows)) {
        let end = (segment + 1) * segment_rows;
        let starts = (segment * segment_rows..end).step_by(block_rows);
        for (start, outputs) in starts.zip(outputs.cut(block_rows)) {
            blocks.push((segment, start..end.min(start + block_rows), outputs));
        }
    }
    blocks.into_par_iter().map(|(segment, rows, outputs)| task(segment, rows, outputs)).collect()
}

/// For each segment, the sum of its blocks' `partials`.
fn totals(partials: &[Vec<f32>], segments: usize) -> Vec<Vec<f64>> {
    let sum = |partials: &[Vec<f32>]| {
        let mut total = vec![0.0; partials[0].len()];
        for partial in partials {
            total.iter_mut().zip(partial).for_each(|(total, &more)| *total += f64::from(more));
        }
        total
    };
    partials.par_chunks(partials.len() / segments).map(sum).collect()
}

/// Fills a row of `means` and of `variances` for each segment.
pub(crate) fn moments(
    values: Matrix<'_>,
    statistic: ChannelStatistic,
    mut means: MatrixMut<'_>,
    mut variances: MatrixMut<'_>,
) {
    let width = values.columns;
    let segment_rows = values.rows / means.rows;
    let partials = map_segment_blocks(values, means.rows, (), |segment, rows, ()| {
        let pivot = values.row(segment * segment_rows);
        let mut partial = vec![0.0; 2 * width];
        let (sums, squares) = partial.split_at_mut(width);
        vectorized!(simd => for row in rows {
            let row = values.row(row);
            each_vector!(simd, width, |at| {
                let shifted = at.load(row) - at.load(pivot);
                at.add(sums, shifted);
                at.add(squares, shifted * shifted);
            });
        });
        partial
    });
    let count = segment_rows as f64;
    for (segment, total) in totals(&partials, means.rows).into_iter().enumerate() {
        for (column, &pivot) in values.row(segment * segment_rows).iter().enumerate() {
            let shift = total[column] / count;
            let mean = f64::from(pivot) + shift;
            let spread = total[width + column] / count - shift * shift;
            // Unlike `max`, this keeps a NaN.
            let variance = if spread < 0.0 { 0.0 } else { spread };
            let [mean, variance] = match statistic {
                ChannelStatistic::Length => [0.0, count * (variance + mean * mean)],
                _ => [mean, variance],
            };
            means.row(segment)[column] = mean as f32;
            variances.row(segment)[column] = variance as f32;
        }
    }
}

pub(crate) struct ChannelNorm<'a> {
    pub(crate) values: Matrix<'a>,
    pub(crate) means: Matrix<'a>,
    pub(crate) variances: Matrix<'a>,
    pub(crate) statistic: ChannelStatistic,
    pub(crate) weight: &'a [f32],
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) residual: Option<Matrix<'a>>,
    pub(crate) activation: ChannelActivation,
    pub(crate) slopes: Option<&'a [f32]>,
}

/// What some lanes of a row are on their way through.
struct Stages<S: Simd> {
    standard: S::f32s,
    before_activation: S::f32s,
    output: S::f32s,
    slope: S::f32s,
}

impl ChannelNorm<'_> {
    /// One over each deviation, a segment after the other.
    fn scales(&self) -> Vec<f32> {
        let variances = (0..self.variances.rows).flat_map(|segment| self.variances.row(segment));
        variances.map(|variance| 1.0 / (variance + self.statistic.epsilon()).sqrt()).collect()
    }

    #[inline(always)]
    fn stages<S: Simd, const FULL: bool>(
        &self,
        at: Lanes<S, FULL>,
        row: usize,
        [means, scales]: [&[f32]; 2],
    ) -> Stages<S> {
        let standard = (at.load(self.values.row(row)) - at.load(means)) * at.load(scales);
        let mut x = standard * at.load(self.weight);
        if let Some(bias) = self.bias {
            x += at.load(bias);
        }
        if let Some(residual) = self.residual {
            x += at.load(residual.row(row));
        }
        let one = splat(at.simd, 1.0);
        let (output, slope) = match (self.activation, self.slopes) {
            (ChannelActivation::Gelu, _) => {
                let evaluated = evaluate(at.simd, Activation::Gelu, x);
                (evaluated.value, evaluated.slope)
            }
            (ChannelActivation::Prelu, Some(slopes)) => {
                let slope = x.simd_gt(0.0).select(one, at.load(slopes));
                (x * slope, slope)
            }
            _ => (x, one),
        };
        Stages { standard, before_activation: x, output, slope }
    }

    pub(crate) fn forward(&self, output: MatrixMut<'_>) {
        let width = self.values.columns;
        let scales = self.scales();
        map_segment_blocks(self.values, self.means.rows, output, |segment, rows, mut output| {
            let moments = [self.means.row(segment), &scales[segment * width..][..width]];
            vectorized!(simd => for (local, row) in rows.enumerate() {
                let output = output.row(local);
                each_vector!(simd, width, |at| at.store(output, self.stages(at, row, moments).output));
            });
        });
    }

    /// Takes `gradient` back through the activation, and then through the norm into `output`, or in
    /// place. Each row of `sums` gets a segment's gradients of the bias, the weight and the slopes.
    pub(crate) fn backward(
        &self,
        mut gradient: MatrixMut<'_>,
        output: Option<MatrixMut<'_>>,
        mut sums: MatrixMut<'_>,
    ) {
        let width = self.values.columns;
        let segments = self.means.rows;
        let scales = self.scales();
        let whole = gradient.block(0..gradient.rows, 0..width);
        let partials =
            map_segment_blocks(self.values, segments, whole, |segment, rows, mut gradient| {
                let moments = [self.means.row(segment), &scales[segment * width..][..width]];
                let mut partial = vec![0.0; 3 * width];
                let (of_bias, rest) = partial.split_at_mut(width);
                let (of_weight, of_slopes) = rest.split_at_mut(width);
                vectorized!(simd => for (local, row) in rows.enumerate() {
                    let gradient = gradient.row(local);
                    each_vector!(simd, width, |at| {
                        let stages = self.stages(at, row, moments);
                        let incoming = at.load(gradient);
                        let passed = incoming * stages.slope;
                        at.store(gradient, passed);
                        at.add(of_bias, passed);
                        at.add(of_weight, passed * stages.standard);
                        at.add(of_slopes, incoming * stages.before_activation.min(0.0));
                    });
                });
                partial
            });
        for (segment, total) in totals(&partials, segments).into_iter().enumerate() {
            sums.row(segment).iter_mut().zip(total).for_each(|(sum, total)| *sum = total as f32);
        }

        let [shift_share, projection_share] = self.statistic.shares(self.values.rows / segments);
        let sums = sums.shared();
        let outputs = (gradient, output);
        map_segment_blocks(
            self.values,
            segments,
            outputs,
            |segment, rows, (mut gradient, mut output)| {
                let means = self.means.row(segment);
                let scales = &scales[segment * width..][..width];
                let (shifts, projections) = sums.row(segment).split_at(width);
                vectorized!(simd => for (local, row) in rows.enumerate() {
                    let values = self.values.row(row);
                    let gradient = gradient.row(local);
                    let mut output = output.as_mut().map(|output| output.row(local));
                    each_vector!(simd, width, |at| {
                        let standard = (at.load(values) - at.load(means)) * at.load(scales);
                        let redundant = standard
                            .mul_add(at.load(projections) * projection_share, at.load(shifts) * shift_share);
                        let passed = (at.load(gradient) - redundant) * (at.load(scales) * at.load(self.weight));
                        match &mut output {
                            Some(output) => at.store(output, passed),
                            None => at.store(gradient, passed),
                        }
                    });
                });
            },
        );
    }
}
