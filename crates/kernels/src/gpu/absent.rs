//! The backend of a build without CUDA, in which candle cannot make a GPU tensor.

use candle_core::{CudaStorage, DType, Device, Error, Result};

use super::launch::Argument;
use super::{Card, CudaVersions, Gpu, GpuUnavailable, Launch, Operand};
use crate::view::ViewMut;

/// The versions of the build and of the driver.
pub fn cuda_versions() -> std::result::Result<CudaVersions, GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

/// The visible GPUs, of which there is at least one.
pub fn cards() -> std::result::Result<Vec<Card>, GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

/// The bytes that a GPU has free.
pub fn free_gpu_memory(_device: &Device) -> Option<usize> {
    None
}

pub(crate) fn has_tensor_cores(_: DType) -> bool {
    false
}

/// Opens the visible GPU with this `index`, having checked that it can compute in `dtype`.
pub fn open_gpu(_index: usize, _dtype: DType) -> std::result::Result<Device, GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

pub(crate) fn address_of(_: &CudaStorage) -> Result<u64> {
    Err(Error::NotCompiledWithCudaSupport)
}

impl Gpu<'_> {
    /// # Safety
    /// It only fails. It is `unsafe` to match the CUDA backend.
    pub(super) unsafe fn launch(self, _: &str, _: Launch, _: &[Argument]) -> Result<()> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    /// # Safety
    /// As for `launch`.
    pub(crate) unsafe fn gemm(
        self,
        _: Operand<'_>,
        _: Operand<'_>,
        _: bool,
        _: &ViewMut<'_>,
    ) -> Result<()> {
        Err(Error::NotCompiledWithCudaSupport)
    }
}
