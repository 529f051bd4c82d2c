//! CUDA's driver by way of HIP.

use std::ffi::{c_char, c_int, c_uint, c_void};

use candle_core::cuda::cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction,
    CUfunction_attribute, CUmodule, CUresult, CUstream, CUstreamCaptureStatus,
};

use super::api::hipSuccess;
use super::stand_in::stand_ins;
use super::status::{call, twin_of};

/// Defines each function as HIP's twin, which takes the same arguments and flags.
macro_rules! twins {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) = $twin:ident;)*) => {
        stand_ins! {
            const TWINS, as in sys;
            $(fn $name($($parameter: $type),*) -> CUresult {
                // SAFETY: the twin has the same contract, which the caller keeps.
                call(|hip| unsafe { (hip.$twin)($($parameter as _),*) })
            })*
        }
    };
}

twins! {
    fn cuDeviceGetCount(count: *mut c_int) = hipGetDeviceCount;
    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice) = hipDeviceGetName;
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) = hipDeviceTotalMem;
    fn cuCtxSynchronize() = hipDeviceSynchronize;
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint) = hipStreamCreateWithFlags;
    fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int) = hipStreamCreateWithPriority;
    fn cuStreamSynchronize(stream: CUstream) = hipStreamSynchronize;
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint) = hipStreamWaitEvent;
    fn cuEventCreate(event: *mut CUevent, flags: c_uint) = hipEventCreateWithFlags;
    fn cuEventDestroy_v2(event: CUevent) = hipEventDestroy;
    fn cuEventQuery(event: CUevent) = hipEventQuery;
    fn cuEventRecord(event: CUevent, stream: CUstream) = hipEventRecord;
    fn cuEventSynchronize(event: CUevent) = hipEventSynchronize;
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) = hipMalloc;
    fn cuMemFree_v2(address: CUdeviceptr) = hipFree;
    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint) = hipHostMalloc;
    fn cuMemFreeHost(address: *mut c_void) = hipHostFree;
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) = hipMemGetInfo;
    fn cuMemcpyHtoDAsync_v2(target: CUdeviceptr, source: *const c_void, bytes: usize, stream: CUstream) = hipMemcpyHtoDAsync;
    fn cuMemcpyDtoHAsync_v2(target: *mut c_void, source: CUdeviceptr, bytes: usize, stream: CUstream) = hipMemcpyDtoHAsync;
    fn cuMemcpyDtoDAsync_v2(target: CUdeviceptr, source: CUdeviceptr, bytes: usize, stream: CUstream) = hipMemcpyDtoDAsync;
    fn cuMemsetD8Async(target: CUdeviceptr, value: u8, bytes: usize, stream: CUstream) = hipMemsetD8Async;
    fn cuModuleUnload(module: CUmodule) = hipModuleUnload;
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) = hipModuleGetFunction;
    fn cuLaunchKernel(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        arguments: *mut *mut c_void, extra: *mut *mut c_void) = hipModuleLaunchKernel;
}

/// Defines each function as one that does nothing.
macro_rules! fixed {
    ($(fn $name:ident($($type:ty),*) = $result:ident;)*) => {
        stand_ins! {
            const FIXED, as in sys;
            $(fn $name($(_: $type),*) -> CUresult { CUresult::$result })*
        }
    };
}

fixed! {
    fn cuDevicePrimaryCtxRelease_v2(CUdevice) = CUDA_SUCCESS;
    fn cuCtxDestroy_v2(CUcontext) = CUDA_ERROR_NOT_SUPPORTED;
    fn cuDriverGetVersion(*mut c_int) = CUDA_ERROR_NOT_SUPPORTED;
    fn cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int) = CUDA_ERROR_NOT_SUPPORTED;
    fn cuModuleLoad(*mut CUmodule, *const c_char) = CUDA_ERROR_NOT_SUPPORTED;
}

/// A handle that stands for a device and is not null. HIP has deprecated its contexts.
pub(super) fn handle_of<T>(device: c_int) -> *mut T {
    std::ptr::without_provenance_mut(device as usize + 1)
}

