//! Borrowing the storage of several tensors at once, for a kernel that reads some and writes
//! others.

use candle_core::{CpuStorage, DType, Result, Storage, StorageMutRef, StorageRef, Tensor, bail};
use parking_lot::RwLock;

use crate::gpu::{self, Gpu};
use crate::view::{Region, View, ViewMut};

/// Runs `kernel` on views of `reads` and `writes`, with the GPU if that is where they are.
/// `kernel` must call no operation on these tensors, since their locks are held.
pub(crate) fn with_views<const R: usize, const W: usize, T>(
    reads: [Option<&Tensor>; R],
    writes: [Option<&Tensor>; W],
    kernel: impl for<'a> FnOnce(Option<Gpu<'a>>, [View<'a>; R], [ViewMut<'a>; W]) -> Result<T>,
) -> Result<T> {
    let mut present = writes.iter().chain(&reads).flatten();
    let Some(device) = present.next().map(|tensor| tensor.device()) else {
        bail!("a kernel was given no tensors")
    };
    if present.any(|tensor| !tensor.device().same_device(device)) {
        bail!("a kernel was given tensors on different devices")
    }

    // Finding a lock takes it briefly, so all are found before any is held.
    let write_locks = writes.map(|tensor| tensor.map(lock_of));
    let read_locks = reads.map(|tensor| tensor.map(lock_of));
    let mut held = Held::default();
    let mut write_regions = [Region::ABSENT; W];
    let mut read_regions = [Region::ABSENT; R];
    for ((region, tensor), lock) in write_regions.iter_mut().zip(writes).zip(write_locks) {
        if let Some((tensor, lock)) = tensor.zip(lock) {
            *region = region_of(tensor, held.write(lock)?)?;
        }
    }
    for ((region, tensor), lock) in read_regions.iter_mut().zip(reads).zip(read_locks) {
        if let Some((tensor, lock)) = tensor.zip(lock) {
            *region = region_of(tensor, held.read(lock)?)?;
        }
    }
    for (index, written) in write_regions.iter().enumerate() {
        if write_regions[..index].iter().chain(&read_regions).any(|other| written.overlaps(other)) {
            bail!("a kernel's output overlaps another of its tensors")
        }
    }
    // SAFETY: each region lies in a storage that `held` locks until `kernel` has returned, and no
    // view can escape from `kernel`. No region that is written overlaps one that is read.
    let read_views = read_regions.map(|region| unsafe { View::new(region) });
    // SAFETY: likewise; these storages are write-locked, and each region overlaps no other.
    let write_views = write_regions.map(|region| unsafe { ViewMut::new(region) });
    kernel(Gpu::of(device), read_views, write_views)
}

fn lock_of(tensor: &Tensor) -> &RwLock<Storage> {
    StorageRef::rwlock(&tensor.storage_and_layout().0)
}

/// The locks of one kernel call. Each method returns the address at which the storage starts.
#[derive(Default)]
struct Held<'a> {
    writing: Vec<WriteLock<'a>>,
    reading: Vec<StorageRef<'a>>,
}

struct WriteLock<'a> {
    guard: StorageMutRef<'a>,
    address: u64,
}

impl<'a> Held<'a> {
    fn already_written(&self, lock: &RwLock<Storage>) -> Option<u64> {
        let same = |guard| std::ptr::eq(StorageMutRef::rwlock(guard), lock);
        self.writing.iter().find(|held| same(&held.guard)).map(|held| held.address)
    }

    fn write(&mut self, lock: &'a RwLock<Storage>) -> Result<u64> {
        if let Some(address) = self.already_written(lock) {
            return Ok(address);
        }
        let Some(mut guard) = lock.try_write() else { bail!("a kernel's output is in use") };
        let address = match &mut *guard {
            Storage::Cpu(CpuStorage::F32(values)) => values.as_mut_ptr().expose_provenance() as u64,
            other => address_of(other)?,
        };
        self.writing.push(WriteLock { guard, address });
        Ok(address)
    }

