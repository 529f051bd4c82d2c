//! The functions that candle and ferroseq call. Until its library is loaded, each returns a fixed status.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;

use super::stub::stub;

/// A function's name, and the slot that its stub jumps through.
pub(in crate::gpu::cuda) type Import = (&'static str, &'static AtomicPtr<c_void>);

extern "C" fn status<const STATUS: c_int>() -> c_int {
    STATUS
}

extern "C" fn quantized() -> c_int {
    eprintln!("error: ferroseq is built without candle's quantised and mixture-of-experts kernels");
    std::process::abort()
}

macro_rules! imports {
    ($(#[$attribute:meta])* $table:ident, $unloaded:expr; $($name:ident)*) => {
        $(stub!($name, $unloaded);)*
        $(#[$attribute])*
        pub(in crate::gpu::cuda) static $table: &[Import] = &[$((stringify!($name), &$name::SLOT)),*];
    };
}

imports! {
    /// Unloaded, these give `CUDA_ERROR_NOT_INITIALIZED`.
    DRIVER, status::<3>;
    cuCtxDestroy_v2 cuCtxGetCurrent cuCtxSetCurrent cuCtxSynchronize cuDeviceGet
    cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetDefaultMemPool cuDeviceGetName
    cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain cuDeviceTotalMem_v2 cuDriverGetVersion
    cuEventCreate cuEventDestroy_v2 cuEventQuery cuEventRecord cuEventSynchronize
    cuFuncSetAttribute cuGetErrorName cuGetErrorString cuLaunchKernel cuMemAllocAsync
    cuMemAlloc_v2 cuMemFreeAsync cuMemFreeHost cuMemFree_v2 cuMemGetInfo_v2 cuMemHostAlloc
    cuMemPoolGetAttribute cuMemPoolSetAttribute cuMemPoolTrimTo cuMemcpyDtoDAsync_v2
    cuMemcpyDtoHAsync_v2 cuMemcpyHtoDAsync_v2 cuMemcpyPeerAsync cuMemsetD8Async
    cuModuleGetFunction cuModuleLoad cuModuleUnload cuStreamCreate cuStreamCreateWithPriority
    cuStreamDestroy_v2 cuStreamIsCapturing cuStreamSynchronize cuStreamWaitEvent
}

imports! {
    /// Unloaded, these give `CUBLAS_STATUS_NOT_INITIALIZED`.
    BLAS, status::<1>;
    cublasDestroy_v2 cublasDgemmStridedBatched cublasGemmEx cublasGemmStridedBatchedEx
    cublasSetMathMode cublasSetStream_v2 cublasSetWorkspace_v2
}

imports! {
    /// Likewise.
    BLAS_LT, status::<1>;
    cublasLtCreate cublasLtMatmul cublasLtMatmulAlgoGetHeuristic cublasLtMatmulDescCreate
    cublasLtMatmulDescDestroy cublasLtMatmulDescSetAttribute cublasLtMatmulPreferenceCreate
    cublasLtMatmulPreferenceDestroy cublasLtMatmulPreferenceSetAttribute
    cublasLtMatrixLayoutCreate cublasLtMatrixLayoutDestroy
}

imports! {
    /// candle sets a generator up for each device. ferroseq draws nothing from it, so without
    /// cuRAND these succeed.
    RAND_SET_UP, status::<0>;
    curandDestroyGenerator curandSetPseudoRandomGeneratorSeed curandSetStream
}

imports! {
    /// Unloaded, these give `CURAND_STATUS_NOT_INITIALIZED`.
    RAND_DRAWS, status::<101>;
    curandGenerateNormal curandGenerateNormalDouble curandGenerateUniform
    curandGenerateUniformDouble
}

imports! {
    /// Unloaded, these give `ncclSystemError`.
    NCCL, status::<2>;
    ncclAllReduce ncclCommAbort ncclCommGetAsyncError ncclCommInitRank ncclGetUniqueId
}

imports! {
    /// All of candle-kernels' `ffi.rs`. If one were left to the linker, it would take candle's static
    /// kernels, whose constructors call libcudart before `main`.
    #[expect(dead_code, reason = "nothing fills these")]
    QUANTIZED, quantized;
    candle_launch_moe_align moe_gemm_wmma moe_gemm_gguf moe_gemm_gguf_prefill
    launch_mmvq_gguf_q4_0_bf16_plain launch_mmvq_gguf_q4_1_bf16_plain
    launch_mmvq_gguf_q5_0_bf16_plain launch_mmvq_gguf_q5_1_bf16_plain
    launch_mmvq_gguf_q8_0_bf16_plain launch_mmvq_gguf_q2_k_bf16_plain
    launch_mmvq_gguf_q3_k_bf16_plain launch_mmvq_gguf_q4_k_bf16_plain
    launch_mmvq_gguf_q5_k_bf16_plain launch_mmvq_gguf_q6_k_bf16_plain
    launch_mmvq_gguf_q4_0_f32_plain launch_mmvq_gguf_q4_1_f32_plain
    launch_mmvq_gguf_q5_0_f32_plain launch_mmvq_gguf_q5_1_f32_plain
    launch_mmvq_gguf_q8_0_f32_plain launch_mmvq_gguf_q2_k_f32_plain
    launch_mmvq_gguf_q3_k_f32_plain launch_mmvq_gguf_q4_k_f32_plain
    launch_mmvq_gguf_q5_k_f32_plain launch_mmvq_gguf_q6_k_f32_plain
    launch_mmvq_gguf_q4_0_f16_plain launch_mmvq_gguf_q4_1_f16_plain
    launch_mmvq_gguf_q5_0_f16_plain launch_mmvq_gguf_q5_1_f16_plain
    launch_mmvq_gguf_q8_0_f16_plain launch_mmvq_gguf_q2_k_f16_plain
    launch_mmvq_gguf_q3_k_f16_plain launch_mmvq_gguf_q4_k_f16_plain
    launch_mmvq_gguf_q5_k_f16_plain launch_mmvq_gguf_q6_k_f16_plain
    launch_mmvq_gguf_quantize_q8_1_bf16 launch_mmvq_gguf_quantize_q8_1_f16
    launch_mmvq_gguf_quantize_q8_1_f32 launch_mmq_quantize_q8_1_D4 launch_mmq_quantize_q8_1_DS4
    launch_mmq_quantize_q8_1_D2S6 launch_mmq_gguf_q4_0 launch_mmq_gguf_q4_1 launch_mmq_gguf_q5_0
    launch_mmq_gguf_q5_1 launch_mmq_gguf_q8_0 launch_mmq_gguf_q2_k launch_mmq_gguf_q3_k
    launch_mmq_gguf_q4_k launch_mmq_gguf_q5_k launch_mmq_gguf_q6_k
}
