//! Why a GPU cannot be used, as an error.

use ferroseq_kernels::GpuUnavailable;
use ferroseq_model::{Error, ErrorKind};

pub(super) fn cause_and_remedy(unavailable: GpuUnavailable) -> (String, String) {
    match unavailable {
        GpuUnavailable::Unusable { cause, remedy } | GpuUnavailable::NoRocm { cause, remedy } => {
            (cause, remedy)
        }
        GpuUnavailable::NotBuilt => (
            "this build of ferroseq has no GPU kernels".to_owned(),
            "build it with `--features cuda`, for AMD's cards too".to_owned(),
        ),
        _ => ("there is no NVIDIA driver".to_owned(), "install one".to_owned()),
    }
}

pub(super) fn refusal(unavailable: GpuUnavailable) -> Error {
    let (cause, remedy) = cause_and_remedy(unavailable);
    Error::new(ErrorKind::Device, cause, format!("{remedy}, or compute on the CPU with --cpu"))
}
