//! GEMMs through cuBLASLt, which adds a bias in its epilogue. Nothing depends on it being there.

use std::ffi::c_void;
use std::sync::Once;

use candle_core::DType;
use candle_core::cuda::cudarc::cublas::sys::cublasStatus_t as BlasStatus;
use candle_core::cuda::cudarc::cublaslt::result::{self, CublasError};
use candle_core::cuda::cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasStatus_t as Status,
};
use candle_core::cuda::cudarc::driver::CudaStream;

use super::nvidia::Library;
use super::vendor::gpu_vendor;
use crate::gpu::{Gemm, Vendor};
use crate::view::Region;

/// Set to anything but 0, this leaves biases to a kernel of our own.
const SWITCH: &str = "FERROSEQ_NO_CUBLASLT";

pub(super) struct BlasLt {
    handle: sys::cublasLtHandle_t,
    uses_tf32: bool,
}

// SAFETY: cuBLASLt's handles may be used from any thread.
unsafe impl Send for BlasLt {}

/// One of cuBLASLt's descriptors, with the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the descriptor was made by that function's twin, and is not used again.
        let _ = unsafe { self.1(self.0) };
    }
}

impl Owned<sys::cublasLtMatmulDesc_t> {
    /// # Safety
    /// `value` must have the attribute's type.
    unsafe fn set<V>(&self, attribute: Attribute, value: V) -> Result<(), CublasError> {
        let address: *const c_void = (&raw const value).cast();
        // SAFETY: the descriptor is alive, and the call copies the value.
        unsafe { result::set_matmul_desc_attribute(self.0, attribute, address, size_of::<V>()) }
    }
}

impl Owned<sys::cublasLtMatmulPreference_t> {
    /// # Safety
    /// `value` must have the attribute's type.
    unsafe fn set<V>(&self, attribute: Preference, value: V) -> Result<(), CublasError> {
        let address: *const c_void = (&raw const value).cast();
        // SAFETY: the descriptor is alive, and the call copies the value.
        unsafe { result::set_matmul_pref_attribute(self.0, attribute, address, size_of::<V>()) }
    }
}

/// cuBLASLt is column-major, and sees the matrix transposed.
fn layout(matrix: &Region) -> Result<Owned<sys::cublasLtMatrixLayout_t>, CublasError> {
    let data_type = match matrix.dtype {
        DType::F16 => sys::cudaDataType::CUDA_R_16F,
        DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
        _ => sys::cudaDataType::CUDA_R_32F,
    };
    let Region { rows, columns, stride, .. } = *matrix;
    let layout =
        result::create_matrix_layout(data_type, columns as u64, rows as u64, stride as i64);
    Ok(Owned(layout?, result::destroy_matrix_layout))
}

/// Unless it is told of less, the heuristic counts on 256 bytes.
fn alignment(address: u64) -> u32 {
    1 << address.trailing_zeros().min(8)
}

fn warn_once(status: Status) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        log::warn!(
            "cuBLASLt failed with {status:?}, so a slower kernel adds biases; please report it"
        )
    });
}

impl BlasLt {
    pub(super) fn open(uses_tf32: bool) -> Option<Self> {
        let is_off =
            std::env::var_os(SWITCH).is_some_and(|value| !value.is_empty() && value != "0");
        if is_off || gpu_vendor() == Vendor::Amd {
            return None;
        }
        Library::BlasLt.load().ok()?;
        Some(Self {
            handle: result::create_handle().inspect_err(|error| warn_once(error.0)).ok()?,
            uses_tf32,
        })
    }

    /// Returns false, having done nothing, if cuBLASLt has no kernel for it.
    ///
    /// # Safety
    /// As for `Gpu::gemm_with_bias`. The `workspace` must be an address and its length.
    pub(super) unsafe fn gemm_with_bias(
        &self,
        gemm: &Gemm,
        bias: u64,
        workspace: (u64, usize),
        stream: &CudaStream,
    ) -> Result<bool, BlasStatus> {
        // Some versions have left the bias out of a product with a side of 1, and others want it
        // aligned to 16 bytes.
        if gemm.output.rows.min(gemm.output.columns).min(gemm.k()) == 1 || alignment(bias) < 16 {
            return Ok(false);
        }
        // SAFETY: the caller keeps the same contract.
        let Err(CublasError(status)) = (unsafe { self.matmul(gemm, bias, workspace, stream) })
        else {
            return Ok(true);
        };
        match status {
            Status::CUBLAS_STATUS_ALLOC_FAILED => Err(BlasStatus::CUBLAS_STATUS_ALLOC_FAILED),
            Status::CUBLAS_STATUS_EXECUTION_FAILED => {
                Err(BlasStatus::CUBLAS_STATUS_EXECUTION_FAILED)
            }
            Status::CUBLAS_STATUS_NOT_SUPPORTED => Ok(false),
            other => {
                warn_once(other);
                Ok(false)
            }
        }
    }

    /// # Safety
    /// As for `gemm_with_bias`.
    unsafe fn matmul(
        &self,
        gemm: &Gemm,
        bias: u64,
        (workspace, workspace_bytes): (u64, usize),
        stream: &CudaStream,
    ) -> Result<(), CublasError> {
        let Gemm { lhs, rhs, output, .. } = gemm;
        let compute = if self.uses_tf32 && lhs.region.dtype == DType::F32 {
            sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32
        } else {
            sys::cublasComputeType_t::CUBLAS_COMPUTE_32F
        };
        let description = result::create_matmul_desc(compute, sys::cudaDataType::CUDA_R_32F)?;
        let description = Owned(description, result::destroy_matmul_desc);
        let preference = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
        // As in cuBLAS, the operands are swapped.
        let a = layout(&rhs.region)?;
        let b = layout(&lhs.region)?;
        let c = layout(output)?;
        let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS;
        let sums_in_f32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        let alignments = [
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, rhs.region.address),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, lhs.region.address),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output.address),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output.address),
        ];
        let alpha = 1f32;
        let beta = 0f32;
        // SAFETY: each value has the type that cublasLt.h gives its attribute; a transposition is a
        // 32-bit `cublasOperation_t`, of which T is 1. The caller vouches for the memory.
        unsafe {
            description.set(Attribute::CUBLASLT_MATMUL_DESC_TRANSA, i32::from(rhs.transposed))?;
            description.set(Attribute::CUBLASLT_MATMUL_DESC_TRANSB, i32::from(lhs.transposed))?;
            description.set(Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
            description.set(Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            preference.set(
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                workspace_bytes as u64,
            )?;
            preference
                .set(Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, sums_in_f32 as u32)?;
            for (attribute, address) in alignments {
                preference.set(attribute, alignment(address))?;
            }
            let chosen = result::get_matmul_algo_heuristic(
                self.handle,
                description.0,
                a.0,
                b.0,
                c.0,
                c.0,
                preference.0,
            )?;
            result::matmul(
                self.handle,
                description.0,
                (&raw const alpha).cast(),
                (&raw const beta).cast(),
                rhs.region.address as _,
                a.0,
                lhs.region.address as _,
                b.0,
                output.address as _,
                c.0,
                output.address as _,
                c.0,
                &raw const chosen.algo,
                workspace as _,
                workspace_bytes,
                stream.cu_stream().cast(),
            )
        }
    }
}
