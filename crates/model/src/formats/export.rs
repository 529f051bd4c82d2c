//! The formats and number types of exports.

use half::{bf16, f16};
use safetensors::Dtype;

use crate::{Error, Result};

/// What an export is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum ExportFormat {
    /// One file: fairseq's state dictionary, with the settings, dictionaries and tokenizers
    Safetensors,
    /// A folder that Hugging Face Transformers loads
    Hf,
    /// A .pt for fairseq, and for CTranslate2's converter
    Fairseq,
}

/// The number type of an export's tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum ExportType {
    /// 32-bit floats, as trained
    F32,
    /// 16-bit floats
    F16,
    /// 16-bit floats with f32's range
    Bf16,
    /// 8-bit matrices with a scale for each row, for a translation model as safetensors
    Int8,
}

impl ExportType {
    /// That of the tensors that are floats.
    pub(super) fn dtype(self) -> Dtype {
        match self {
            Self::F32 | Self::Int8 => Dtype::F32,
            Self::F16 => Dtype::F16,
            Self::Bf16 => Dtype::BF16,
        }
    }

    pub(super) fn encode(self, name: &str, values: &[f32]) -> Result<Vec<u8>> {
        let overflows = |value: &&f32| value.is_finite() && f16::from_f32(**value).is_infinite();
        if self == Self::F16
            && let Some(value) = values.iter().find(overflows)
        {
            return Err(Error::settings(
                format!("{name} holds {value}, and f16 ends at {}", f16::MAX),
                "use --dtype bf16 or f32",
            ));
        }
        let values = values.iter().copied();
        Ok(match self {
            Self::F32 | Self::Int8 => {
                values.map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened()
            }
            Self::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            Self::Bf16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        })
    }
}
