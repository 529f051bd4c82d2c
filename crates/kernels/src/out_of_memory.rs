//! Telling a failed GPU allocation from other errors.

use candle_core::Error;

/// What the driver's and cuBLAS's errors print, for a caller that has turned one into text.
const NAMES: [&str; 2] = ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"];

/// Whether `error` says that a GPU ran out of memory, so that a smaller batch might succeed.
///
/// It looks through any context, path or backtrace around the error. It accepts the codes of the
/// driver, cuBLAS and cuRAND, and a message that contains `CUDA_ERROR_OUT_OF_MEMORY` or
/// `CUBLAS_STATUS_ALLOC_FAILED`.
pub fn is_out_of_memory(error: &Error) -> bool {
    match error {
        Error::WithBacktrace { inner, .. }
        | Error::Context { inner, .. }
        | Error::WithPath { inner, .. } => is_out_of_memory(inner),
        Error::WrappedContext { wrapped, .. } | Error::Cuda(wrapped) => {
            match wrapped.downcast_ref::<Error>() {
                Some(inner) => is_out_of_memory(inner),
                None => has_allocation_code(wrapped.as_ref()),
            }
        }
        Error::Msg(message) => NAMES.iter().any(|name| message.contains(name)),
        _ => false,
    }
}

#[cfg(feature = "cuda")]
fn has_allocation_code(error: &(dyn std::error::Error + 'static)) -> bool {
    use candle_core::cuda::CudaError;
    use candle_core::cuda::cudarc::cublas::{result::CublasError, sys::cublasStatus_t};
    use candle_core::cuda::cudarc::curand::{result::CurandError, sys::curandStatus_t};
    use candle_core::cuda::cudarc::driver::{DriverError, sys::CUresult};

    const DRIVER: DriverError = DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    const CUBLAS: CublasError = CublasError(cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED);
    const CURAND: CurandError = CurandError(curandStatus_t::CURAND_STATUS_ALLOCATION_FAILED);
    match error.downcast_ref::<CudaError>() {
        Some(CudaError::Cuda(code) | CudaError::Load { cuda: code, .. }) => *code == DRIVER,
        Some(CudaError::Cublas(code)) => *code == CUBLAS,
        Some(CudaError::Curand(code)) => *code == CURAND,
        Some(_) => false,
        // `.context(..)` on a call to cudarc wraps its error without a `CudaError`.
        None => {
            error.downcast_ref() == Some(&DRIVER)
                || error.downcast_ref() == Some(&CUBLAS)
                || error.downcast_ref() == Some(&CURAND)
        }
    }
}

#[cfg(not(feature = "cuda"))]
fn has_allocation_code(_: &(dyn std::error::Error + 'static)) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use std::backtrace::Backtrace;

    use candle_core::Context;

    use super::*;

    fn with_backtrace(error: Error) -> Error {
        Error::WithBacktrace { inner: Box::new(error), backtrace: Box::new(Backtrace::disabled()) }
    }

    fn with_wrapped_context(error: impl std::error::Error + Send + Sync + 'static) -> Error {
        Err::<(), _>(error).context("in the encoder").unwrap_err()
    }

    #[track_caller]
    fn assert_in_every_wrapper(expected: bool, make: impl Fn() -> Error) {
        let errors = [
            make(),
            with_backtrace(make()),
            make().context("in the encoder"),
            make().with_path("model.safetensors"),
            with_wrapped_context(make()),
            with_wrapped_context(with_backtrace(make()).with_path("model.pt").context("loading")),
        ];
        for error in errors {
            assert_eq!(is_out_of_memory(&error), expected, "{error}");
        }
    }

    #[test]
    fn a_message_counts_only_with_the_drivers_or_cublass_name() {
        assert_in_every_wrapper(true, || Error::msg("DriverError(CUDA_ERROR_OUT_OF_MEMORY, ..)"));
        assert_in_every_wrapper(true, || Error::msg("CublasError(CUBLAS_STATUS_ALLOC_FAILED)"));
        assert_in_every_wrapper(false, || Error::msg("CUDA_ERROR_ILLEGAL_ADDRESS"));
        assert_in_every_wrapper(false, || Error::msg("cannot read OUT_OF_MEMORY.txt"));
        assert_in_every_wrapper(false, || {
            std::io::Error::from(std::io::ErrorKind::OutOfMemory).into()
        });
    }

    #[test]
    fn a_name_in_a_path_or_a_context_does_not_count() {
        for name in NAMES {
            assert!(!is_out_of_memory(&Error::msg("no such file").with_path(name)));
            assert!(!is_out_of_memory(&Error::msg("no such file").context(name)));
            assert!(!is_out_of_memory(&Error::CannotFindTensor { path: name.into() }));
        }
    }

    #[cfg(feature = "cuda")]
    #[test]
    fn the_gpu_libraries_codes_are_matched_by_type() {
        use candle_core::cuda::CudaError;
        use candle_core::cuda::cudarc::cublas::{result::CublasError, sys::cublasStatus_t};
        use candle_core::cuda::cudarc::curand::{result::CurandError, sys::curandStatus_t};
        use candle_core::cuda::cudarc::driver::{DriverError, sys::CUresult};

        for (code, expected) in [
            (CUresult::CUDA_ERROR_OUT_OF_MEMORY, true),
            (CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, false),
        ] {
            let cuda = DriverError(code);
            assert_in_every_wrapper(expected, || CudaError::Cuda(cuda).into());
            assert_in_every_wrapper(expected, || {
                CudaError::Load { cuda, module_name: "f32".into() }.into()
            });
            assert_in_every_wrapper(expected, || with_wrapped_context(cuda));
        }
        for (code, expected) in [
            (cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED, true),
            (cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE, false),
        ] {
            assert_in_every_wrapper(expected, || CudaError::Cublas(CublasError(code)).into());
            assert_in_every_wrapper(expected, || with_wrapped_context(CublasError(code)));
        }
        for (code, expected) in [
            (curandStatus_t::CURAND_STATUS_ALLOCATION_FAILED, true),
            (curandStatus_t::CURAND_STATUS_LAUNCH_FAILURE, false),
        ] {
            assert_in_every_wrapper(expected, || CudaError::Curand(CurandError(code)).into());
            assert_in_every_wrapper(expected, || with_wrapped_context(CurandError(code)));
        }
        assert_in_every_wrapper(false, || CudaError::InternalError(NAMES[0]).into());
    }
}
