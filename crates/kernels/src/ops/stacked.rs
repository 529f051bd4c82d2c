//! Like linear layers that share their input, as one GEMM on a GPU: the projections of the encoder's
//! output for each layer of a decoder.

use candle_core::{DType, Result, Tensor, bail};

use super::copy::copy_as;
use super::linear::{Addend, Rhs};
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::gpu::{Batches, Gemm, Operand};
use crate::memory::{uninit, uninit_like};
use crate::view::Region;

/// The layers' weights, gathered into one.
#[derive(Debug)]
pub struct StackedLinear {
    /// `[layers * outputs, inputs]`.
    weight: Tensor,
    bias: Tensor,
    layers: usize,
}

impl StackedLinear {
    /// Each has a row for each layer, in the type that GEMMs take: its flattened `[outputs, inputs]`
    /// weight, and its bias.
    pub fn gather(weights: &Tensor, biases: &Tensor) -> Result<Self> {
        let (layers, outputs) = biases.dims2()?;
        Ok(Self {
            weight: copy_as(weights, weights.dtype())?.reshape((layers * outputs, ()))?,
            bias: copy_as(biases, weights.dtype())?.flatten_all()?,
            layers,
        })
    }

    /// The layers' outputs side by side.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        // SAFETY: the GEMM fails, or has beta 0 and K > 0 and so overwrites it all.
        let output =
            unsafe { uninit(input.dim(0)?, self.weight.dim(0)?, input.dtype(), input.device())? };
        Rhs::new(&self.weight, true)?.gemm(input, false, Addend::Bias(&self.bias), &output)?;
        Ok(output)
    }

    /// Adds to `weight_gradients`, which is f32 and shaped as the weights were given, and returns the
    /// gradient of `input`. The biases' gradients are the caller's to sum.
    pub fn backward(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        weight_gradients: &Tensor,
    ) -> Result<Tensor> {
        let MatrixShape { dtype, rows, width: inputs } = matrix_shape("a layer's input", input)?;
        let outputs = self.weight.dim(0)? / self.layers;
        expect("the layers' gradient", gradient, dtype, &[rows, self.layers * outputs])?;
        if weight_gradients.dtype() != DType::F32
            || weight_gradients.dims() != [self.layers, outputs * inputs]
        {
            bail!("the weights' gradients cannot be {weight_gradients:?}")
        }
        let reads = [Some(gradient), Some(input)];
        with_views(reads, [Some(weight_gradients)], |gpu, [gradient, input], [totals]| {
            let Some(gpu) = gpu else { bail!("only a GPU stacks layers") };
            let gemm = Gemm {
                lhs: Operand { region: Region { columns: outputs, ..*gradient }, transposed: true },
                rhs: Operand { region: *input, transposed: false },
                output: Region { rows: outputs, columns: inputs, stride: inputs, ..*totals },
                add: true,
                batches: Some(Batches {
                    count: self.layers,
                    lhs_step: outputs,
                    rhs_step: 0,
                    output_step: totals.stride,
                }),
            };
            // SAFETY: each batch has its own columns of the gradient and its own row of the totals.
            unsafe { gpu.gemm(&gemm) }
        })?;
        // SAFETY: the GEMM fails, or has beta 0 and K > 0 and so overwrites it all.
        let result = unsafe { uninit_like(input)? };
        Rhs::new(&self.weight, false)?.gemm(gradient, false, Addend::Nothing, &result)?;
        Ok(result)
    }
}
