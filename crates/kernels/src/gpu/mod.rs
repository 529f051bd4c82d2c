//! Launching the CUDA kernels. Only the backend differs between builds with and without CUDA, so
//! the compiler checks every launch in both.

#[cfg(not(feature = "cuda"))]
mod absent;
mod arguments;
pub(crate) mod attention;
#[cfg(feature = "cuda")]
mod cuda;
mod info;
mod launch;
#[cfg(not(feature = "cuda"))]
mod nccl_absent;
mod signatures;

#[cfg(not(feature = "cuda"))]
pub(crate) use absent::address_of;
#[cfg(not(feature = "cuda"))]
pub use absent::{
    cards, compile_for_amd, cuda_build, driver_version, free_gpu_memory, gpu_libraries, gpu_vendor,
    hold_back_gpu_memory, open_gpu, release_idle_gpu_memory,
};
pub(crate) use arguments::{
    AttentionArgument, ChannelNormArgument, GradientsArgument, MaskArgument, PartialSums, Strided,
    SumList,
};
#[cfg(feature = "cuda")]
pub(crate) use cuda::address_of;
#[cfg(feature = "cuda")]
pub use cuda::{
    Communicator, cards, compile_for_amd, cuda_build, driver_version, free_gpu_memory,
    gpu_libraries, gpu_vendor, hold_back_gpu_memory, open_gpu, release_idle_gpu_memory,
};
pub use info::{
    Architecture, Card, CompiledKernel, CompiledModule, CudaBuild, FoundLibrary, GpuUnavailable,
    Precision, Vendor,
};
pub(crate) use launch::{
    BLOCK_THREADS, BLOCK_WARPS, Batches, Gemm, Gpu, Launch, Operand, STRIP_ROWS, WARP, team_size,
};
#[cfg(not(feature = "cuda"))]
pub use nccl_absent::Communicator;
