//! MusicBERT's shape, with every default filled in and checked.

use ferroseq_data::music::{FIELDS, HiddenFields};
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
    pub(super) activation_fn: ActivationFn,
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

pub(super) fn read_hidden_fields(reader: &mut Resolver) -> Result<HiddenFields> {
    let Some(names) = reader.optional::<String>("hide_fields")? else {
        return Ok(HiddenFields::default());
    };
    let hidden = HiddenFields::parse(&names)
        .map_err(|cause| Resolver::invalid("hide_fields", &names, &cause))?;
    // In one spelling, so that another is no change to a run that is resumed.
    reader.record("hide_fields", hidden.to_string());
    Ok(hidden)
}

/// What a classification head labels, and from what.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HeadType {
    /// A line, by its first token and through a hidden layer, as in the original.
    FirstToken,
    /// A line, by one linear layer on the mean of its notes' states.
    Mean,
    /// Each note, by one linear layer on its state.
    Notes,
}

impl HeadType {
    /// The setting that holds it. The original's head has none.
    pub const KEY: &str = "classification_head_type";

    pub(crate) fn default_name(self) -> &'static str {
        match self {
            Self::FirstToken => "sentence_classification_head",
            Self::Mean => "linear_probe",
            Self::Notes => "note_head",
        }
    }
}

/// A regression head works on targets of mean 0 and deviation 1, and is scaled back by these.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, serde::Deserialize)]
pub struct TargetScale {
    /// That of the training targets.
    pub mean: f32,
    /// Their standard deviation.
    pub deviation: f32,
}

impl TargetScale {
    /// The setting that holds one for each target.
    pub const KEY: &str = "target_scales";
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct HeadConfig {
    #[serde(rename = "classification_head_name")]
    pub(super) name: String,
    #[serde(rename = "num_classes")]
    pub(super) classes: usize,
    #[serde(rename = "classification_head_type")]
    pub(super) head_type: HeadType,
    /// In regression, one for each target.
    #[serde(rename = "target_scales")]
    pub(super) scales: Option<Vec<TargetScale>>,
}

impl HeadConfig {
    fn read(reader: &mut Resolver, settings: &Settings, classes: usize) -> Result<Self> {
        let types = [("mean", HeadType::Mean), ("notes", HeadType::Notes)];
        let head_type =
            reader.optional_choice(HeadType::KEY, &types)?.unwrap_or(HeadType::FirstToken);
        let name = reader.value("classification_head_name", head_type.default_name().to_owned())?;
        let classes = reader.size("num_classes", classes, 1..=1 << 20)?;
        let mut scales = None;
        if head_type != HeadType::Notes && settings.flag("regression_target")? {
            reader.record("regression_target", true);
            let stored = settings.get::<Vec<TargetScale>>(TargetScale::KEY)?;
            if let Some(stored) = &stored {
                if stored.len() != classes || stored.iter().any(|scale| scale.deviation <= 0.0) {
                    let help = "each of the model's targets has one, with a deviation above 0";
                    return Err(Resolver::invalid(
                        TargetScale::KEY,
                        serde_json::json!(stored),
                        help,
                    ));
                }
                reader.record(TargetScale::KEY, serde_json::json!(stored));
            }
            scales =
                stored.or_else(|| Some(vec![TargetScale { mean: 0.0, deviation: 1.0 }; classes]));
        }
        Ok(Self { name, classes, head_type, scales })
    }
}

/// Everything about a MusicBERT but its weights.
#[derive(Debug, Clone)]
pub struct MusicBertConfig {
    pub(super) architecture: Architecture,
    pub(super) style: LayerStyle,
    pub(super) pooler_dropout: f64,
    pub(super) head: Option<HeadConfig>,
    pub(super) has_structured_init: bool,
    hidden: HiddenFields,
    resolved: Settings,
}

impl MusicBertConfig {
    /// Reads the original's settings. One that is absent takes its architecture's default.
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let mut reader = Resolver::new(settings);
        let architecture = Architecture::read(&mut reader, settings)?;
        reader.refuse(&["encoder_layers_to_keep", "spectral_norm_classification_head"])?;
        reader.choice("pooler_activation_fn", "tanh", &[("tanh", ())])?;
        let classes = settings.get::<usize>("num_classes").ok().flatten();
        let head =
            classes.map(|classes| HeadConfig::read(&mut reader, settings, classes)).transpose()?;
        Ok(Self {
            style: LayerStyle::read(&mut reader, architecture.activation_fn, 0.1)?,
            architecture,
            pooler_dropout: reader.rate("pooler_dropout", 0.0)?,
            head,
            has_structured_init: reader.optional("structured_init")? == Some(true),
            hidden: read_hidden_fields(&mut reader)?,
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

    /// The fields that the model is never shown.
    #[doc(hidden)]
    pub fn hidden_fields(&self) -> HiddenFields {
        self.hidden
    }

    /// The number of layers.
    #[doc(hidden)]
    pub fn layers(&self) -> usize {
        self.architecture.shape.layers
    }

    /// The number of classes, if the model has a classification head.
    #[doc(hidden)]
    pub fn classes(&self) -> Option<usize> {
        self.head.as_ref().map(|head| head.classes)
    }

    /// The type of that head.
    #[doc(hidden)]
    pub fn head_type(&self) -> Option<HeadType> {
        self.head.as_ref().map(|head| head.head_type)
    }

    /// If the head predicts numbers, the scale of each.
    #[doc(hidden)]
    pub fn target_scales(&self) -> Option<&[TargetScale]> {
        self.head.as_ref()?.scales.as_deref()
    }
}
