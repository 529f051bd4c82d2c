//! Where a model computes: the device, its precision, its memory, and a check of its kernels.

mod checks;
mod compute;
mod diagnosis;
mod memory;
mod timing;

pub use checks::{Deviation, KernelCheck};
pub use compute::{Compute, ComputeOptions, ComputeType};
pub use memory::format_bytes;
pub(crate) use memory::free_host_memory;
pub use timing::{Timing, Work};
