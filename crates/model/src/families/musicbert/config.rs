//! MusicBERT's shape, with every default filled in and checked.

use ferroseq_data::music::FIELDS;

use serde::Serialize;

use crate::layers::{ActivationFn, LayerStyle, MAX_POSITIONS, StackShape};
use crate::{Resolver, Result, Settings};

const fn shape(layers: usize, width: usize) -> StackShape {
    StackShape { layers, width, ffn_width: 4 * width, heads: width / 64 }
}

const ARCHITECTURES: [(&str, StackShape); 7] = [
    ("musicbert_tiny", shape(2, 128)),
    ("musicbert_mini", shape(4, 256)),
    ("musicbert_small", shape(4, 512)),
    ("musicbert_medium", shape(8, 512)),
    ("musicbert_base", shape(12, 768)),
    ("musicbert", shape(12, 768)),
    ("musicbert_large", shape(24, 1024)),
];

/// What a run takes over from a trained model. The serialised fields decide what its weights mean.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Architecture {
    #[serde(rename = "encoder")]
    pub(super) shape: StackShape,
    activation_fn: ActivationFn,
    #[serde(skip)]
    pub(super) max_positions: usize,
    /// Whether a token is predicted among its field's ids, rather than among all.
    #[serde(skip)]
    pub(super) field_softmax: bool,
}

impl Architecture {
    pub(super) fn read(reader: &mut Resolver, settings: &Settings) -> Result<Self> {
        let defaults = reader.choice("arch", "musicbert_small", &ARCHITECTURES)?;
        let tokens_per_sample = settings.get("tokens_per_sample")?.unwrap_or(8192);
        Ok(Self {
            shape: StackShape::read(reader, "encoder", defaults)?,
            activation_fn: ActivationFn::read(reader, "gelu")?,
            max_positions: reader.size(
                "max_positions",
                tokens_per_sample,
                3 * FIELDS..=MAX_POSITIONS,
            )?,
            field_softmax: reader.value("field_softmax", false)?,
        })
    }
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct HeadConfig {
    #[serde(rename = "classification_head_name")]
    pub(super) name: String,
    #[serde(rename = "num_classes")]
    pub(super) classes: usize,
}

/// Everything about a MusicBERT but its weights.
#[derive(Debug, Clone)]
pub struct MusicBertConfig {
    pub(super) architecture: Architecture,
    pub(super) style: LayerStyle,
    pub(super) pooler_dropout: f64,
    pub(super) head: Option<HeadConfig>,
    resolved: Settings,
}

impl MusicBertConfig {
    /// Reads the original's settings. One that is absent takes its architecture's default.
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let mut reader = Resolver::new(settings);
        let architecture = Architecture::read(&mut reader, settings)?;
        reader.refuse(&[
            "encoder_layers_to_keep",
            "spectral_norm_classification_head",
            "regression_target",
        ])?;
        reader.choice("pooler_activation_fn", "tanh", &[("tanh", ())])?;
        let head = match settings.get::<usize>("num_classes").ok().flatten() {
            Some(classes) => Some(HeadConfig {
                name: reader
                    .value("classification_head_name", "sentence_classification_head".to_owned())?,
                classes: reader.size("num_classes", classes, 1..=1 << 20)?,
            }),
            None => None,
        };
        Ok(Self {
            style: LayerStyle::read(&mut reader, architecture.activation_fn, 0.1)?,
            architecture,
            pooler_dropout: reader.rate("pooler_dropout", 0.0)?,
            head,
            resolved: reader.finish(),
        })
    }

    /// The value in force of every setting.
    pub fn settings(&self) -> &Settings {
        &self.resolved
    }

    /// The most tokens that the model takes.
    pub fn max_tokens(&self) -> usize {
        self.architecture.max_positions
    }

    /// Whether a token is predicted among its field's ids, rather than among all.
    pub fn has_field_softmax(&self) -> bool {
        self.architecture.field_softmax
    }

    /// The number of classes, if the model has a classification head.
    pub(crate) fn classes(&self) -> Option<usize> {
        self.head.as_ref().map(|head| head.classes)
    }
}
