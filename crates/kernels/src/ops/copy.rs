//! Copies, casts and sums of whole matrices. They take bf16 in a build for any card, which candle's
//! kernels do not, and rows need not be adjacent.

use candle_core::{DType, Result, Tensor, bail};

use crate::access::with_views;
use crate::cpu;
use crate::gpu::Launch;
use crate::memory::uninit;

/// A kernel counts a row's elements in 32 bits, so a longer vector goes in parts.
const LONGEST_ROW: usize = 1 << 30;

/// Copies a vector or a matrix into one of its shape. One may be f32 and the other a half type.
pub fn copy_into(source: &Tensor, target: &Tensor) -> Result<()> {
    transfer(source, target, false)
}

/// The same, but adds it to the target.
pub fn add_into(source: &Tensor, target: &Tensor) -> Result<()> {
    transfer(source, target, true)
}

/// A contiguous copy of a matrix, in its own type or to or from f32.
pub fn copy_as(matrix: &Tensor, dtype: DType) -> Result<Tensor> {
    let (rows, width) = matrix.dims2()?;
    // SAFETY: the copy overwrites every element.
    let copy = unsafe { uninit(rows, width, dtype, matrix.device())? };
    copy_into(matrix, &copy)?;
    Ok(copy)
}

fn transfer(source: &Tensor, target: &Tensor, add: bool) -> Result<()> {
    if source.dims() != target.dims() {
        bail!("cannot copy {:?} into {:?}", source.dims(), target.dims())
    }
    let &[length] = source.dims() else { return copy_rows(source, None, target, add) };
    (0..length).step_by(LONGEST_ROW).try_for_each(|start| {
        let part = |whole: &Tensor| whole.narrow(0, start, LONGEST_ROW.min(length - start));
        copy_rows(&part(source)?, None, &part(target)?, add)
    })
}

/// The two must be equally wide. On a GPU there may be `ids`, one for each row of the target and
/// each a row of the source; without them the two must be equally high.
pub(super) fn copy_rows(
    source: &Tensor,
    ids: Option<&Tensor>,
    target: &Tensor,
    add: bool,
) -> Result<()> {
    let dtype = match (source.dtype(), target.dtype()) {
        (DType::F32, other) | (other, DType::F32) if other.is_float() => other,
        (from, to) if from == to && to.is_float() => to,
        (from, to) => bail!("cannot copy {from:?} into {to:?}"),
    };
    let is_plain = source.dtype() == target.dtype()
        && source.is_contiguous()
        && target.is_contiguous()
        && ids.is_none()
        && !add;
    with_views([Some(source), ids], [Some(target)], |gpu, [source, ids], [target]| {
        let Some(gpu) = gpu else {
            cpu::rows::copy(source.matrix(), target.into_matrix(), add);
            return Ok(());
        };
        // SAFETY: the callers have checked the shapes and the ids, and each type is f32 or `dtype`.
        unsafe {
            if is_plain {
                return gpu.memcpy(&source, &target);
            }
            gpu.copy_rows(
                Launch::groups(dtype, target.rows, target.columns),
                &source,
                source.stride,
                source.dtype == DType::F32,
                &ids,
                &target,
                target.stride,
                target.dtype == DType::F32,
                target.rows,
                target.columns,
                add,
            )
        }
    })
}