pub(super) fn device_of<T>(handle: *mut T) -> c_int {
    handle.addr() as c_int - 1
}

pub(super) fn current_device() -> Result<c_int, CUresult> {
    let mut device = 0;
    // SAFETY: the call writes one integer.
    match call(|hip| unsafe { (hip.hipGetDevice)(&raw mut device) }) {
        CUresult::CUDA_SUCCESS => Ok(device),
        failure => Err(failure),
    }
}

/// Ends a function that has one result.
///
/// # Safety
/// `target` must be room for it.
pub(super) unsafe fn give<T>(target: *mut T, result: Result<T, CUresult>) -> CUresult {
    match result {
        Ok(value) => {
            // SAFETY: the caller vouches for the target.
            unsafe { target.write(value) };
            CUresult::CUDA_SUCCESS
        }
        Err(failure) => failure,
    }
}

stand_ins! {
    const OTHERS, as in sys;

    /// A number that is no card's fails when its context is made current.
    fn cuDeviceGet(device: *mut CUdevice, index: c_int) -> CUresult {
        // SAFETY: the caller passes room for a device.
        unsafe { give(device, Ok(index)) }
    }

    fn cuDeviceGetAttribute(
        value: *mut c_int,
        attribute: CUdevice_attribute,
        _: CUdevice,
    ) -> CUresult {
        let found = match attribute {
            // Nothing is then asked of the card that only some of NVIDIA's have, such as tensor cores.
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
            | CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => Ok(0),
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => Ok(1),
            _ => Err(CUresult::CUDA_ERROR_NOT_SUPPORTED),
        };
        // SAFETY: the caller passes room for an integer.
        unsafe { give(value, found) }
    }

    fn cuDevicePrimaryCtxRetain(
        context: *mut CUcontext,
        device: CUdevice,
    ) -> CUresult {
        // SAFETY: the caller passes room for a handle.
        unsafe { give(context, Ok(handle_of(device))) }
    }

    fn cuCtxGetCurrent(context: *mut CUcontext) -> CUresult {
        // SAFETY: the caller passes room for a handle.
        unsafe { give(context, current_device().map(handle_of)) }
    }

    fn cuCtxSetCurrent(context: CUcontext) -> CUresult {
        // SAFETY: the call takes any number.
        call(|hip| unsafe { (hip.hipSetDevice)(device_of(context)) })
    }

    /// A later stream may get the same handle, and with it what this one has freed. So its work must end.
    fn cuStreamDestroy_v2(stream: CUstream) -> CUresult {
        // SAFETY: the caller passes a live stream.
        call(|hip| unsafe {
            (hip.hipStreamSynchronize)(stream.cast());
            (hip.hipStreamDestroy)(stream.cast())
        })
    }

    /// The table has no function that would begin a capture.
    fn cuStreamIsCapturing(_: CUstream, status: *mut CUstreamCaptureStatus) -> CUresult {
        // SAFETY: the caller passes room for a status.
        unsafe { give(status, Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)) }
    }

    fn cuMemcpyPeerAsync(
        target: CUdeviceptr,
        target_context: CUcontext,
        source: CUdeviceptr,
        source_context: CUcontext,
        bytes: usize,
        stream: CUstream,
    ) -> CUresult {
        let [to, from] = [target_context, source_context].map(device_of);
        // SAFETY: but for naming devices, the twin has the same contract.
        call(|hip| unsafe {
            (hip.hipMemcpyPeerAsync)(target as _, to, source as _, from, bytes, stream.cast())
        })
    }

    fn cuGetErrorName(
        result: CUresult,
        name: *mut *const c_char,
    ) -> CUresult {
        // SAFETY: the call takes any number, and the caller passes room for its constant string.
        call(|hip| unsafe {
            name.write((hip.hipGetErrorName)(twin_of(result)));
            hipSuccess
        })
    }

    fn cuGetErrorString(
        result: CUresult,
        text: *mut *const c_char,
    ) -> CUresult {
        // SAFETY: the call takes any number, and the caller passes room for its constant string.
        call(|hip| unsafe {
            text.write((hip.hipGetErrorString)(twin_of(result)));
            hipSuccess
        })
    }
}
