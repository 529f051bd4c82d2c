//! cuBLAS by way of rocBLAS.

use std::ffi::{c_int, c_longlong, c_void};

use candle_core::cuda::cudarc::cublas::sys::{
    self, cublasComputeType_t as ComputeType, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t,
    cublasOperation_t, cublasStatus_t as Status, cudaDataType, cudaStream_t,
};

use super::api::{self, RocBlas};
use super::libraries::rocblas;
use super::stand_in::stand_ins;

/// `function` gives rocBLAS's status, or nothing if a type has no twin.
fn call(function: impl FnOnce(&RocBlas) -> Option<c_int>) -> Status {
    let Ok(loaded) = rocblas() else { return Status::CUBLAS_STATUS_NOT_INITIALIZED };
    match function(&loaded.functions).unwrap_or(api::rocblas_status_not_implemented) {
        api::rocblas_status_success => Status::CUBLAS_STATUS_SUCCESS,
        api::rocblas_status_invalid_handle => Status::CUBLAS_STATUS_NOT_INITIALIZED,
        api::rocblas_status_not_implemented => Status::CUBLAS_STATUS_NOT_SUPPORTED,
        api::rocblas_status_memory_error => Status::CUBLAS_STATUS_ALLOC_FAILED,
        api::rocblas_status_invalid_pointer
        | api::rocblas_status_invalid_size
        | api::rocblas_status_invalid_value => Status::CUBLAS_STATUS_INVALID_VALUE,
        // Such as a kernel that found no memory to load, which the caller looks into.
        _ => Status::CUBLAS_STATUS_EXECUTION_FAILED,
    }
}

/// The matrices are real, so a conjugate transpose is a transpose.
fn operation(operation: cublasOperation_t) -> c_int {
    match operation {
        cublasOperation_t::CUBLAS_OP_N => api::rocblas_operation_none,
        _ => api::rocblas_operation_transpose,
    }
}

fn data_type(data_type: cudaDataType) -> Option<c_int> {
    match data_type {
        cudaDataType::CUDA_R_16F => Some(api::rocblas_datatype_f16_r),
        cudaDataType::CUDA_R_16BF => Some(api::rocblas_datatype_bf16_r),
        cudaDataType::CUDA_R_32F => Some(api::rocblas_datatype_f32_r),
        cudaDataType::CUDA_R_64F => Some(api::rocblas_datatype_f64_r),
        _ => None,
    }
}

/// It is also the type of alpha and beta.
fn compute_type(compute_type: ComputeType) -> Option<c_int> {
    match compute_type {
        ComputeType::CUBLAS_COMPUTE_16F => Some(api::rocblas_datatype_f16_r),
        ComputeType::CUBLAS_COMPUTE_32F
        | ComputeType::CUBLAS_COMPUTE_32F_FAST_16F
        | ComputeType::CUBLAS_COMPUTE_32F_FAST_16BF
        | ComputeType::CUBLAS_COMPUTE_32F_FAST_TF32 => Some(api::rocblas_datatype_f32_r),
        ComputeType::CUBLAS_COMPUTE_64F => Some(api::rocblas_datatype_f64_r),
        _ => None,
    }
}

/// # Safety
/// `handle` must be room for one.
pub(in crate::gpu::cuda) unsafe fn create_blas(handle: *mut cublasHandle_t) -> Status {
    // SAFETY: the caller vouches for the room, which has a handle once the first call succeeds.
    call(|blas| unsafe {
        Some(match (blas.rocblas_create_handle)(handle.cast()) {
            // With atomics, a GEMM would not repeat its bits.
            api::rocblas_status_success => (blas.rocblas_set_atomics_mode)(
                handle.read().cast(),
                api::rocblas_atomics_not_allowed,
            ),
            failure => failure,
        })
    })
}

