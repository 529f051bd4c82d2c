//! A GPU's memory, and the driver's pool through which it is taken.

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::result::{device, mem_pool};
use candle_core::cuda::cudarc::driver::sys::{CUmemPool_attribute, CUmemoryPool};
use candle_core::{CudaDevice, DType, Device, Result, Tensor};

/// The driver loads a kernel, cuBLAS's too, at its first launch, which may be hours into a run.
pub(super) const LAZY_LOADING_MARGIN: usize = 512 << 20;

struct Pool(CUmemoryPool);

impl Pool {
    /// A device may have none, and then frees memory at once.
    fn of(device: &CudaDevice) -> Option<Self> {
        let handle = device.cuda_stream().context().cu_device();
        // SAFETY: the handle is that of an open device.
        unsafe { device::get_default_mem_pool(handle) }.ok().map(Self)
    }

    fn bytes(&self, attribute: CUmemPool_attribute) -> Result<usize> {
        let mut bytes = 0u64;
        // SAFETY: the pool is the driver's own, and each attribute asked for is a 64-bit number.
        unsafe { mem_pool::get_attribute(self.0, attribute, (&raw mut bytes).cast()) }.w()?;
        Ok(bytes as usize)
    }
}

/// By default the pool hands freed memory back at each wait, and maps it anew for the next step.
pub(super) fn keep_freed_memory(device: &CudaDevice) -> Result<()> {
    let Some(pool) = Pool::of(device) else { return Ok(()) };
    let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let mut bytes = u64::MAX;
    // SAFETY: the pool is the driver's own, and this attribute is a 64-bit number.
    unsafe { mem_pool::set_attribute(pool.0, threshold, (&raw mut bytes).cast()) }.w()
}

/// What would be free if the pool had only as much as this attribute of it says.
fn free_beside(device: &CudaDevice, taken: CUmemPool_attribute) -> Result<usize> {
    let (free, _total) = device.cuda_stream().context().mem_get_info().w()?;
    let Some(pool) = Pool::of(device) else { return Ok(free) };
    let reserved = pool.bytes(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
    Ok((free + reserved).saturating_sub(pool.bytes(taken)?))
}

/// The bytes that a GPU can still give this process.
pub fn free_gpu_memory(device: &Device) -> Option<usize> {
    let in_use = CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    free_beside(device.as_cuda_device().ok()?, in_use).ok()
}

/// Waits for a GPU, and hands the driver what this process has freed.
pub fn release_idle_gpu_memory(device: &Device) -> Result<()> {
    let Device::Cuda(device) = device else { return Ok(()) };
    device.cuda_stream().synchronize().w()?;
    let Some(pool) = Pool::of(device) else { return Ok(()) };
    // SAFETY: the pool is the driver's own, and keeps whatever is in use.
    unsafe { mem_pool::trim_to(pool.0, 0) }.w()
}

/// If a GPU has been nearly full, takes the memory that its libraries may yet need.
pub fn hold_back_gpu_memory(device: &Device) -> Result<Option<Tensor>> {
    let Device::Cuda(gpu) = device else { return Ok(None) };
    let margin = LAZY_LOADING_MARGIN.min(gpu.cuda_stream().context().total_mem().w()? / 16);
    let peak = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    if Pool::of(gpu).is_some() && free_beside(gpu, peak)? >= margin {
        return Ok(None);
    }
    release_idle_gpu_memory(device)?;
    let free = free_gpu_memory(device).unwrap_or(0);
    Tensor::zeros(margin.min(free / 2), DType::U8, device).map(Some)
}
