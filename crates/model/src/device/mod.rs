//! Where a model computes: the device, its precision, its memory, and a check of its kernels.

mod compute;
mod diagnosis;
mod memory;

pub use compute::{Compute, ComputeOptions};
pub use diagnosis::Timing;
pub use memory::format_bytes;
pub(crate) use memory::free_host_memory;
