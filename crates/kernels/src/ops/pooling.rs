//! Max and average pooling on channels-last tensors.

use candle_core::{Result, Tensor, bail};

use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::gpu::Launch;
use crate::memory::{uninit, uninit_like};
use crate::window::Patches;
use crate::{Grid, Window, cpu};

/// bf16 counts exactly up to this.
const MOST_MAX_TAPS: usize = 256;

/// What the backward pass of pooling needs.
#[derive(Debug)]
pub struct PoolTape {
    patches: Patches,
    input_rows: usize,
    /// In max pooling, the tap that each value came from.
    chosen: Option<Tensor>,
}

/// The largest value of each channel in each of the window's places on `grid`.
pub fn max_pool(input: &Tensor, grid: Grid, window: &Window) -> Result<(Tensor, PoolTape)> {
    if window.taps() > MOST_MAX_TAPS {
        bail!("max pooling takes at most {MOST_MAX_TAPS} taps, not {window:?}")
    }
    pool(input, grid, window, true)
}

/// The mean instead, in which padding counts as zeros.
pub fn average_pool(input: &Tensor, grid: Grid, window: &Window) -> Result<(Tensor, PoolTape)> {
    pool(input, grid, window, false)
}

fn pool(input: &Tensor, grid: Grid, window: &Window, is_max: bool) -> Result<(Tensor, PoolTape)> {
    let MatrixShape { dtype, width, .. } = matrix_shape("pooling's input", input)?;
    expect("pooling's input", input, dtype, &[grid.rows(), width])?;
    let patches = Patches::new(window, [grid, window.output(grid)], 1, width)?;
    let rows = patches.rows();
    // SAFETY: both kernels store every element of these before they read it.
    let (output, chosen) = unsafe {
        let output = uninit(rows, width, dtype, input.device())?;
        let chosen = if is_max { Some(uninit_like(&output)?) } else { None };
        (output, chosen)
    };
    with_views(
        [Some(input)],
        [Some(&output), chosen.as_ref()],
        |gpu, [input], [output, chosen]| {
            let Some(gpu) = gpu else {
                cpu::pooling::forward(
                    &patches,
                    input.matrix(),
                    output.into_matrix(),
                    chosen.into_optional(),
                );
                return Ok(());
            };
            // SAFETY: the input is the patches' grid, and the others have a row for each patch.
            unsafe {
                gpu.pool(
                    Launch::groups(dtype, rows, width),
                    &patches,
                    &input,
                    &output,
                    &chosen,
                    rows,
                )
            }
        },
    )?;
    Ok((output, PoolTape { patches, input_rows: grid.rows(), chosen }))
}

/// The input's gradient, given the output's.
pub fn pool_backward(tape: PoolTape, gradient: &Tensor) -> Result<Tensor> {
    let PoolTape { patches, input_rows: rows, chosen } = tape;
    let dtype = chosen.as_ref().unwrap_or(gradient).dtype();
    let width = patches.channels as usize;
    expect("pooling's gradient", gradient, dtype, &[patches.rows(), width])?;
    // SAFETY: both kernels store every element before they read it.
    let result = unsafe { uninit(rows, width, dtype, gradient.device())? };
    with_views(
        [Some(gradient), chosen.as_ref()],
        [Some(&result)],
        |gpu, [gradient, chosen], [result]| {
            let Some(gpu) = gpu else {
                cpu::pooling::backward(
                    &patches,
                    gradient.matrix(),
                    chosen.optional(),
                    result.into_matrix(),
                );
                return Ok(());
            };
            let launch = Launch::groups(dtype, rows, width);
            // SAFETY: the result is the patches' grid, and the others have a row for each patch.
            unsafe { gpu.pool_backward(launch, &patches, &gradient, &chosen, &result, rows) }
        },
    )?;
    Ok(result)
}
