//! GEMMs through cuBLAS.

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::cublas::result::{self, CublasError};
use candle_core::cuda::cudarc::cublas::sys::{self, cublasStatus_t};
use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr};
use candle_core::{CudaDevice, DType, Result};

use super::blas_lt::BlasLt;
use super::memory::LAZY_LOADING_MARGIN;
use crate::gpu::{Gemm, Operand};

pub(super) struct Blas {
    /// This also keeps candle's handles from being dropped, which panics once the GPU has failed.
    device: CudaDevice,
    workspace: CudaSlice<u8>,
    lt: Option<BlasLt>,
}

fn data_type(dtype: DType) -> sys::cudaDataType {
    match dtype {
        DType::F16 => sys::cudaDataType::CUDA_R_16F,
        DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
        _ => sys::cudaDataType::CUDA_R_32F,
    }
}

fn operation(operand: &Operand) -> sys::cublasOperation_t {
    if operand.transposed {
        sys::cublasOperation_t::CUBLAS_OP_T
    } else {
        sys::cublasOperation_t::CUBLAS_OP_N
    }
}

impl Blas {
    pub(super) fn new(device: &CudaDevice, capability: [u32; 2], uses_tf32: bool) -> Result<Self> {
        let stream = device.cuda_stream();
        // The sizes that cuBLAS's manual advises, but never much of the card.
        let advised = if capability >= [9, 0] { 32 << 20 } else { 4 << 20 };
        let bytes = advised.min(stream.context().total_mem().w()? / 256);
        // SAFETY: only cuBLAS uses the workspace, and reads nothing there that it has not written.
        let workspace = unsafe { device.alloc::<u8>(bytes)? };
        // Without the second, a split K may be summed in the type of a half output.
        let mode = if uses_tf32 {
            sys::cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH
        } else {
            sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
        };
        let blas = Self { device: device.clone(), workspace, lt: BlasLt::open(uses_tf32) };
        let handle = *device.cublas_handle().handle();
        // SAFETY: the handle is alive, and the workspace is never freed, since no context is.
        unsafe {
            sys::cublasSetMathMode(handle, mode).result().w()?;
            sys::cublasSetWorkspace_v2(handle, blas.workspace_address() as _, bytes)
                .result()
                .w()?;
        }
        Ok(blas)
    }

    fn workspace_address(&self) -> u64 {
        self.workspace.device_ptr(self.workspace.stream()).0
    }

    /// cuBLAS says only that a launch has failed when there was no memory to load its kernel.
    fn explain(&self, status: cublasStatus_t) -> Result<()> {
        let stream = self.device.cuda_stream();
        let is_full = status == cublasStatus_t::CUBLAS_STATUS_EXECUTION_FAILED
            && stream.synchronize().is_ok()
            && stream.context().mem_get_info().is_ok_and(|(free, _)| free < LAZY_LOADING_MARGIN);
        let status = if is_full { cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED } else { status };
        Err(CublasError(status)).w()
    }

    /// # Safety
    /// As for `Gpu::gemm`.
    pub(super) unsafe fn gemm(&self, gemm: &Gemm) -> Result<()> {
        let Gemm { lhs, rhs, output, add, batches } = gemm;
        let alpha = 1f32;
        let beta = f32::from(*add);
        let handle = *self.device.cublas_handle().handle();
        let compute = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let algorithm = sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;
        // cuBLAS is column-major and sees each matrix transposed, so the operands are swapped.
        // SAFETY: the regions are device memory with these shapes, which fit 32 bits.
        let done = unsafe {
            match batches {
                None => result::gemm_ex(
                    handle,
                    operation(rhs),
                    operation(lhs),
                    output.columns as i32,
                    output.rows as i32,
                    gemm.k() as i32,
                    (&raw const alpha).cast(),
                    rhs.region.address as _,
                    data_type(rhs.region.dtype),
                    rhs.region.stride as i32,
                    lhs.region.address as _,
                    data_type(lhs.region.dtype),
                    lhs.region.stride as i32,
                    (&raw const beta).cast(),
                    output.address as _,
                    data_type(output.dtype),
                    output.stride as i32,
                    compute,
                    algorithm,
                ),
                Some(batches) => result::gemm_strided_batched_ex(
                    handle,
                    operation(rhs),
                    operation(lhs),
                    output.columns as i32,
                    output.rows as i32,
                    gemm.k() as i32,
                    (&raw const alpha).cast(),
                    rhs.region.address as _,
                    data_type(rhs.region.dtype),
                    rhs.region.stride as i32,
                    batches.rhs_step as i64,
                    lhs.region.address as _,
                    data_type(lhs.region.dtype),
                    lhs.region.stride as i32,
                    batches.lhs_step as i64,
                    (&raw const beta).cast(),
                    output.address as _,
                    data_type(output.dtype),
                    output.stride as i32,
                    batches.output_step as i64,
                    batches.count as i32,
                    compute,
                    algorithm,
                ),
            }
        };
        done.or_else(|error| self.explain(error.0))
    }

    /// # Safety
    /// As for `Gpu::gemm_with_bias`.
    pub(super) unsafe fn gemm_with_bias(&self, gemm: &Gemm, bias: u64) -> Result<bool> {
        let Some(lt) = &self.lt else { return Ok(false) };
        let workspace = (self.workspace_address(), self.workspace.len());
        // SAFETY: the caller vouches for the GEMM and the bias, and the workspace is this long.
        let done = unsafe { lt.gemm_with_bias(gemm, bias, workspace, &self.device.cuda_stream()) };
        done.or_else(|status| self.explain(status).map(|()| false))
    }
}
