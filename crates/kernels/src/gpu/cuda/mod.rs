//! The backend of a CUDA build. It calls CUDA's interface through a `table`, which is filled from
//! NVIDIA's libraries or from AMD's only when a GPU is asked for.

mod amd;
mod blas;
mod blas_lt;
mod context;
mod device;
mod driver;
mod hooks;
mod memory;
mod nccl;
mod nvidia;
mod presence;
pub(super) mod ptx;
mod staging;
mod table;
mod vendor;

pub use amd::compile_for_amd;
pub use device::{cards, driver_version, gpu_libraries, open_gpu};
pub(crate) use driver::address_of;
pub use memory::{free_gpu_memory, hold_back_gpu_memory, release_idle_gpu_memory};
pub use nccl::Communicator;
pub use ptx::cuda_build;
pub use vendor::gpu_vendor;
