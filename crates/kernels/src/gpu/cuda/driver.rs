//! The work that goes to a GPU's stream: launches, GEMMs and copies.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use candle_core::cuda::cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg, result,
};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{CudaStorage, Result, bail};

use super::context::Context;
use super::ptx::MODULES;
use crate::gpu::launch::Argument;
use crate::gpu::{
    AttentionArgument, ChannelNormArgument, Gemm, Gpu, GradientsArgument, Launch, MaskArgument,
    SumList,
};
use crate::view::{View, ViewMut};
use crate::window::{Filter, Patches};

// SAFETY: it is `repr(C)`, holds only numbers, and is laid out as its twin in cuda/.
unsafe impl DeviceRepr for MaskArgument {}
// SAFETY: likewise.
unsafe impl DeviceRepr for AttentionArgument {}
// SAFETY: likewise.
unsafe impl DeviceRepr for GradientsArgument {}
// SAFETY: likewise.
unsafe impl DeviceRepr for SumList {}
// SAFETY: likewise.
unsafe impl DeviceRepr for Patches {}
// SAFETY: likewise.
unsafe impl DeviceRepr for Filter {}
// SAFETY: likewise.
unsafe impl DeviceRepr for ChannelNormArgument {}

pub(crate) fn address_of(storage: &CudaStorage) -> Result<u64> {
    // All work goes to the device's one stream, in order, so the address needs no event.
    fn start<T>(slice: &CudaSlice<T>) -> u64 {
        slice.device_ptr(slice.stream()).0
    }
    match &storage.slice {
        CudaStorageSlice::F32(slice) => Ok(start(slice)),
        CudaStorageSlice::F16(slice) => Ok(start(slice)),
        CudaStorageSlice::BF16(slice) => Ok(start(slice)),
        CudaStorageSlice::U32(slice) => Ok(start(slice)),
        _ => bail!("the GPU kernels take f32, f16 and bf16"),
    }
}

impl Gpu<'_> {
    /// The stream, whose context this makes the current one.
    fn bound_stream(self) -> Result<Arc<CudaStream>> {
        let stream = self.0.cuda_stream();
        stream.context().bind_to_thread().w()?;
        Ok(stream)
    }

    pub(in crate::gpu) fn capability(self) -> Result<[u32; 2]> {
        Ok(Context::of(self.0)?.capability)
    }

    fn function(self, name: &'static str, launch: Launch) -> Result<CudaFunction> {
        let Launch { dtype, head_dim, .. } = launch;
        let Some(module) =
            MODULES.iter().find(|module| module.dtype == dtype && module.head_dim == head_dim)
        else {
            bail!("{name} has no kernel for {dtype:?}")
        };
        match Context::of(self.0)?.functions.lock().entry([module.name, name]) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(place) => {
                self.bound_stream()?;
                let function = self.0.get_or_load_custom_func(name, module.name, module.ptx)?;
                Ok(place.insert(function.into_cuda_function()).clone())
            }
        }
    }

    /// # Safety
    /// `arguments` must be what the kernel `name` takes, and keep it within its buffers.
    pub(in crate::gpu) unsafe fn launch(
        self,
        name: &'static str,
        launch: Launch,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let function = self.function(name, launch)?;
        let stream = self.0.cuda_stream();
        let mut builder = stream.launch_builder(&function);
        for argument in arguments {
            match argument {
                Argument::Wide(value) => builder.arg(value),
                Argument::Count(value) => builder.arg(value),
                Argument::Float(value) => builder.arg(value),
                Argument::Mask(value) => builder.arg(value),
                Argument::Attention(value) => builder.arg(*value),
                Argument::Gradients(value) => builder.arg(*value),
                Argument::Sums(value) => builder.arg(*value),
                Argument::Patches(value) => builder.arg(*value),
                Argument::Filter(value) => builder.arg(*value),
                Argument::ChannelNorm(value) => builder.arg(*value),
            };
        }
        let [x, y, z] = launch.blocks.map(u32::try_from);
        let config = LaunchConfig {
            grid_dim: (x?, y?, z?),
            block_dim: (launch.threads as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the caller vouches for the arguments, which outlive the launch call.
        unsafe { builder.launch(config) }.w().map(drop)
    }

    /// Sums are in f32.
    ///
    /// # Safety
    /// The regions must be locked memory of this device, with shapes that agree and operands of one
    /// float type. The output must have that type or f32.
    pub(crate) unsafe fn gemm(self, gemm: &Gemm) -> Result<()> {
        self.bound_stream()?;
        // SAFETY: the caller keeps the same contract.
        unsafe { Context::of(self.0)?.blas.lock().gemm(gemm) }
    }

    /// `output = lhs × rhs + bias`, if a library can do that in one call. Returns whether it has.
    ///
    /// # Safety
    /// As for `gemm`, which must be a single one that does not add. The bias must be a row of the
    /// output's type and width.
    pub(crate) unsafe fn gemm_with_bias(self, gemm: &Gemm, bias: &View<'_>) -> Result<bool> {
        self.bound_stream()?;
        // SAFETY: the caller keeps the same contract.
        unsafe { Context::of(self.0)?.blas.lock().gemm_with_bias(gemm, bias.address) }
    }

    /// # Safety
    /// The views must be contiguous, and of one type and shape.
    pub(crate) unsafe fn memcpy(self, source: &View<'_>, target: &ViewMut<'_>) -> Result<()> {
        let bytes = source.rows * source.columns * source.dtype.size_in_bytes();
        let stream = self.bound_stream()?.cu_stream();
        // SAFETY: both are so many bytes of this device, and a written view overlaps no other.
        unsafe { result::memcpy_dtod_async(target.address, source.address, bytes, stream) }.w()
    }

    /// Does not wait for the device.
    ///
    /// # Safety
    /// The target must be as many contiguous `u32`s as there are `values`.
    pub(crate) unsafe fn upload(self, values: &[u32], target: &ViewMut<'_>) -> Result<()> {
        let stream = self.bound_stream()?;
        // SAFETY: the caller vouches for the target, and the context is current.
        unsafe { Context::of(self.0)?.staging.lock().upload(&stream, values, target.address) }
    }
}
