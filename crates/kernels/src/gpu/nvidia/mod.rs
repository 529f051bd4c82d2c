//! The backend of a CUDA build. It loads NVIDIA's libraries only when a GPU is asked for.

mod blas;
mod blas_lt;
mod context;
mod device;
mod driver;
mod libraries;
mod memory;
mod nccl;
pub(super) mod ptx;
mod staging;

pub use device::{cards, driver_version, open_gpu};
pub(crate) use driver::address_of;
pub use libraries::cuda_libraries;
pub use memory::{free_gpu_memory, hold_back_gpu_memory, release_idle_gpu_memory};
pub use nccl::Communicator;
pub use ptx::cuda_build;
