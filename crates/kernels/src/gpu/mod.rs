//! Launching the CUDA kernels. Only the backend differs between builds with and without CUDA, so
//! the compiler checks every launch in both.

#[cfg(not(feature = "cuda"))]
mod absent;
mod arguments;
pub(crate) mod attention;
mod info;
mod launch;
#[cfg(not(feature = "cuda"))]
mod nccl_absent;
#[cfg(feature = "cuda")]
mod nvidia;
mod signatures;

#[cfg(not(feature = "cuda"))]
pub(crate) use absent::address_of;
#[cfg(not(feature = "cuda"))]
pub use absent::{
    cards, cuda_build, cuda_libraries, driver_version, free_gpu_memory, hold_back_gpu_memory,
    open_gpu, release_idle_gpu_memory,
};
pub(crate) use arguments::{
    AttentionArgument, ChannelNormArgument, GradientsArgument, MaskArgument, PartialSums, Strided,
    SumList,
};
pub use info::{Card, CudaBuild, FoundLibrary, GpuUnavailable, Precision};
pub(crate) use launch::{
    BLOCK_THREADS, BLOCK_WARPS, Batches, Gemm, Gpu, Launch, Operand, STRIP_ROWS, WARP, team_size,
};
#[cfg(not(feature = "cuda"))]
pub use nccl_absent::Communicator;
#[cfg(feature = "cuda")]
pub(crate) use nvidia::address_of;
#[cfg(feature = "cuda")]
pub use nvidia::{
    Communicator, cards, cuda_build, cuda_libraries, driver_version, free_gpu_memory,
    hold_back_gpu_memory, open_gpu, release_idle_gpu_memory,
};
