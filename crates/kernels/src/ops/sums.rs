//! Sums down columns, in a fixed order.

use candle_core::{DType, Result, Tensor};

use crate::access::{expect, with_views};
use crate::cpu;
use crate::gpu::{Gpu, Launch, STRIP_ROWS};
use crate::memory::uninit;
use crate::view::ViewMut;

/// Adds the sum of each column of `matrix` to the f32 vector `sums`.
pub fn add_column_sums(matrix: &Tensor, sums: &Tensor) -> Result<()> {
    let dtype = matrix.dtype();
    let (rows, width) = matrix.dims2()?;
    expect("the sums", sums, DType::F32, &[width])?;
    // SAFETY: `column_partials` writes every column of every strip before `add_partials` reads it.
    let partials = unsafe { uninit_strip_partials(matrix, width)? };
    with_views(
        [Some(matrix)],
        [Some(sums), partials.as_ref()],
        |gpu, [matrix], [sums, partials]| {
            let Some(gpu) = gpu else {
                cpu::rows::add_column_sums(matrix.matrix(), sums.into_vector());
                return Ok(());
            };
            // SAFETY: the matrix is `rows` by `width`, and there are partials for each strip.
            unsafe {
                gpu.column_partials(
                    Launch::strips(dtype, rows, width),
                    &matrix,
                    &partials,
                    rows,
                    width,
                    matrix.stride,
                )?;
                add_partials(gpu, &partials, width, &[&sums])
            }
        },
    )
}

/// On a GPU, a row of `width` partial sums for each strip of the rows of `matrix`.
///
/// # Safety
/// As for [`uninit`].
pub(crate) unsafe fn uninit_strip_partials(
    matrix: &Tensor,
    width: usize,
) -> Result<Option<Tensor>> {
    if !matrix.device().is_cuda() {
        return Ok(None);
    }
    let strips = matrix.dim(0)?.div_ceil(STRIP_ROWS);
    // SAFETY: the caller keeps the same contract.
    unsafe { uninit(strips, width, DType::F32, matrix.device()) }.map(Some)
}

/// Each row of `partials` holds `width` sums for each of up to three `totals`; adds them up.
///
/// # Safety
/// `partials` must be contiguous f32s that a kernel has filled, and each total absent or `width`
/// f32s.
pub(crate) unsafe fn add_partials(
    gpu: Gpu<'_>,
    partials: &ViewMut<'_>,
    width: usize,
    totals: &[&ViewMut<'_>],
) -> Result<()> {
    assert_eq!(partials.columns, totals.len() * width);
    let mut launch = Launch::blocks(DType::F32, width.div_ceil(32));
    launch.blocks[1] = totals.len();
    // The kernel always takes three pointers, so the last total stands in for missing ones.
    let [first, second, third] = [0, 1, 2].map(|index| totals[index.min(totals.len() - 1)]);
    // SAFETY: the caller vouches for the totals, the assertion for the partials' width, and the
    // kernel uses only the first `blocks[1]` totals.
    unsafe { gpu.add_partials(launch, partials, partials.rows, width, first, second, third) }
}
