//! CUDA's stream-ordered allocation, from a pool of our own over `hipMalloc`. HIP's has had faults.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use candle_core::cuda::cudarc::driver::sys::{
    self, CUdevice, CUdeviceptr, CUmemPool_attribute, CUmemoryPool, CUresult, CUstream,
};
use parking_lot::Mutex;

use super::api::hipStreamPerThread;
use super::driver::{
    cuMemAlloc_v2, cuMemFree_v2, cuStreamSynchronize, current_device, device_of, give, handle_of,
};
use super::pool::{Owner, Pool, segment_for};
use super::stand_in::stand_ins;

/// There is one for all devices, since a thread may free memory whose device is not its current one.
static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

fn checked(result: CUresult) -> Result<(), CUresult> {
    result.result().map_err(|error| error.0)
}

fn release_idle_segments(pool: &mut Pool, device: c_int) -> Result<(), CUresult> {
    // SAFETY: each came from `hipMalloc` and has no block in use, and `hipFree` waits for the device.
    pool.shrink(device)
        .into_iter()
        .try_for_each(|segment| checked(unsafe { cuMemFree_v2(segment) }))
}

fn allocate(bytes: usize, stream: CUstream) -> Result<CUdeviceptr, CUresult> {
    let owner = Owner { device: current_device()?, stream: stream.addr() };
    let mut pool = POOL.lock();
    if let Some(address) = pool.take(owner, bytes) {
        return Ok(address);
    }
    let mut segment = 0;
    // SAFETY: the call writes one address.
    let mut ask = || checked(unsafe { cuMemAlloc_v2(&raw mut segment, segment_for(bytes)) });
    match ask() {
        Err(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
            release_idle_segments(&mut pool, owner.device)?;
            ask()?;
        }
        other => other?,
    }
    pool.grow(owner, bytes, segment);
    pool.take(owner, bytes).ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)
}

stand_ins! {
    const POOLED, as in sys;

    fn cuMemAllocAsync(
        address: *mut CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> CUresult {
        // SAFETY: the caller passes room for an address.
        unsafe { give(address, allocate(bytes, stream)) }
    }

    /// cudarc frees a buffer on the stream that it was made on.
    fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream) -> CUresult {
        // The next thread to take the block would not come after this one's work.
        if stream.addr() == hipStreamPerThread {
            // SAFETY: that handle is always valid.
            if let Err(failure) = checked(unsafe { cuStreamSynchronize(stream) }) {
                return failure;
            }
        }
        match POOL.lock().give_back(address) {
            Some(()) => CUresult::CUDA_SUCCESS,
            None => CUresult::CUDA_ERROR_INVALID_VALUE,
        }
    }

    fn cuDeviceGetDefaultMemPool(
        pool: *mut CUmemoryPool,
        device: CUdevice,
    ) -> CUresult {
        // SAFETY: the caller passes room for a handle.
        unsafe { give(pool, Ok(handle_of(device))) }
    }

    fn cuMemPoolGetAttribute(
        pool: CUmemoryPool,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> CUresult {
        let usage = POOL.lock().usage(device_of(pool));
        let bytes = match attribute {
            CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => Ok(usage.used),
            CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => Ok(usage.reserved),
            CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => Ok(usage.most_reserved),
            _ => Err(CUresult::CUDA_ERROR_NOT_SUPPORTED),
        };
        // SAFETY: for these attributes, the caller passes room for a 64-bit number.
        unsafe { give(value.cast(), bytes.map(|bytes| bytes as u64)) }
    }

    /// The pool keeps all that is freed, whatever the threshold.
    fn cuMemPoolSetAttribute(
        _: CUmemoryPool,
        attribute: CUmemPool_attribute,
        _: *mut c_void,
    ) -> CUresult {
        match attribute {
            CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => CUresult::CUDA_SUCCESS,
            _ => CUresult::CUDA_ERROR_NOT_SUPPORTED,
        }
    }

    fn cuMemPoolTrimTo(pool: CUmemoryPool, _: usize) -> CUresult {
        let released = release_idle_segments(&mut POOL.lock(), device_of(pool));
        released.err().unwrap_or(CUresult::CUDA_SUCCESS)
    }
}
