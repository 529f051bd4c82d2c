//! What is used of ROCm, under the names of its headers. A test holds all of it against them.

#![allow(non_snake_case, non_upper_case_globals, reason = "these are ROCm's names")]

use std::ffi::{c_char, c_int, c_uint, c_void};

/// A stream, an event, a module, a function, a program, or rocBLAS's state.
pub(super) type Handle = *mut c_void;

/// Some functions of one library.
pub(super) trait Functions: Sized {
    /// Fails with the name of one that it lacks.
    ///
    /// # Safety
    /// It must be the library that they are declared for, and never be unloaded.
    unsafe fn of(library: &libloading::Library) -> Result<Self, &'static str>;
}

macro_rules! functions {
    ($(
        $(#[$attribute:meta])*
        struct $library:ident { $(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)* }
    )*) => {
        $(
            $(#[$attribute])*
            pub(super) struct $library {
                $(pub(super) $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)*
            }

            impl Functions for $library {
                unsafe fn of(library: &libloading::Library) -> Result<Self, &'static str> {
                    // SAFETY: the caller vouches for the library, and a test for the types.
                    Ok(unsafe {
                        Self { $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)* }
                    })
                }
            }
        )*

        /// Each function, with the types of its result and its parameters.
        #[cfg(test)]
        pub(super) const FUNCTIONS: &[(&str, &[&str])] =
            &[$($((stringify!($name), &[stringify!($result), $(stringify!($type)),*]),)*)*];
    };
}

functions! {
    struct Hip {
        fn hipInit(flags: c_uint) -> c_int;
        fn hipRuntimeGetVersion(version: *mut c_int) -> c_int;
        fn hipGetLastError() -> c_int;
        fn hipGetErrorName(status: c_int) -> *const c_char;
        fn hipGetErrorString(status: c_int) -> *const c_char;
        fn hipGetDeviceCount(count: *mut c_int) -> c_int;
        fn hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, device: c_int) -> c_int;
        fn hipDeviceGetName(name: *mut c_char, length: c_int, device: c_int) -> c_int;
        fn hipDeviceTotalMem(bytes: *mut usize, device: c_int) -> c_int;
        fn hipGetDevice(device: *mut c_int) -> c_int;
        fn hipSetDevice(device: c_int) -> c_int;
        fn hipDeviceSynchronize() -> c_int;
        fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint) -> c_int;
        fn hipStreamCreateWithPriority(stream: *mut Handle, flags: c_uint, priority: c_int) -> c_int;
        fn hipStreamDestroy(stream: Handle) -> c_int;
        fn hipStreamSynchronize(stream: Handle) -> c_int;
        fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> c_int;
        fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint) -> c_int;
        fn hipEventDestroy(event: Handle) -> c_int;
        fn hipEventQuery(event: Handle) -> c_int;
        fn hipEventRecord(event: Handle, stream: Handle) -> c_int;
        fn hipEventSynchronize(event: Handle) -> c_int;
        fn hipMalloc(address: *mut *mut c_void, bytes: usize) -> c_int;
        fn hipFree(address: *mut c_void) -> c_int;
        fn hipHostMalloc(address: *mut *mut c_void, bytes: usize, flags: c_uint) -> c_int;
        fn hipHostFree(address: *mut c_void) -> c_int;
        fn hipMemGetInfo(free: *mut usize, total: *mut usize) -> c_int;
        fn hipMemcpyHtoDAsync(target: *mut c_void, source: *const c_void, bytes: usize, stream: Handle) -> c_int;
        fn hipMemcpyDtoHAsync(target: *mut c_void, source: *mut c_void, bytes: usize, stream: Handle) -> c_int;
        fn hipMemcpyDtoDAsync(target: *mut c_void, source: *mut c_void, bytes: usize, stream: Handle) -> c_int;
        fn hipMemcpyPeerAsync(target: *mut c_void, target_device: c_int, source: *const c_void,
            source_device: c_int, bytes: usize, stream: Handle) -> c_int;
        fn hipMemsetD8Async(target: *mut c_void, value: u8, bytes: usize, stream: Handle) -> c_int;
        fn hipModuleLoadData(module: *mut Handle, image: *const c_void) -> c_int;
        fn hipModuleUnload(module: Handle) -> c_int;
        fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> c_int;
        fn hipModuleLaunchKernel(function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Handle,
            arguments: *mut *mut c_void, extra: *mut *mut c_void) -> c_int;
    }

    struct HipRtc {
        fn hiprtcCreateProgram(program: *mut Handle, source: *const c_char, name: *const c_char,
            header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char) -> c_int;
        fn hiprtcCompileProgram(program: Handle, option_count: c_int, options: *const *const c_char) -> c_int;
        fn hiprtcGetProgramLogSize(program: Handle, bytes: *mut usize) -> c_int;
        fn hiprtcGetProgramLog(program: Handle, log: *mut c_char) -> c_int;
        fn hiprtcGetCodeSize(program: Handle, bytes: *mut usize) -> c_int;
        fn hiprtcGetCode(program: Handle, code: *mut c_char) -> c_int;
        fn hiprtcDestroyProgram(program: *mut Handle) -> c_int;
        fn hiprtcGetErrorString(status: c_int) -> *const c_char;
    }

    /// The compiler behind hipRTC.
    struct Comgr {
        fn amd_comgr_get_isa_count(count: *mut usize) -> c_int;
        fn amd_comgr_get_isa_name(index: usize, name: *mut *const c_char) -> c_int;
    }

    struct RocBlas {
        fn rocblas_create_handle(handle: *mut Handle) -> c_int;
        fn rocblas_destroy_handle(handle: Handle) -> c_int;
        fn rocblas_set_stream(handle: Handle, stream: Handle) -> c_int;
        fn rocblas_set_atomics_mode(handle: Handle, mode: c_int) -> c_int;
        fn rocblas_gemm_ex(handle: Handle, transpose_a: c_int, transpose_b: c_int, m: c_int, n: c_int, k: c_int,
            alpha: *const c_void, a: *const c_void, a_type: c_int, lda: c_int,
            b: *const c_void, b_type: c_int, ldb: c_int,
            beta: *const c_void, c: *const c_void, c_type: c_int, ldc: c_int,
            d: *mut c_void, d_type: c_int, ldd: c_int,
            compute_type: c_int, algorithm: c_int, solution: c_int, flags: c_uint) -> c_int;
        fn rocblas_gemm_strided_batched_ex(handle: Handle, transpose_a: c_int, transpose_b: c_int,
            m: c_int, n: c_int, k: c_int,
            alpha: *const c_void, a: *const c_void, a_type: c_int, lda: c_int, stride_a: i64,
            b: *const c_void, b_type: c_int, ldb: c_int, stride_b: i64,
            beta: *const c_void, c: *const c_void, c_type: c_int, ldc: c_int, stride_c: i64,
            d: *mut c_void, d_type: c_int, ldd: c_int, stride_d: i64,
            batches: c_int, compute_type: c_int, algorithm: c_int, solution: c_int, flags: c_uint) -> c_int;
    }
}

