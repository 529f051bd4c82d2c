//! The backend of a CUDA build: the driver's launches, and cuBLAS.

use candle_core::cuda::cudarc::cublas::{result::gemm_ex, sys as blas};
use candle_core::cuda::cudarc::driver::{
    CudaSlice, DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg,
};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{CudaStorage, DType, Result, bail};

use super::launch::Argument;
use super::ptx::MODULES;
use super::{Gpu, Launch, MaskArgument, Operand};
use crate::view::ViewMut;

// SAFETY: it is `repr(C)`, holds only numbers, and is laid out as its twin in cuda/dropout.cuh.
unsafe impl DeviceRepr for MaskArgument {}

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
    /// # Safety
    /// `arguments` must be what the kernel `name` takes, and keep it within its buffers.
    pub(super) unsafe fn launch(
        self,
        name: &str,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()> {
        let Some(module) = MODULES.iter().find(|module| module.dtype == launch.dtype) else {
            bail!("{name} has no kernel for {:?}", launch.dtype)
        };
        let function = self.0.get_or_load_custom_func(name, module.name, module.ptx)?;
        let mut builder = function.builder();
        for argument in arguments {
            match argument {
                Argument::Wide(value) => builder.arg(value),
                Argument::Count(value) => builder.arg(value),
                Argument::Float(value) => builder.arg(value),
                Argument::Mask(value) => builder.arg(value),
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

    /// `output = lhs × rhs`, or with `add`, `output += lhs × rhs`. Sums are in f32.
    ///
    /// # Safety
    /// The views must be on this device, with shapes that agree and operands of one float type. The
    /// output must have that type or f32.
    pub(crate) unsafe fn gemm(
        self,
        lhs: Operand<'_>,
        rhs: Operand<'_>,
        add: bool,
        output: &ViewMut<'_>,
    ) -> Result<()> {
        let data_type = |dtype| match dtype {
            DType::F16 => blas::cudaDataType::CUDA_R_16F,
            DType::BF16 => blas::cudaDataType::CUDA_R_16BF,
            _ => blas::cudaDataType::CUDA_R_32F,
        };
        let operation = |operand: Operand<'_>| {
            if operand.transposed {
                blas::cublasOperation_t::CUBLAS_OP_T
            } else {
                blas::cublasOperation_t::CUBLAS_OP_N
            }
        };
        let k = if lhs.transposed { lhs.view.rows } else { lhs.view.columns };
        let alpha = 1f32;
        let beta = f32::from(add);
        // cuBLAS is column-major and sees each matrix transposed, so the operands are swapped.
        // SAFETY: the views are locked device memory with these shapes, which fit 32 bits.
        unsafe {
            gemm_ex(
                *self.0.cublas_handle().handle(),
                operation(rhs),
                operation(lhs),
                output.columns as i32,
                output.rows as i32,
                k as i32,
                (&raw const alpha).cast(),
                rhs.view.address as _,
                data_type(rhs.view.dtype),
                rhs.view.stride as i32,
                lhs.view.address as _,
                data_type(lhs.view.dtype),
                lhs.view.stride as i32,
                (&raw const beta).cast(),
                output.address as _,
                data_type(output.dtype),
                output.stride as i32,
                blas::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .w()
    }
}
