//! Element-wise operations, and rows scaled to one length.

use candle_core::{Result, Tensor};

use crate::access::{expect, matrix_shape, with_views};
use crate::cpu;
use crate::descriptors::{LEAST_LENGTH, Pointwise};
use crate::gpu::{BLOCK_WARPS, Launch};
use crate::memory::uninit_like;

/// `target = keep * target + scale * source`, for vectors or matrices of one shape and type.
pub fn blend_into(source: &Tensor, target: &Tensor, keep: f32, scale: f32) -> Result<()> {
    apply(Pointwise::Blend, [keep, scale], source, target)
}

/// `target *= source`.
pub fn multiply_into(source: &Tensor, target: &Tensor) -> Result<()> {
    apply(Pointwise::Multiply, [0.0; 2], source, target)
}

/// GELU with the error function, of a matrix.
pub fn gelu(input: &Tensor) -> Result<Tensor> {
    // SAFETY: both kernels store every element of it and read none.
    let output = unsafe { uninit_like(input)? };
    apply(Pointwise::Gelu, [0.0; 2], input, &output)?;
    Ok(output)
}

/// Turns the `gradient` of that into the input's.
pub fn gelu_backward(input: &Tensor, gradient: Tensor) -> Result<Tensor> {
    apply(Pointwise::GeluBackward, [0.0; 2], input, &gradient)?;
    Ok(gradient)
}

fn apply(
    operation: Pointwise,
    [keep, scale]: [f32; 2],
    source: &Tensor,
    target: &Tensor,
) -> Result<()> {
    for tensor in [source, target] {
        expect("an element-wise operand", tensor, source.dtype(), source.dims())?;
    }
    with_views([Some(source)], [Some(target)], |gpu, [source], [target]| {
        let Some(gpu) = gpu else {
            cpu::pointwise::apply(operation, [keep, scale], source.matrix(), target.into_matrix());
            return Ok(());
        };
        let launch = Launch::groups(source.dtype, source.rows, source.columns);
        // SAFETY: both are contiguous, and of this shape and type.
        unsafe {
            gpu.pointwise(
                launch,
                &source,
                &target,
                source.rows,
                source.columns,
                operation as usize,
                keep,
                scale,
            )
        }
    })
}

/// Each row of `input`, scaled to this Euclidean `length`. A GEMM of two such matrices gives cosines.
pub fn unit_rows(input: &Tensor, length: f32) -> Result<Tensor> {
    // SAFETY: in the forward pass, both kernels store every element of it and read none.
    let output = unsafe { uninit_like(input)? };
    scale_rows(input, length, false, &output)?;
    Ok(output)
}

/// Turns the `gradient` of that into the input's.
pub fn unit_rows_backward(input: &Tensor, length: f32, gradient: Tensor) -> Result<Tensor> {
    scale_rows(input, length, true, &gradient)?;
    Ok(gradient)
}

fn scale_rows(source: &Tensor, length: f32, is_backward: bool, target: &Tensor) -> Result<()> {
    let shape = matrix_shape("the rows to scale", source)?;
    expect("their gradient", target, shape.dtype, source.dims())?;
    with_views([Some(source)], [Some(target)], |gpu, [source], [target]| {
        let Some(gpu) = gpu else {
            cpu::pointwise::unit_rows(source.matrix(), length, is_backward, target.into_matrix());
            return Ok(());
        };
        let launch = Launch::blocks(shape.dtype, shape.rows.div_ceil(BLOCK_WARPS));
        // SAFETY: both are contiguous, and of this shape and type.
        unsafe {
            gpu.unit_rows(
                launch,
                &source,
                &target,
                shape.rows,
                shape.width,
                length,
                LEAST_LENGTH,
                is_backward,
            )
        }
    })
}
