//! Bias, activation and dropout in one pass.

use candle_core::{Result, Tensor};

use super::dropout::{mask_argument, row_positions};
use super::sums::{PendingSums, uninit_partials};
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::gpu::{Launch, STRIP_ROWS};
use crate::memory::uninit_like;
use crate::{Activation, Dropout, Parameter, cpu};

/// The result of [`activate`], and what its backward pass needs.
#[derive(Debug)]
pub struct Activated {
    /// `dropout(activation(input + bias))`.
    pub output: Tensor,
    /// The input. Relu works in place, so for it this is the output.
    saved: Tensor,
    activation: Activation,
}

/// Adds `bias` to each row, applies `activation`, then `dropout`.
pub fn activate(
    input: Tensor,
    bias: &Parameter,
    activation: Activation,
    dropout: Option<Dropout<'_>>,
) -> Result<Activated> {
    let MatrixShape { dtype, rows, width } = matrix_shape("an activation's input", &input)?;
    let dropout = dropout.as_ref();
    let output = if activation == Activation::Relu {
        None
    } else {
        // SAFETY: given an output, both kernels store every element of it and read none.
        Some(unsafe { uninit_like(&input)? })
    };
    let reads = [Some(bias.vector(width)?), row_positions(dropout, rows)?];
    with_views(
        reads,
        [Some(&input), output.as_ref()],
        |gpu, [bias, row_positions], [input, output]| {
            let Some(gpu) = gpu else {
                let bias = bias.matrix().row(0);
                cpu::activation::forward(
                    input.into_matrix(),
                    bias,
                    activation,
                    dropout,
                    output.into_optional(),
                );
                return Ok(());
            };
            let launch = Launch::groups(dtype, rows, width);
            let mask = mask_argument(dropout, &row_positions);
            // SAFETY: the matrices are `rows` by `width`, and the bias and the positions match
            // them.
            unsafe {
                gpu.activate(launch, &input, &bias, &output, rows, width, activation as usize, mask)
            }
        },
    )?;
    Ok(Activated { output: output.unwrap_or_else(|| input.clone()), saved: input, activation })
}

/// Adds to the gradient of `bias`, and turns the output's `gradient` into the input's.
pub fn activate_backward(
    activated: Activated,
    bias: &Parameter,
    dropout: Option<Dropout<'_>>,
    gradient: Tensor,
    sums: &mut PendingSums,
) -> Result<Tensor> {
    let Activated { saved, activation, .. } = activated;
    let MatrixShape { dtype, rows, width } = matrix_shape("an activation's input", &saved)?;
    expect("an activation's gradient", &gradient, dtype, &[rows, width])?;
    let dropout = dropout.as_ref();
    // SAFETY: the kernel writes every column of every strip.
    let partials = unsafe { uninit_partials(&gradient, rows.div_ceil(STRIP_ROWS), width)? };
    let reads = [Some(&saved), Some(bias.vector(width)?), row_positions(dropout, rows)?];
    let writes = [Some(&gradient), Some(bias.gradient()?), partials.as_ref()];
    with_views(reads, writes, |gpu, [saved, bias, row_positions], [gradient, total, partials]| {
        let Some(gpu) = gpu else {
            let bias = bias.matrix().row(0);
            let gradient = gradient.into_matrix();
            cpu::activation::backward(
                saved.matrix(),
                bias,
                activation,
                dropout,
                gradient,
                total.into_vector(),
            );
            return Ok(());
        };
        let launch = Launch::strips(dtype, rows, width);
        let mask = mask_argument(dropout, &row_positions);
        // SAFETY: the matrices are `rows` by `width`, and the vectors and partials match them.
        unsafe {
            gpu.activate_backward(
                launch,
                &saved,
                &bias,
                &gradient,
                &partials,
                rows,
                width,
                activation as usize,
                mask,
            )
        }
    })?;
    if let Some(partials) = partials {
        sums.add_partials(partials, bias.gradient()?)?;
    }
    Ok(gradient)
}
