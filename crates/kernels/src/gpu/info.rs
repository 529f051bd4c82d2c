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
    /// It has AMD's graphics, as many a laptop does, but no ROCm to compute with, and none is asked for.
    NoRocm {
        /// What is missing.
        cause: String,
        /// What would bring it.
        remedy: String,
    },
    /// The driver, a library or the card cannot do what is asked.
    Unusable {
        /// What is wrong.
        cause: String,
        /// What would fix it.
        remedy: String,
    },
}

#[cfg(feature = "cuda")]
impl GpuUnavailable {
    pub(super) fn unusable(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Unusable { cause: cause.into(), remedy: remedy.into() }
    }

    pub(super) fn not_opened(vendor: Vendor, error: impl std::fmt::Display) -> Self {
        let monitor = match vendor {
            Vendor::Nvidia => "nvidia-smi",
            Vendor::Amd => "rocm-smi",
        };
        Self::unusable(
            format!("the GPU could not be opened: {error}"),
            format!("see whether `{monitor}` shows it free"),
        )
    }
}

/// A maker of GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// Through CUDA.
    Nvidia,
    /// Through ROCm.
    Amd,
}

impl Vendor {
    /// The environment variable that hides some of its cards.
    pub fn visible_devices(self) -> &'static str {
        match self {
            Self::Nvidia => "CUDA_VISIBLE_DEVICES",
            Self::Amd => "HIP_VISIBLE_DEVICES",
        }
    }

    /// Its library for several GPUs.
    pub fn collectives(self) -> &'static str {
        match self {
            Self::Nvidia => "NCCL",
            Self::Amd => "RCCL",
        }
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

/// One of a vendor's libraries.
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
    /// What its kernels are compiled for.
    pub architecture: Architecture,
    /// Its memory, in bytes.
    pub memory: usize,
}

/// A kind of GPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Architecture {
    /// A compute capability.
    Nvidia([u32; 2]),
    /// A target such as gfx906.
    Amd(String),
}

impl Architecture {
    /// Whether GEMMs can round to TF32.
    pub fn has_tf32(&self) -> bool {
        matches!(self, Self::Nvidia(capability) if *capability >= [8, 0])
    }

    /// Whether it has instructions for GEMMs in bf16.
    pub fn has_bf16(&self) -> bool {
        match self {
            Self::Nvidia(capability) => *capability >= [8, 0],
            // Vega and its APUs, and the first two generations of RDNA.
            Self::Amd(target) => {
                let without = ["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c", "gfx10"];
                !without.iter().any(|start| target.starts_with(start))
            }
        }
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nvidia([major, minor]) => write!(formatter, "compute capability {major}.{minor}"),
            Self::Amd(target) => formatter.write_str(target),
        }
    }
}

/// The kernels of one source file, compiled for an AMD card.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CompiledModule {
    /// A storage type for ferroseq's, and a kind of operation for candle's.
    pub name: &'static str,
    /// Whether it is candle's.
    pub is_candles: bool,
    /// What each of its kernels takes of the card.
    pub kernels: Vec<CompiledKernel>,
}

/// What a kernel takes of an AMD card, as the compiler says.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompiledKernel {
    /// Its name in the source.
    pub name: String,
    /// Each thread's registers.
    pub vector_registers: u32,
    /// Each wave's.
    pub scalar_registers: u32,
    /// The vector registers that go to memory.
    pub vector_spills: u32,
    /// The scalar ones that go to lanes of a vector register, which costs less.
    pub scalar_spills: u32,
    /// Each thread's private memory, for spills and arrays.
    pub scratch_bytes: u32,
    /// Each block's shared memory.
    pub shared_bytes: u32,
}