stand_ins! {
    const BLAS, as in sys;

    fn cublasDestroy_v2(handle: cublasHandle_t) -> Status {
        // SAFETY: the caller passes a live handle.
        call(|blas| Some(unsafe { (blas.rocblas_destroy_handle)(handle.cast()) }))
    }

    fn cublasSetStream_v2(
        handle: cublasHandle_t,
        stream: cudaStream_t,
    ) -> Status {
        // SAFETY: the caller passes a live handle and a live stream, which is HIP's.
        call(|blas| Some(unsafe { (blas.rocblas_set_stream)(handle.cast(), stream.cast()) }))
    }

    /// rocBLAS sums in the compute type unasked, and TF32 is left unused.
    fn cublasSetMathMode(_: cublasHandle_t, _: cublasMath_t) -> Status {
        Status::CUBLAS_STATUS_SUCCESS
    }

    /// rocBLAS keeps its own, which it can grow.
    fn cublasSetWorkspace_v2(
        _: cublasHandle_t,
        _: *mut c_void,
        _: usize,
    ) -> Status {
        Status::CUBLAS_STATUS_SUCCESS
    }

    // rocBLAS reads C and writes D, which may be the same.
    fn cublasGemmEx(
        handle: cublasHandle_t, transpose_a: cublasOperation_t, transpose_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, a_type: cudaDataType, lda: c_int,
        b: *const c_void, b_type: cudaDataType, ldb: c_int, beta: *const c_void,
        c: *mut c_void, c_type: cudaDataType, ldc: c_int,
        compute: ComputeType, _: cublasGemmAlgo_t,
    ) -> Status {
        // SAFETY: rocBLAS asks of the arguments what cuBLAS does.
        call(|blas| Some(unsafe {
            (blas.rocblas_gemm_ex)(
                handle.cast(), operation(transpose_a), operation(transpose_b), m, n, k, alpha,
                a, data_type(a_type)?, lda,
                b, data_type(b_type)?, ldb, beta,
                c, data_type(c_type)?, ldc,
                c, data_type(c_type)?, ldc,
                compute_type(compute)?, api::rocblas_gemm_algo_standard, 0, 0,
            )
        }))
    }

    fn cublasGemmStridedBatchedEx(
        handle: cublasHandle_t, transpose_a: cublasOperation_t, transpose_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, a_type: cudaDataType, lda: c_int, stride_a: c_longlong,
        b: *const c_void, b_type: cudaDataType, ldb: c_int, stride_b: c_longlong, beta: *const c_void,
        c: *mut c_void, c_type: cudaDataType, ldc: c_int, stride_c: c_longlong,
        batches: c_int, compute: ComputeType, _: cublasGemmAlgo_t,
    ) -> Status {
        // SAFETY: rocBLAS asks of the arguments what cuBLAS does.
        call(|blas| Some(unsafe {
            (blas.rocblas_gemm_strided_batched_ex)(
                handle.cast(), operation(transpose_a), operation(transpose_b), m, n, k, alpha,
                a, data_type(a_type)?, lda, stride_a,
                b, data_type(b_type)?, ldb, stride_b, beta,
                c, data_type(c_type)?, ldc, stride_c,
                c, data_type(c_type)?, ldc, stride_c,
                batches, compute_type(compute)?, api::rocblas_gemm_algo_standard, 0, 0,
            )
        }))
    }

    fn cublasDgemmStridedBatched(
        handle: cublasHandle_t, transpose_a: cublasOperation_t, transpose_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const f64,
        a: *const f64, lda: c_int, stride_a: c_longlong,
        b: *const f64, ldb: c_int, stride_b: c_longlong, beta: *const f64,
        c: *mut f64, ldc: c_int, stride_c: c_longlong,
        batches: c_int,
    ) -> Status {
        let double = cudaDataType::CUDA_R_64F;
        // SAFETY: it is the same GEMM, with its types spelled out.
        unsafe {
            cublasGemmStridedBatchedEx(
                handle, transpose_a, transpose_b, m, n, k, alpha.cast(),
                a.cast(), double, lda, stride_a,
                b.cast(), double, ldb, stride_b, beta.cast(),
                c.cast(), double, ldc, stride_c,
                batches, ComputeType::CUBLAS_COMPUTE_64F, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
    }
}
