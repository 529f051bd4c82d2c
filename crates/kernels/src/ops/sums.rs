//! Sums down columns, in a fixed order.
//!
//! On a GPU they take two stages. A kernel that reads the rows anyway leaves a partial sum for each
//! of its blocks, and one launch later adds up the partial sums of many kernels.

use candle_core::{DType, Error, Result, Tensor, bail};

use crate::access::{expect, with_views};
use crate::cpu;
use crate::gpu::{Gpu, Launch, PartialSums, STRIP_ROWS, SumList, WARP};
use crate::memory::uninit;
use crate::view::Region;

/// A wider total takes each block several turns.
const MOST_COLUMN_BLOCKS: usize = 64;

/// Column sums, such as the gradients of biases, that a GPU has still to add to their totals.
pub struct PendingSums {
    /// Each f32 matrix of partial sums, and its total.
    entries: Vec<(Tensor, Tensor)>,
}

impl PendingSums {
    /// Runs `work`, and then completes the sums that it has left.
    pub fn scope<T, E: From<Error>>(
        work: impl FnOnce(&mut Self) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mut sums = Self { entries: Vec::new() };
        let result = work(&mut sums)?;
        sums.flush()?;
        Ok(result)
    }

    /// Adds the sum of each column of `matrix`, as it is now, to the f32 vector `total`.
    pub fn add_columns(&mut self, matrix: &Tensor, total: &Tensor) -> Result<()> {
        let (rows, width) = matrix.dims2()?;
        expect("the sums", total, DType::F32, &[width])?;
        // SAFETY: `column_partials` writes every column of every strip.
        let partials = unsafe { uninit_partials(matrix, rows.div_ceil(STRIP_ROWS), width)? };
        with_views(
            [Some(matrix)],
            [Some(total), partials.as_ref()],
            |gpu, [matrix], [total, partials]| {
                let Some(gpu) = gpu else {
                    cpu::rows::add_column_sums(matrix.matrix(), total.into_vector());
                    return Ok(());
                };
                let launch = Launch::strips(matrix.dtype, rows, width);
                // SAFETY: the matrix is `rows` by `width`, and there are partials for each strip.
                unsafe {
                    gpu.column_partials(launch, &matrix, &partials, rows, width, matrix.stride)
                }
            },
        )?;
        partials.map_or(Ok(()), |partials| self.add_partials(partials, total))
    }

    /// The same for an f32 matrix of few rows, which nothing may change until the scope ends.
    pub fn add_partials(&mut self, partials: Tensor, total: &Tensor) -> Result<()> {
        if partials.device().is_cpu() {
            return self.add_columns(&partials, total);
        }
        expect("the sums", total, DType::F32, &[partials.dims2()?.1])?;
        let is_elsewhere = |(other, _): &(Tensor, _)| !other.device().same_device(total.device());
        if partials.dtype() != DType::F32 || self.entries.first().is_some_and(is_elsewhere) {
            bail!("partial sums should be f32, and on one device")
        }
        self.entries.push((partials, total.clone()));
        Ok(())
    }

    /// Completes the sums so far.
    pub fn flush(&mut self) -> Result<()> {
        let entries = std::mem::take(&mut self.entries);
        let Some(gpu) = entries.first().and_then(|(first, _)| Gpu::of(first.device())) else {
            return Ok(());
        };
        let mut together: Vec<[Region; 2]> = Vec::new();
        for (partials, total) in &entries {
            let [partials, total] =
                with_views([Some(partials)], [Some(total)], |_, [partials], [total]| {
                    Ok([*partials, *total])
                })?;
            // Within a launch, two sums into one total would race.
            if together.len() == SumList::CAPACITY
                || together.iter().any(|[_, other]| other.overlaps(&total))
            {
                // SAFETY: `add_partials` checked the shapes, and `entries` keeps the memory.
                unsafe { launch(gpu, &std::mem::take(&mut together))? };
            }
            together.push([partials, total]);
        }
        // SAFETY: likewise.
        unsafe { launch(gpu, &together) }
    }
}

/// # Safety
/// Each pair must be an f32 matrix of partial sums on this GPU, and an f32 total as wide.
unsafe fn launch(gpu: Gpu<'_>, pairs: &[[Region; 2]]) -> Result<()> {
    let mut list = SumList([PartialSums::default(); _]);
    for (entry, [partials, total]) in list.0.iter_mut().zip(pairs) {
        *entry = PartialSums {
            partials: partials.address,
            total: total.address,
            rows: partials.rows as u32,
            width: partials.columns as u32,
            stride: partials.stride as u32,
        };
    }
    let widest = pairs.iter().map(|[partials, _]| partials.columns).max().unwrap_or(1);
    let mut launch = Launch::blocks(DType::F32, widest.div_ceil(WARP).min(MOST_COLUMN_BLOCKS));
    launch.blocks[1] = pairs.len();
    // SAFETY: the caller vouches for the entries, of which the kernel takes the first `blocks[1]`.
    unsafe { gpu.add_partials(launch, &list) }
}

/// Adds the sum of each column of `matrix` to the f32 vector `sums`.
pub fn add_column_sums(matrix: &Tensor, sums: &Tensor) -> Result<()> {
    PendingSums::scope(|pending| pending.add_columns(matrix, sums))
}

/// If `matrix` is on a GPU, room there for partial sums.
///
/// # Safety
/// As for [`uninit`].
pub(crate) unsafe fn uninit_partials(
    matrix: &Tensor,
    rows: usize,
    width: usize,
) -> Result<Option<Tensor>> {
    if !matrix.device().is_cuda() {
        return Ok(None);
    }
    // SAFETY: the caller keeps the same contract.
    unsafe { uninit(rows, width, DType::F32, matrix.device()) }.map(Some)
}
