//! Launching the CUDA kernels. Only the backend differs between builds with and without CUDA, so
//! the compiler checks every launch in both.

#[cfg(not(feature = "cuda"))]
mod absent;
#[cfg(feature = "cuda")]
mod device;
#[cfg(feature = "cuda")]
mod driver;
mod info;
mod launch;
#[cfg(feature = "nccl")]
mod nccl;
#[cfg(not(feature = "nccl"))]
mod nccl_absent;
#[cfg(feature = "cuda")]
mod ptx;
mod signatures;

#[cfg(not(feature = "cuda"))]
pub(crate) use absent::{address_of, has_tensor_cores};
#[cfg(not(feature = "cuda"))]
pub use absent::{cards, cuda_versions, free_gpu_memory, open_gpu};
#[cfg(feature = "cuda")]
pub use device::{cards, cuda_versions, free_gpu_memory, open_gpu};
#[cfg(feature = "cuda")]
pub(crate) use driver::address_of;
pub use info::{Card, CudaVersions, GpuUnavailable};
pub(crate) use launch::{
    BLOCK_THREADS, BLOCK_WARPS, Gpu, Launch, MaskArgument, Operand, STRIP_ROWS,
};
#[cfg(feature = "nccl")]
pub use nccl::Communicator;
#[cfg(not(feature = "nccl"))]
pub use nccl_absent::Communicator;
#[cfg(feature = "cuda")]
pub(crate) use ptx::has_tensor_cores;
