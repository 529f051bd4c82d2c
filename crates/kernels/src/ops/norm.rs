//! Bias, dropout, residual and layer norm in one pass.

use candle_core::{DType, Result, Tensor, bail};

use super::dropout::{mask_argument, row_positions};
use super::sums::{PendingSums, uninit_partials};
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::cpu::norm::{Affine, BiasAndResidual, SavedNorm};
use crate::descriptors::LAYER_NORM_EPSILON;
use crate::gpu::{BLOCK_THREADS, BLOCK_WARPS, Launch, team_size};
use crate::memory::{uninit, uninit_like};
use crate::{Dropout, Parameter, cpu};

/// Two for each of an H100's multiprocessors, which is what their registers hold. Each leaves a row
/// of partial sums, so more would only add to those.
const MOST_BACKWARD_BLOCKS: usize = 264;

/// What a sublayer's output goes through before it joins the residual.
#[derive(Debug, Clone, Copy)]
pub struct Branch<'a> {
    /// The bias of the sublayer's last linear layer.
    pub bias: &'a Parameter,
    /// Applied after the bias.
    pub dropout: Option<Dropout<'a>>,
}

/// The parameters of a layer norm.
#[derive(Debug, Clone, Copy)]
pub struct Norm<'a> {
    /// The scale.
    pub weight: &'a Parameter,
    /// The shift.
    pub bias: &'a Parameter,
}

/// `sum = residual + dropout(input + bias)`, then `output = norm(sum)`. Without a branch the sum
/// is the input, and without a norm the output is the sum.
#[derive(Debug, Clone, Copy)]
pub struct AddNorm<'a> {
    /// The bias and dropout before the residual is added.
    pub branch: Option<Branch<'a>>,
    /// The layer norm after it.
    pub norm: Option<Norm<'a>>,
}

/// The results of [`AddNorm::forward`], and what its backward pass needs.
#[derive(Debug)]
pub struct Normed {
    /// The rows before the norm: the residual stream of a pre-norm model.
    pub sum: Tensor,
    /// The rows after the norm.
    pub output: Tensor,
    /// Each row's mean, and one over its deviation.
    moments: Option<Tensor>,
}

/// The results of [`AddNorm::backward`].
#[derive(Debug)]
pub struct AddNormGradients {
    /// The gradient of the sum, which is also the residual's.
    pub sum: Tensor,
    /// The gradient of the input.
    pub input: Tensor,
}

