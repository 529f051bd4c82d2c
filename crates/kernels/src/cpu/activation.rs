//! Fused bias, activation and dropout. GELU's error function is Abramowitz and Stegun's 7.1.26.

use super::dropout::Mask;
use super::rows::{add_partials, map_blocks};
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::{Activation, Dropout};

/// An activation's value and derivative at some point.
pub(super) struct Evaluated<S: Simd> {
    pub(super) value: S::f32s,
    pub(super) slope: S::f32s,
}

#[inline(always)]
pub(super) fn evaluate<S: Simd>(simd: S, activation: Activation, x: S::f32s) -> Evaluated<S> {
    let zero = splat(simd, 0.0);
    let one = splat(simd, 1.0);
    let negative = x.simd_le(zero);
    match activation {
        Activation::Relu => {
            Evaluated { value: negative.select(zero, x), slope: negative.select(zero, one) }
        }
        Activation::Gelu => {
            // Abramowitz and Stegun's 7.1.26, halved: the normal tail, within 1e-7.
            const TAIL: [f32; 5] =
                [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8];
            let gaussian = exp(simd, x * x * -0.5);
            let t = one / x.abs().mul_add(0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2, one);
            let mut series = zero;
            for coefficient in TAIL {
                series = (series + coefficient) * t;
            }
            let cdf = negative.select(series * gaussian, one - series * gaussian);
            Evaluated { value: x * cdf, slope: (x * gaussian).mul_add(0.398_942_3, cdf) }
        }
        Activation::GeluTanh => {
            // (1 + tanh(u)) / 2 is the logistic function of 2u.
            const TWICE_ROOT_2_OVER_PI: f32 = 1.595_769_2;
            let inner = (x * x).mul_add(0.044_715, one) * x * TWICE_ROOT_2_OVER_PI;
            let inner_slope = (x * x).mul_add(3.0 * 0.044_715, one) * TWICE_ROOT_2_OVER_PI;
            let decay = exp(simd, -inner.abs());
            let gate = negative.select(decay, one) / (one + decay);
            Evaluated {
                value: x * gate,
                slope: (x * gate * (one - gate)).mul_add(inner_slope, gate),
            }
        }
        Activation::Silu => {
            let decay = exp(simd, -x.abs());
            let gate = negative.select(decay, one) / (one + decay);
            Evaluated { value: x * gate, slope: (x * gate).mul_add(one - gate, gate) }
        }
    }
}

/// Without an `output`, the result replaces `input`.
pub(crate) fn forward(
    input: MatrixMut<'_>,
    bias: &[f32],
    activation: Activation,
    dropout: Option<&Dropout<'_>>,
    output: Option<MatrixMut<'_>>,
) {
    let width = input.columns;
    map_blocks([input.rows, width], (input, output), |rows, (mut input, mut output)| {
        let mut mask = Mask::new(dropout, rows, width);
        vectorized!(simd => for row in 0..input.rows {
            let input = input.row(row);
            let factors = mask.row(row);

            each_vector!(simd, width, |at| {
                let value = evaluate(simd, activation, at.load(input) + at.load(bias)).value;
                let target = match &mut output {
                    Some(output) => output.row(row),
                    None => &mut *input,
                };
                at.store(target, at.masked(value, factors));
            });
        });
    });
}

/// `saved` is the input, except for relu. There it is the output, which is zero wherever the slope
/// or the mask is, so the mask need not be drawn again.
pub(crate) fn backward(
    saved: Matrix<'_>,
    bias: &[f32],
    activation: Activation,
    dropout: Option<&Dropout<'_>>,
    gradient: MatrixMut<'_>,
    bias_gradient: Option<&mut [f32]>,
) {
    let width = saved.columns;
    let is_relu = activation == Activation::Relu;
    let kept_scale = dropout.map_or(1.0, |dropout| dropout.key().scale);
    let partials = map_blocks([saved.rows, width], gradient, |rows, mut gradient| {
        let redrawn = if is_relu { None } else { dropout };
        let mut mask = Mask::new(redrawn, rows.clone(), width);
        let mut bias_sum = vec![0.0; width];
        vectorized!(simd => for row in 0..rows.len() {
            let saved = saved.row(rows.start + row);
            let gradient = gradient.row(row);
            let factors = mask.row(row);
            each_vector!(simd, width, |at| {
                let slope = if is_relu {
                    evaluate(simd, Activation::Relu, at.load(saved)).slope * kept_scale
                } else {
                    at.masked(evaluate(simd, activation, at.load(saved) + at.load(bias)).slope, factors)
                };
                let passed = at.load(gradient) * slope;
                at.store(gradient, passed);
                at.add(&mut bias_sum, passed);
            });
        });
        bias_sum
    });
    add_partials(&partials, 0, bias_gradient);
}
