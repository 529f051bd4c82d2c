//! Which class of Transformers computes the same as a model.

use ferroseq_data::Sides;

use crate::config::TRANSFORMERS_TYPE;
use crate::families::transformer::config::Architecture;
use crate::formats::transformers::ModelType;
use crate::{Error, Result, Settings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Fsmt,
    Bart,
    MBart,
    M2m100,
    Pegasus,
    Marian,
}

impl Class {
    pub(super) fn model_type(self) -> &'static str {
        match self {
            Self::Fsmt => "fsmt",
            Self::Bart => "bart",
            Self::MBart => "mbart",
            Self::M2m100 => "m2m_100",
            Self::Pegasus => "pegasus",
            Self::Marian => "marian",
        }
    }

    pub(super) fn name(self) -> String {
        let model = match self {
            Self::Fsmt => "FSMT",
            Self::Bart => "Bart",
            Self::MBart => "MBart",
            Self::M2m100 => "M2M100",
            Self::Pegasus => "Pegasus",
            Self::Marian => return "MarianMTModel".to_owned(),
        };
        format!("{model}ForConditionalGeneration")
    }

    /// The class that the model of these `settings` came in as, if it did.
    pub(super) fn of_origin(settings: &Settings) -> Option<Self> {
        Some(match ModelType::of_name(settings.value(TRANSFORMERS_TYPE)?.as_str()?)? {
            ModelType::Marian => Self::Marian,
            ModelType::M2m100 => Self::M2m100,
            ModelType::MBart => Self::MBart,
            ModelType::Bart => Self::Bart,
        })
    }

    pub(super) fn choose(architecture: &Architecture, vocabularies: Sides<usize>) -> Result<Self> {
        let refuse = |reason: &str| {
            Err(Error::settings(
                format!("no class of Transformers holds a model {reason}"),
                "use --format safetensors or --format fairseq",
            ))
        };
        let Architecture { encoder, decoder, .. } = architecture;
        let pre_norm = encoder.normalize_before;
        if pre_norm != decoder.normalize_before {
            return refuse("with pre-norm on one side and post-norm on the other");
        }
        if encoder.shape.width != decoder.shape.width {
            return refuse(&format!(
                "whose encoder is {} wide and whose decoder {}",
                encoder.shape.width, decoder.shape.width
            ));
        }
        if pre_norm && !(encoder.final_norm && decoder.final_norm) {
            return refuse("with pre-norm but no closing norm");
        }
        let has_sinusoids = !encoder.learned_pos
            && !decoder.learned_pos
            && !architecture.no_token_positional_embeddings;
        Ok(match (pre_norm, architecture.layernorm_embedding) {
            (false, false) => Self::Fsmt,
            (false, true) => Self::Bart,
            (true, true) => Self::MBart,
            // It has no bias with which to rule out the ids that only the source has.
            (true, false) if has_sinusoids && vocabularies.source <= vocabularies.target => {
                Self::M2m100
            }
            (true, false) => Self::Pegasus,
        })
    }
}
