//! Sums down columns, in a fixed order.

use candle_core::{DType, Result, Tensor};

use crate::access::{expect, with_views};
use crate::cpu;
use crate::gpu::{Gpu, Launch, STRIP_ROWS};
use crate::memory::blank;
use crate::view::ViewMut;

/// Adds the sum of each column of `matrix` to the f32 vector `sums`.
pub fn add_column_sums(matrix: &Tensor, sums: &Tensor) -> Result<()> {
    let (dtype, (rows, width)) = (matrix.dtype(), matrix.dims2()?);
    expect("the sums", sums, DType::F32, &[width])?;
    let partials = strip_partials(matrix, width)?;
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

/// On a GPU, room for each strip of the rows of `matrix` to leave `width` sums.
pub(crate) fn strip_partials(matrix: &Tensor, width: usize) -> Result<Option<Tensor>> {
    let strips = matrix.dim(0)?.div_ceil(STRIP_ROWS);
    let device = matrix.device();
    device.is_cuda().then(|| blank(strips, width, DType::F32, device)).transpose()
}

/// Each row of `partials` holds `width` sums for each of up to three `totals`; adds them up.
///
/// # Safety
/// Each total must be absent or `width` f32s.
pub(crate) unsafe fn add_partials(
    gpu: Gpu<'_>,
    partials: &ViewMut<'_>,
    width: usize,
    totals: &[&ViewMut<'_>],
) -> Result<()> {
    assert_eq!(partials.columns, totals.len() * width);
    let mut launch = Launch::blocks(DType::F32, width.div_ceil(32));
    launch.blocks[1] = totals.len();
    let [first, second, third] = [0, 1, 2].map(|index| totals[index.min(totals.len() - 1)]);
    // SAFETY: the caller's promise and the assertion; the kernel uses one total for each `blocks[1]`.
    unsafe { gpu.add_partials(launch, partials, partials.rows, width, first, second, third) }
}
