//! Calling HIP, and turning its status into CUDA's.

use std::ffi::{CStr, c_int};

use candle_core::cuda::cudarc::driver::sys::CUresult;

use super::api::{self, Hip};
use super::libraries::hip;

/// The codes with a twin. A `CUresult` is an enum, so no other may pass as one.
const TWINS: [(c_int, CUresult); 17] = [
    (api::hipSuccess, CUresult::CUDA_SUCCESS),
    (api::hipErrorInvalidValue, CUresult::CUDA_ERROR_INVALID_VALUE),
    (api::hipErrorOutOfMemory, CUresult::CUDA_ERROR_OUT_OF_MEMORY),
    (api::hipErrorNotInitialized, CUresult::CUDA_ERROR_NOT_INITIALIZED),
    (api::hipErrorDeinitialized, CUresult::CUDA_ERROR_DEINITIALIZED),
    (api::hipErrorNoDevice, CUresult::CUDA_ERROR_NO_DEVICE),
    (api::hipErrorInvalidDevice, CUresult::CUDA_ERROR_INVALID_DEVICE),
    (api::hipErrorInvalidImage, CUresult::CUDA_ERROR_INVALID_IMAGE),
    (api::hipErrorNoBinaryForGpu, CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU),
    (api::hipErrorInvalidHandle, CUresult::CUDA_ERROR_INVALID_HANDLE),
    (api::hipErrorNotFound, CUresult::CUDA_ERROR_NOT_FOUND),
    (api::hipErrorNotReady, CUresult::CUDA_ERROR_NOT_READY),
    (api::hipErrorIllegalAddress, CUresult::CUDA_ERROR_ILLEGAL_ADDRESS),
    (api::hipErrorLaunchOutOfResources, CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES),
    (api::hipErrorLaunchFailure, CUresult::CUDA_ERROR_LAUNCH_FAILED),
    (api::hipErrorNotSupported, CUresult::CUDA_ERROR_NOT_SUPPORTED),
    (api::hipErrorUnknown, CUresult::CUDA_ERROR_UNKNOWN),
];

/// HIP's name for a status, such as `hipErrorNoDevice`.
pub(super) fn name_of(hip: &Hip, status: c_int) -> String {
    // SAFETY: for any number, the call returns a constant string.
    unsafe { CStr::from_ptr((hip.hipGetErrorName)(status)) }.to_string_lossy().into_owned()
}

/// HIP's code for what `call` has returned.
pub(super) fn twin_of(result: CUresult) -> c_int {
    TWINS.iter().find(|twins| twins.1 == result).map_or(api::hipErrorUnknown, |twins| twins.0)
}

pub(super) fn call(function: impl FnOnce(&Hip) -> c_int) -> CUresult {
    let Ok(loaded) = hip() else { return CUresult::CUDA_ERROR_NOT_INITIALIZED };
    let hip = &loaded.functions;
    let status = function(hip);
    if status == api::hipSuccess {
        return CUresult::CUDA_SUCCESS;
    }
    // HIP keeps the failure too, where rocBLAS or RCCL would take it for one of their own.
    // SAFETY: the call has no arguments.
    unsafe { (hip.hipGetLastError)() };
    let twins = TWINS.iter().find(|twins| twins.0 == status);
    twins.map(|twins| twins.1).unwrap_or_else(|| {
        log::error!("HIP failed with {}", name_of(hip, status));
        CUresult::CUDA_ERROR_UNKNOWN
    })
}
