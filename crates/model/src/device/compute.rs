//! Choosing the device and the precision. Nothing falls back to the CPU silently.

use candle_core::{DType, Device};
use ferroseq_data::ErrorKind;
use ferroseq_kernels::{GpuUnavailable, open_gpu};

use crate::{Error, Result};

/// The flags that choose where to compute.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Device")]
#[non_exhaustive]
pub struct ComputeOptions {
    /// Use the CPU, even in a CUDA build
    #[arg(long)]
    pub cpu: bool,
    /// Compute in f16 on the GPU, with f32 master weights and dynamic loss scaling
    #[arg(long, aliases = ["memory-efficient-fp16", "amp"], conflicts_with = "bf16")]
    pub fp16: bool,
    /// Compute in bf16 on the GPU, with f32 master weights
    #[arg(long, alias = "memory-efficient-bf16")]
    pub bf16: bool,
    /// Which of the visible GPUs to use, from 0
    #[arg(long, aliases = ["local_rank", "local-rank"], value_name = "N", default_value_t = 0)]
    pub device_id: usize,
}

/// A device, and the type of the activations and GEMMs on it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Compute {
    /// Where tensors live.
    pub device: Device,
    /// f32, or on a GPU also f16 or bf16.
    pub dtype: DType,
}

impl Compute {
    /// f32 on the CPU.
    pub const CPU: Self = Self { device: Device::Cpu, dtype: DType::F32 };

    /// [`ComputeOptions::open`] also checks that the device can compute in the type.
    pub fn new(device: Device, dtype: DType) -> Self {
        Self { device, dtype }
    }
}

impl ComputeOptions {
    /// Opens the device. A CUDA build uses the GPU unless told otherwise.
    pub fn open(&self) -> Result<Compute> {
        self.open_at(None)
    }

    /// The same, with the GPU that a launcher has given this process in place of `--device-id`.
    #[doc(hidden)]
    pub fn open_at(&self, index: Option<usize>) -> Result<Compute> {
        let (dtype, flag) = match (self.fp16, self.bf16) {
            (true, true) => {
                return Err(Error::settings("--fp16 and --bf16 are both given", "choose one"));
            }
            (true, _) => (DType::F16, Some("--fp16")),
            (_, true) => (DType::BF16, Some("--bf16")),
            _ => (DType::F32, None),
        };
        if self.cpu {
            if let Some(flag) = flag {
                log::warn!("{flag} has no effect with --cpu: the CPU computes in f32");
            }
            return Ok(Compute::CPU);
        }
        let (cause, remedy) = match (open_gpu(index.unwrap_or(self.device_id), dtype), flag) {
            (Ok(device), _) => return Ok(Compute { device, dtype }),
            (Err(GpuUnavailable::Unusable { cause, remedy }), _) => (cause, remedy),
            (Err(_), None) => {
                if let Some(visible) = std::env::var("CUDA_VISIBLE_DEVICES")
                    .ok()
                    .filter(|visible| !["", "-1"].contains(&&**visible))
                {
                    log::warn!(
                        "CUDA_VISIBLE_DEVICES is {visible}, but this build has no CUDA and computes on the CPU; build it with `--features cuda`"
                    );
                }
                return Ok(Compute::CPU);
            }
            (Err(_), Some(flag)) => (
                format!("{flag} needs a GPU, and this build of ferroseq has no CUDA"),
                "build it with `--features cuda`".to_owned(),
            ),
        };
        Err(Error::new(
            ErrorKind::Device,
            cause,
            format!("{remedy}, or add --cpu to compute in f32 on the CPU"),
        ))
    }
}

impl std::fmt::Display for Compute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.device {
            Device::Cpu => {
                write!(formatter, "the CPU in f32, with {} threads", rayon::current_num_threads())
            }
            _ => write!(formatter, "the GPU in {}", self.dtype.as_str()),
        }
    }
}
