//! Choosing the device and the precision. A card that cannot be used is an error, never a
//! reason to use the CPU.

use candle_core::{DType, Device, DeviceLocation};
use ferroseq_data::ErrorKind;
use ferroseq_kernels::{GpuUnavailable, Precision, cards, open_gpu};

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
    /// Let f32 GEMMs round their inputs to TF32, for the tensor cores of Ampere and later GPUs
    #[arg(long)]
    pub tf32: bool,
    /// Which of the visible GPUs to use, from 0
    #[arg(long, aliases = ["local_rank", "local-rank"], value_name = "N", default_value_t = 0)]
    pub device_id: usize,
}

/// What a translation model's GEMMs compute in on the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum ComputeType {
    /// 32-bit floats
    #[value(alias = "f32")]
    Float32,
    /// 8-bit integers, on the CPU: faster and smaller, and nearly as good
    Int8,
}

/// A device, and the type of the activations and GEMMs on it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Compute {
    /// Where tensors live.
    pub device: Device,
    /// f32, or on a GPU also f16 or bf16.
    pub dtype: DType,
    uses_tf32: bool,
    /// Without it, a model computes in int8 if it is stored so.
    pub(crate) asked_type: Option<ComputeType>,
}

impl Compute {
    /// f32 on the CPU.
    pub const CPU: Self =
        Self { device: Device::Cpu, dtype: DType::F32, uses_tf32: false, asked_type: None };

    /// [`ComputeOptions::open`] also checks that the device can compute in the type.
    pub fn new(device: Device, dtype: DType) -> Self {
        Self { device, dtype, uses_tf32: false, asked_type: None }
    }

    /// Whether this is f32 on a card whose tensor cores take TF32 and bf16.
    #[doc(hidden)]
    pub fn could_use_tf32(&self) -> bool {
        let DeviceLocation::Cuda { gpu_id } = self.device.location() else { return false };
        if self.dtype != DType::F32 {
            return false;
        }
        let card = cards().ok().and_then(|cards| cards.into_iter().nth(gpu_id));
        card.is_some_and(|card| card.architecture.has_tf32())
    }
}

impl ComputeOptions {
    /// Opens the device. A CUDA build uses the GPU unless told otherwise, or the machine has none.
    pub fn open(&self) -> Result<Compute> {
        self.open_at(None)
    }

    /// The same for translating in a `compute_type`. int8 takes the CPU.
    pub fn open_in(&self, compute_type: Option<ComputeType>) -> Result<Compute> {
        if compute_type.is_some() && (self.fp16 || self.bf16) {
            return Err(Error::settings(
                "--compute-type is given beside --fp16 or --bf16",
                "choose one; int8 is for the CPU, and those two for a GPU",
            ));
        }
        let cpu = self.cpu || compute_type == Some(ComputeType::Int8);
        Ok(Compute { asked_type: compute_type, ..Self { cpu, ..self.clone() }.open()? })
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
        let compute = if self.cpu {
            if let Some(flag) = flag {
                log::warn!("{flag} has no effect with --cpu: the CPU computes in f32");
            }
            Compute::CPU
        } else {
            let uses_tf32 = self.tf32 && dtype == DType::F32;
            let precision = if uses_tf32 { Precision::Tf32 } else { Precision::Of(dtype) };
            match open_gpu(index.unwrap_or(self.device_id), precision) {
                Ok(device) => Compute { device, dtype, uses_tf32, asked_type: None },
                Err(unavailable) => without_a_gpu(unavailable, flag)?,
            }
        };
        if self.tf32 && !compute.could_use_tf32() {
            log::warn!("--tf32 has no effect: it is for f32 on an Ampere GPU (8.0) or later");
        }
        Ok(compute)
    }
}

/// The CPU, if the machine or the build has no GPU at all and no `flag` asks for one.
fn without_a_gpu(unavailable: GpuUnavailable, flag: Option<&str>) -> Result<Compute> {
    let refusal = |cause: String, remedy: &str| {
        let help = format!("{remedy}, or add --cpu to compute in f32 on the CPU");
        Err(Error::new(ErrorKind::Device, cause, help))
    };
    let (lack, remedy) = match &unavailable {
        GpuUnavailable::Unusable { cause, remedy } => return refusal(cause.clone(), remedy),
        GpuUnavailable::NoRocm { cause, remedy } if flag.is_some() => {
            return refusal(cause.clone(), remedy);
        }
        GpuUnavailable::NoRocm { cause, remedy } => {
            log::warn!("{cause}, so the CPU computes; for the AMD GPU, {remedy}");
            return Ok(Compute::CPU);
        }
        GpuUnavailable::NoDriver => {
            ("this machine has no NVIDIA driver", "run it on a machine with a GPU and its driver")
        }
        _ => ("this build of ferroseq has no CUDA", "build it with `--features cuda`"),
    };
    if let Some(flag) = flag {
        return refusal(format!("{flag} needs a GPU, and {lack}"), remedy);
    }
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) if !["", "-1"].contains(&&*visible) => {
            log::warn!(
                "CUDA_VISIBLE_DEVICES is {visible}, but {lack}, so it computes on the CPU; {remedy}"
            );
        }
        _ if unavailable == GpuUnavailable::NoDriver => log::info!("{lack}, so the CPU computes"),
        _ => {}
    }
    Ok(Compute::CPU)
}

impl std::fmt::Display for Compute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.device {
            Device::Cpu => {
                let name = if self.asked_type == Some(ComputeType::Int8) { "int8" } else { "f32" };
                write!(
                    formatter,
                    "the CPU in {name}, with {} threads",
                    rayon::current_num_threads()
                )
            }
            _ if self.uses_tf32 && self.could_use_tf32() => {
                write!(formatter, "the GPU in f32, with TF32")
            }
            _ => write!(formatter, "the GPU in {}", self.dtype.as_str()),
        }
    }
}