/// `hipDeviceProp_t` since HIP 6. Nothing else tells a card's target.
#[repr(C, align(8))]
pub(super) struct DeviceProperties {
    before: [u8; 1160],
    pub(super) gcnArchName: [u8; 256],
    after: [u8; 56],
}

impl DeviceProperties {
    pub(super) const EMPTY: Self = Self { before: [0; _], gcnArchName: [0; _], after: [0; _] };
}

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub(super) const $name: c_int = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, c_int)] = &[$((stringify!($name), $value)),*];
    };
}

constants! {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorNotInitialized = 3,
    hipErrorDeinitialized = 4,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorInvalidImage = 200,
    hipErrorNoBinaryForGpu = 209,
    hipErrorInvalidHandle = 400,
    hipErrorNotFound = 500,
    hipErrorNotReady = 600,
    hipErrorIllegalAddress = 700,
    hipErrorLaunchOutOfResources = 701,
    hipErrorLaunchFailure = 719,
    hipErrorNotSupported = 801,
    hipErrorUnknown = 999,

    HIPRTC_SUCCESS = 0,
    AMD_COMGR_STATUS_SUCCESS = 0,

    rocblas_status_success = 0,
    rocblas_status_invalid_handle = 1,
    rocblas_status_not_implemented = 2,
    rocblas_status_invalid_pointer = 3,
    rocblas_status_invalid_size = 4,
    rocblas_status_memory_error = 5,
    rocblas_status_invalid_value = 11,
    rocblas_operation_none = 111,
    rocblas_operation_transpose = 112,
    rocblas_datatype_f16_r = 150,
    rocblas_datatype_f32_r = 151,
    rocblas_datatype_f64_r = 152,
    rocblas_datatype_bf16_r = 168,
    rocblas_gemm_algo_standard = 0,
    rocblas_atomics_not_allowed = 0,
}

/// The handle that means another stream on each thread, in CUDA too.
pub(super) const hipStreamPerThread: usize = 2;
