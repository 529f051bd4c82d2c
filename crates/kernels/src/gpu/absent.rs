//! The backend of a build without CUDA, in which candle cannot make a GPU tensor.

use candle_core::{CudaStorage, Device, Error, Result, Tensor};

use super::launch::Argument;
use super::{
    Card, CompiledModule, CudaBuild, FoundLibrary, Gemm, Gpu, GpuUnavailable, Launch, Precision,
    Vendor,
};
use crate::view::{View, ViewMut};

/// What the CUDA build was made for, if this is one.
pub fn cuda_build() -> Option<CudaBuild> {
    None
}

/// The maker of the GPUs that this process uses, which is NVIDIA if there are none.
pub fn gpu_vendor() -> Vendor {
    Vendor::Nvidia
}

/// Compiles every kernel for an AMD `target` such as gfx906, which needs no card.
pub fn compile_for_amd(_target: &str) -> std::result::Result<Vec<CompiledModule>, GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

/// The vendor's libraries, each of which this loads if it can.
pub fn gpu_libraries() -> Vec<FoundLibrary> {
    Vec::new()
}

/// The newest CUDA that NVIDIA's driver supports, or the version of AMD's HIP.
pub fn driver_version() -> std::result::Result<[u32; 2], GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

/// The visible GPUs, of which there is at least one.
pub fn cards() -> std::result::Result<Vec<Card>, GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

/// Opens the visible GPU with this `index`, having checked that it can compute in `precision`.
pub fn open_gpu(
    _index: usize,
    _precision: Precision,
) -> std::result::Result<Device, GpuUnavailable> {
    Err(GpuUnavailable::NotBuilt)
}

/// The bytes that a GPU can still give this process.
pub fn free_gpu_memory(_device: &Device) -> Option<usize> {
    None
}

/// Waits for a GPU, and hands the driver what this process has freed.
pub fn release_idle_gpu_memory(_device: &Device) -> Result<()> {
    Ok(())
}

/// If a GPU has been nearly full, takes the memory that its libraries may yet need.
pub fn hold_back_gpu_memory(_device: &Device) -> Result<Option<Tensor>> {
    Ok(None)
}

pub(crate) fn address_of(_: &CudaStorage) -> Result<u64> {
    Err(Error::NotCompiledWithCudaSupport)
}

/// These only fail. Some are `unsafe` to match the CUDA backend.
impl Gpu<'_> {
    pub(super) fn capability(self) -> Result<[u32; 2]> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    pub(super) unsafe fn launch(
        self,
        _: &'static str,
        _: Launch,
        _: &[Argument<'_>],
    ) -> Result<()> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    pub(crate) unsafe fn gemm(self, _: &Gemm) -> Result<()> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    pub(crate) unsafe fn gemm_with_bias(self, _: &Gemm, _: &View<'_>) -> Result<bool> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    pub(crate) unsafe fn memcpy(self, _: &View<'_>, _: &ViewMut<'_>) -> Result<()> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    pub(crate) unsafe fn upload(self, _: &[u32], _: &ViewMut<'_>) -> Result<()> {
        Err(Error::NotCompiledWithCudaSupport)
    }
}