    fn read(&mut self, lock: &'a RwLock<Storage>) -> Result<u64> {
        if let Some(address) = self.already_written(lock) {
            return Ok(address);
        }
        let Some(guard) = lock.try_read_recursive() else { bail!("a kernel's input is in use") };
        let address = address_of(&guard)?;
        self.reading.push(guard);
        Ok(address)
    }
}

fn address_of(storage: &Storage) -> Result<u64> {
    match storage {
        Storage::Cpu(CpuStorage::F32(values)) => Ok(values.as_ptr().expose_provenance() as u64),
        Storage::Cpu(CpuStorage::U32(values)) => Ok(values.as_ptr().expose_provenance() as u64),
        Storage::Cuda(storage) => gpu::address_of(storage),
        other => bail!("the CPU kernels take f32, not {:?}", other.dtype()),
    }
}

fn region_of(tensor: &Tensor, storage_address: u64) -> Result<Region> {
    let (rows, columns, stride) = match (tensor.dims(), tensor.stride()) {
        (&[columns], _) if tensor.is_contiguous() => (1, columns, columns),
        (&[rows, columns], _) if tensor.is_contiguous() => (rows, columns, columns),
        (&[rows, columns], &[stride, 1]) if stride >= columns => (rows, columns, stride),
        _ => bail!("a kernel takes rows of adjacent elements, not {:?}", tensor.layout()),
    };
    // Matrices are indexed by 32-bit rows and columns; only a flat buffer may be longer.
    let too_large = tensor.rank() == 2 && rows.max(stride) > i32::MAX as usize;
    if too_large || tensor.elem_count() == 0 {
        bail!("a kernel cannot take a tensor of shape {:?}", tensor.dims())
    }
    let dtype = tensor.dtype();
    let address = storage_address + (tensor.layout().start_offset() * dtype.size_in_bytes()) as u64;
    Ok(Region { address, rows, columns, stride, dtype, on_host: tensor.device().is_cpu() })
}

/// Fails unless `tensor` is absent, or contiguous with this type and shape.
pub(crate) fn expect<'a>(
    what: &str,
    tensor: impl Into<Option<&'a Tensor>>,
    dtype: DType,
    shape: &[usize],
) -> Result<()> {
    let Some(tensor) = tensor.into() else { return Ok(()) };
    if !tensor.is_contiguous() {
        bail!("{what} should be contiguous")
    }
    if tensor.dtype() != dtype || tensor.dims() != shape {
        bail!("{what} should be {dtype:?} {shape:?}, not {:?} {:?}", tensor.dtype(), tensor.dims())
    }
    Ok(())
}

pub(crate) struct MatrixShape {
    pub(crate) dtype: DType,
    pub(crate) rows: usize,
    pub(crate) width: usize,
}

/// Fails unless `tensor` is a contiguous matrix.
pub(crate) fn matrix_shape(what: &str, tensor: &Tensor) -> Result<MatrixShape> {
    let (rows, width) = tensor.dims2()?;
    expect(what, tensor, tensor.dtype(), &[rows, width])?;
    Ok(MatrixShape { dtype: tensor.dtype(), rows, width })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_may_share_a_storage_but_not_an_element() {
        let whole = Tensor::zeros((4, 6), DType::F32, &candle_core::Device::Cpu).unwrap();
        let accepted = |read: Tensor, written: Tensor| {
            with_views([Some(&read)], [Some(&written)], |_, _, _| Ok(())).is_ok()
        };
        let part = |dim, start, length| whole.narrow(dim, start, length).unwrap();
        assert!(accepted(part(0, 0, 2), part(0, 2, 2)));
        assert!(accepted(part(1, 3, 3), part(1, 0, 3)));
        assert!(!accepted(part(0, 0, 3), part(0, 2, 2)));
        assert!(!accepted(part(1, 0, 4), part(1, 3, 3)));
        assert!(!accepted(part(1, 0, 3), part(0, 1, 1)));
    }
}
