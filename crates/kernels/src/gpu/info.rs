//! What can be reported about the build, the driver and the cards.

use std::path::PathBuf;

use candle_core::DType;

/// Why no GPU can be used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuUnavailable {
    /// The program was built without the `cuda` feature.
    NotBuilt,
    /// The machine has neither NVIDIA's driver nor, as far as can be seen, a card.
    NoDriver,
    /// The driver, a library or the card cannot do what is asked.
    Unusable {
        /// What is wrong.
        cause: String,
        /// What would fix it.
        remedy: String,
    },
}

impl GpuUnavailable {
    #[cfg(feature = "cuda")]
    pub(super) fn unusable(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Unusable { cause: cause.into(), remedy: remedy.into() }
    }
}

/// What a GPU is to compute in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// f32, f16 or bf16.
    Of(DType),
    /// f32, whose GEMMs round their inputs to TF32 for the tensor cores.
    Tf32,
}

/// What a CUDA build was made for, each as a major and a minor number.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CudaBuild {
    /// The CUDA of the build.
    pub toolkit: [u32; 2],
    /// The compute capability of the oldest card that it runs on.
    pub capability: [u32; 2],
}

/// One of NVIDIA's libraries.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FoundLibrary {
    /// What it is called.
    pub name: &'static str,
    /// What cannot be had without it.
    pub needed_for: &'static str,
    /// Where it was loaded from, or why it was not.
    pub path: Result<PathBuf, GpuUnavailable>,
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
