//! Where kernels get their output buffers.

use std::mem::MaybeUninit;

use candle_core::{DType, Device, Result, Tensor};

/// Asks the allocator to keep freed buffers for the next step, rather than hand them back to the
/// operating system and fault them in again. It affects the whole process, so programs call it,
/// once, and libraries do not.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these calls only set thresholds of glibc's allocator, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, i32::MAX);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
}

/// An uninitialised matrix, for a kernel to fill. Clearing it would cost a pass over memory.
///
/// # Safety
/// No element may be read before it is written, so the matrix must not reach other code until it
/// is full. Dropping it unfilled, as an error does, is fine. A CPU kernel may borrow unwritten rows
/// as `&mut [f32]` only to store to them.
pub(crate) unsafe fn uninit(
    rows: usize,
    columns: usize,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    if !device.is_cpu() || dtype != DType::F32 {
        // SAFETY: the caller reads no element before writing it, and the storage has no others.
        return unsafe { Tensor::empty((rows, columns), dtype, device) };
    }
    // The matrix starts at a cache line, somewhere in the slack.
    const CACHE_LINE: usize = 64;
    const SLACK: usize = CACHE_LINE / size_of::<f32>();
    let elements = rows * columns;
    let length = elements + SLACK;
    let mut values = Vec::<f32>::with_capacity(length);
    let start = values.as_ptr().align_offset(CACHE_LINE).min(SLACK);
    // No kernel writes the slack, yet candle shows a tensor's whole storage to safe code.
    let spare = values.spare_capacity_mut();
    spare[..start].fill(MaybeUninit::new(0.0));
    spare[start + elements..length].fill(MaybeUninit::new(0.0));
    // SAFETY: `length` is within the capacity. The slack has just been written, and the caller
    // reads none of the rest before writing it, which is also how `Tensor::empty` works.
    unsafe { values.set_len(length) };
    Tensor::from_vec(values, length, device)?.narrow(0, start, elements)?.reshape((rows, columns))
}

/// An uninitialised matrix with the shape, type and device of `other`.
///
/// # Safety
/// As for [`uninit`].
pub(crate) unsafe fn uninit_like(other: &Tensor) -> Result<Tensor> {
    let (rows, columns) = other.dims2()?;
    // SAFETY: the caller keeps the same contract.
    unsafe { uninit(rows, columns, other.dtype(), other.device()) }
}

#[test]
fn a_filled_matrix_is_aligned_and_leaves_none_of_its_storage_uninitialised() -> Result<()> {
    use candle_core::{CpuStorage, Storage};

    // Leave the allocator some memory that is not zero.
    drop(std::hint::black_box(vec![7f32; 15 + 16]));
    // SAFETY: `slice_set` writes all of it before anything reads it.
    let matrix = unsafe { uninit(3, 5, DType::F32, &Device::Cpu)? };
    matrix.slice_set(&Tensor::ones((3, 5), DType::F32, &Device::Cpu)?, 0, 0)?;

    let (storage, layout) = matrix.storage_and_layout();
    let Storage::Cpu(CpuStorage::F32(values)) = &*storage else { panic!("not f32 on the CPU") };
    assert!(values[layout.start_offset()..].as_ptr().addr().is_multiple_of(64));
    assert_eq!(values.iter().sum::<f32>(), 15.0);
    Ok(())
}
