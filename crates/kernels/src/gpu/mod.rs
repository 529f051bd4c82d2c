//! Launching the CUDA kernels. Only the backend differs between builds with and without CUDA, so
//! the compiler checks every launch in both.

#[cfg_attr(feature = "cuda", path = "driver.rs")]
#[cfg_attr(not(feature = "cuda"), path = "absent.rs")]
mod backend;
#[cfg_attr(feature = "nccl", path = "nccl.rs")]
#[cfg_attr(not(feature = "nccl"), path = "nccl_absent.rs")]
mod communicator;
mod signatures;

use candle_core::{CudaDevice, DType, Device};

pub(crate) use backend::address_of;
pub use backend::{cards, cuda_versions, open_gpu};
pub use communicator::Communicator;
pub(crate) use signatures::MaskArgument;

/// Why no GPU can be used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuUnavailable {
    /// The program was built without the `cuda` feature.
    NotBuilt,
    /// The driver or the card cannot do what is asked.
    Unusable {
        /// What is wrong.
        cause: String,
        /// What would mend it.
        remedy: String,
    },
}

/// What a CUDA build was made for, and what the driver offers, each as a major and a minor number.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CudaVersions {
    /// The CUDA of the build.
    pub toolkit: [u32; 2],
    /// The newest CUDA that the driver supports.
    pub driver: [u32; 2],
    /// The compute capability that the kernels were compiled for.
    pub capability: [u32; 2],
}

/// A visible GPU.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Card {
    /// Its model.
    pub name: String,
    /// Its compute capability.
    pub capability: [u32; 2],
    /// Its memory, in bytes.
    pub memory: usize,
}

/// Whether the build has attention on tensor cores for `dtype`.
pub(crate) fn has_tensor_cores(dtype: DType) -> bool {
    dtype != DType::F32 && backend::built_capability() >= [8, 0]
}

/// The bytes that a GPU has free.
pub fn free_gpu_memory(device: &Device) -> Option<usize> {
    Gpu::of(device)?.free_memory()
}

/// The device on which a kernel's tensors lie.
#[derive(Clone, Copy)]
pub(crate) struct Gpu<'a>(#[cfg_attr(not(feature = "cuda"), expect(dead_code))] &'a CudaDevice);

impl<'a> Gpu<'a> {
    pub(crate) fn of(device: &'a Device) -> Option<Self> {
        match device {
            Device::Cuda(device) => Some(Self(device)),
            _ => None,
        }
    }
}

// These agree with cuda/common.cuh.
pub(crate) const BLOCK_THREADS: usize = 256;
pub(crate) const BLOCK_WARPS: usize = BLOCK_THREADS / 32;
/// The rows of a block in the kernels that sum down columns.
pub(crate) const STRIP_ROWS: usize = 32;
/// The columns of such a block.
pub(crate) const STRIP_COLUMNS: usize = 256;

/// The storage type that a kernel runs in, and the shape of its launch.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) struct Launch {
    pub(crate) dtype: DType,
    pub(crate) blocks: [usize; 3],
    pub(crate) threads: usize,
}

impl Launch {
    pub(crate) fn blocks(dtype: DType, blocks: usize) -> Self {
        Self { dtype, blocks: [blocks, 1, 1], threads: BLOCK_THREADS }
    }

    /// A thread for each group of eight elements in a row.
    pub(crate) fn groups(dtype: DType, rows: usize, width: usize) -> Self {
        Self::blocks(dtype, (rows * width.div_ceil(8)).div_ceil(BLOCK_THREADS))
    }

    /// A block for each strip of rows and columns.
    pub(crate) fn strips(dtype: DType, rows: usize, width: usize) -> Self {
        let blocks = [rows.div_ceil(STRIP_ROWS), width.div_ceil(STRIP_COLUMNS), 1];
        Self { dtype, blocks, threads: BLOCK_THREADS }
    }
}

/// The lhs or the rhs of a GEMM.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(crate) view: crate::access::View<'a>,
    pub(crate) transposed: bool,
}