impl<'a> AddNorm<'a> {
    fn dropout(&self) -> Option<&Dropout<'a>> {
        self.branch.as_ref()?.dropout.as_ref()
    }

    /// The norm's weight, the norm's bias and the branch's bias, each as the tensor that `part`
    /// picks from it.
    fn vectors(
        &self,
        part: impl Fn(&'a Parameter) -> Result<&'a Tensor>,
    ) -> Result<[Option<&'a Tensor>; 3]> {
        let parameters = [
            self.norm.map(|norm| norm.weight),
            self.norm.map(|norm| norm.bias),
            self.branch.map(|branch| branch.bias),
        ];
        let [weight, shift, bias] = parameters.map(|parameter| parameter.map(&part).transpose());
        Ok([weight?, shift?, bias?])
    }

    /// There must be a `residual` exactly when there is a branch.
    pub fn forward(&self, input: Tensor, residual: Option<&Tensor>) -> Result<Normed> {
        let MatrixShape { dtype, rows, width } = matrix_shape("a norm's input", &input)?;
        expect("a residual", residual, dtype, &[rows, width])?;
        if residual.is_some() != self.branch.is_some() {
            bail!("a residual and a branch go together")
        }
        let dropout = self.dropout();
        let mut output = None;
        let mut moments = None;
        if self.norm.is_some() {
            // SAFETY: with a norm, both kernels store every element of the output and read none.
            output = Some(unsafe { uninit_like(&input)? });
            // SAFETY: they also store both moments of every row, and read neither.
            moments = Some(unsafe { uninit(rows, 2, DType::F32, input.device())? });
        }
        let [weight, shift, bias] = self.vectors(|parameter| parameter.vector(width))?;
        let reads = [weight, shift, bias, residual, row_positions(dropout, rows)?];
        let writes = [Some(&input), output.as_ref(), moments.as_ref()];
        with_views(
            reads,
            writes,
            |gpu, [weight, shift, bias, residual, row_positions], [values, output, moments]| {
                let Some(gpu) = gpu else {
                    let branch = bias
                        .vector()
                        .map(|bias| BiasAndResidual { bias, residual: residual.matrix() });
                    let norm = weight
                        .vector()
                        .map(|weight| Affine { weight, bias: shift.matrix().row(0) });
                    cpu::norm::Forward { branch, dropout, norm }.run(
                        values.into_matrix(),
                        output.into_optional(),
                        moments.into_optional(),
                    );
                    return Ok(());
                };
                let launch = Launch::blocks(dtype, rows.div_ceil(BLOCK_WARPS));
                let mask = mask_argument(dropout, &row_positions);
                // SAFETY: the matrices are `rows` by `width`, and the vectors and positions match
                // them.
                unsafe {
                    gpu.add_norm(
                        launch,
                        &values,
                        &bias,
                        &residual,
                        &weight,
                        &shift,
                        &output,
                        &moments,
                        rows,
                        width,
                        LAYER_NORM_EPSILON,
                        mask,
                    )
                }
            },
        )?;
        Ok(Normed { output: output.unwrap_or_else(|| input.clone()), sum: input, moments })
    }

    /// Takes the output's `gradient`, and the sum's if it was used too.
    pub fn backward(
        &self,
        normed: Normed,
        gradient: Tensor,
        sum_gradient: Option<&Tensor>,
        sums: &mut PendingSums,
    ) -> Result<AddNormGradients> {
        let MatrixShape { dtype, rows, width } = matrix_shape("a norm's input", &normed.sum)?;
        expect("a norm's gradient", &gradient, dtype, &[rows, width])?;
        expect("a residual's gradient", sum_gradient, dtype, &[rows, width])?;
        expect("a norm's moments", normed.moments.as_ref(), DType::F32, &[rows, 2])?;
        if normed.moments.is_some() != self.norm.is_some() {
            bail!("the backward pass has a norm only if the forward pass had one")
        }
        let dropout = self.dropout();
        let branch = if self.branch.is_some() {
            // SAFETY: given this matrix, both kernels store every element of it and read none.
            Some(unsafe { uninit_like(&gradient)? })
        } else {
            None
        };
        let team = team_size(width, BLOCK_THREADS);
        let mut launch =
            Launch::blocks(dtype, (rows * team).div_ceil(BLOCK_THREADS).min(MOST_BACKWARD_BLOCKS));
        launch.blocks[1] = width.div_ceil(8 * team);
        // SAFETY: each block writes all three sums of its columns, even those that no parameter takes.
        let partials = unsafe { uninit_partials(&gradient, launch.blocks[0], 3 * width)? };
        // Blocks that share a row read all of it, so they cannot work in place.
        let output = if partials.is_some() && launch.blocks[1] > 1 {
            // SAFETY: given this matrix, the kernel stores every element of it and reads none.
            Some(unsafe { uninit_like(&gradient)? })
        } else {
            None
        };
        let [weight, ..] = self.vectors(|parameter| parameter.vector(width))?;
        let totals = self.vectors(Parameter::gradient)?;
        let [weight_total, shift_total, bias_total] = totals;
        let reads = [
            Some(&normed.sum),
            normed.moments.as_ref(),
            weight,
            sum_gradient,
            row_positions(dropout, rows)?,
        ];
        let writes = [
            Some(&gradient),
            output.as_ref(),
            branch.as_ref(),
            partials.as_ref(),
            weight_total,
            shift_total,
            bias_total,
        ];
        with_views(
            reads,
            writes,
            |gpu,
             [sum, moments, weight, bypass, row_positions],
             [gradient, output, branch, partials, totals @ ..]| {
                let Some(gpu) = gpu else {
                    let norm = weight
                        .vector()
                        .map(|weight| SavedNorm { weight, moments: moments.matrix() });
                    let bypass = bypass.optional();
                    cpu::norm::Backward { sum: sum.matrix(), norm, bypass, dropout }.run(
                        gradient.into_matrix(),
                        branch.into_optional(),
                        totals.map(|total| total.into_vector()),
                    );
                    return Ok(());
                };
                let mask = mask_argument(dropout, &row_positions);
                // SAFETY: the matrices are `rows` by `width`, and the vectors and partials match
                // them.
                unsafe {
                    gpu.add_norm_backward(
                        launch, &sum, &moments, &weight, &bypass, &gradient, &output, &branch,
                        &partials, rows, width, team, mask,
                    )
                }
            },
        )?;
        for (index, total) in totals.into_iter().enumerate() {
            if let Some((partials, total)) = partials.as_ref().zip(total) {
                sums.add_partials(partials.narrow(1, index * width, width)?, total)?;
            }
        }
        let gradient = output.unwrap_or(gradient);
        Ok(AddNormGradients { input: branch.unwrap_or_else(|| gradient.clone()), sum: gradient })
    }
}
