//! The shape of a HuBERT or an AV-HuBERT, with every default filled in and checked.

use serde::Serialize;
use serde_json::Value;

use super::SpeechInput;
use super::conv_layers::{self, ConvLayer};
use crate::layers::{ActivationFn, LayerStyle, StackShape};
use crate::{Error, Resolver, Result, Settings};

const BASE: StackShape = StackShape { layers: 12, width: 768, ffn_width: 3072, heads: 12 };
const USUAL_CONV_LAYERS: &str = "[(512,10,5)] + [(512,3,2)] * 4 + [(512,2,2)] * 2";
/// The architectures that fine-tune for recognition.
pub const RECOGNIZERS: [&str; 4] =
    ["hubert_ctc", "hubert_seq2seq", "av_hubert_ctc", "av_hubert_seq2seq"];

/// Which of the two a model is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HubertKind {
    /// HuBERT (Hsu et al., 2021), on a waveform.
    Audio,
    /// AV-HuBERT (Shi et al., 2022), on filter banks and a video of the mouth.
    AudioVisual,
}

impl HubertKind {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Audio, Self::AudioVisual];

    /// That of its family, its architecture and its criterion.
    pub fn arch(self) -> &'static str {
        match self {
            Self::Audio => "hubert",
            Self::AudioVisual => "av_hubert",
        }
    }

    /// The task that pre-trains it.
    pub fn task(self) -> &'static str {
        match self {
            Self::Audio => "hubert_pretraining",
            Self::AudioVisual => "av_hubert_pretraining",
        }
    }
}

/// The error for `what` asks for fine-tuning.
pub fn refuse_recognition(what: impl std::fmt::Display) -> Error {
    Error::settings(
        format!("{what} is for fine-tuning HuBERT for speech recognition, which is not supported"),
        "ferroseq pre-trains; `export --format fairseq` or `--format hf` hands a pre-trained model to a program that fine-tunes",
    )
}

/// The names of the sets of labels. fairseq has them as a list, or as the text of one.
pub fn label_names(settings: &Settings) -> Result<Option<Vec<String>>> {
    let Some(value) = settings.value("labels") else { return Ok(None) };
    let Value::String(text) = value else { return settings.get("labels") };
    let listed = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
    let names = listed.split(',').map(|name| name.trim().trim_matches(['\'', '"']));
    let names: Vec<String> = names.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    if names.is_empty() || names.iter().any(|name| name.contains(['/', '\\'])) {
        let help = "name the endings of the files of labels, as in '[\"km\"]'; --label-dir names their folder";
        return Err(Resolver::invalid("labels", text, help));
    }
    Ok(Some(names))
}

/// HuBERT's front end.
#[derive(Debug, Clone)]
pub(super) struct WaveformConfig {
    pub(super) layers: Vec<ConvLayer>,
    /// Whether every layer is normalised over its channels, and not only the first over time.
    pub(super) has_layer_norms: bool,
    pub(super) has_bias: bool,
}

impl WaveformConfig {
    fn read(reader: &mut Resolver) -> Result<Self> {
        let text = reader.value("conv_feature_layers", USUAL_CONV_LAYERS.to_owned())?;
        let layers = conv_layers::parse(&text).ok_or_else(|| {
            let help = format!(
                "give up to 64 layers as (channels, kernel, stride), as in \"{USUAL_CONV_LAYERS}\""
            );
            Resolver::invalid("conv_feature_layers", &text, &help)
        })?;
        reader.record("conv_feature_layers", conv_layers::spell(&layers));
        Ok(Self {
            layers,
            has_layer_norms: reader.choice(
                "extractor_mode",
                "default",
                &[("default", false), ("layer_norm", true)],
            )?,
            has_bias: reader.value("conv_bias", false)?,
        })
    }
}

/// AV-HuBERT's.
#[derive(Debug, Clone, Copy)]
pub(super) struct FusionConfig {
    /// Whether the two modalities are summed, and not set side by side.
    pub(super) adds: bool,
    /// Whether masks hide the inputs, and not the fused features.
    pub(super) masks_input: bool,
}

impl FusionConfig {
    fn read(reader: &mut Resolver) -> Result<Self> {
        reader.refuse(&["sub_encoder_layers"])?;
        reader.choice("sim_type", "cosine", &[("cosine", ())])?;
        reader.choice("resnet_relu_type", "prelu", &[("prelu", ())])?;
        Ok(Self {
            adds: reader.choice("modality_fuse", "concat", &[("concat", false), ("add", true)])?,
            masks_input: reader.choice(
                "masking_type",
                "input",
                &[("input", true), ("feature", false)],
            )?,
        })
    }
}

#[derive(Debug, Clone)]
pub(super) enum FrontEndConfig {
    Waveform(WaveformConfig),
    AudioVisual(FusionConfig),
}

/// The encoder and the head. It is serialised under fairseq's names.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Architecture {
    #[serde(rename = "encoder")]
    pub(super) shape: StackShape,
    pub(super) activation_fn: ActivationFn,
    pub(super) layer_norm_first: bool,
    pub(super) conv_pos: usize,
    pub(super) conv_pos_groups: usize,
    pub(super) final_dim: usize,
    pub(super) untie_final_proj: bool,
}

impl Architecture {
    fn read(reader: &mut Resolver) -> Result<Self> {
        reader.refuse(&["target_glu"])?;
        reader.optional_choice("layer_type", &[("transformer", ())])?;
        reader.optional_choice("pos_enc_type", &[("abs", ())])?;
        let shape = StackShape::read(reader, "encoder", BASE)?;
        let conv_pos_groups = reader.size("conv_pos_groups", 16, 1..=1 << 20)?;
        if !shape.width.is_multiple_of(conv_pos_groups) {
            return Err(Error::settings(
                format!(
                    "the encoder's width of {} cannot be divided among {conv_pos_groups} groups",
                    shape.width
                ),
                "make --encoder-embed-dim a multiple of --conv-pos-groups",
            ));
        }
        let final_dim = reader.size("final_dim", 0, 0..=1 << 20)?;
        Ok(Self {
            shape,
            activation_fn: ActivationFn::read(reader, "gelu")?,
            layer_norm_first: reader.value("layer_norm_first", false)?,
            conv_pos: reader.size("conv_pos", 128, 1..=1 << 12)?,
            conv_pos_groups,
            final_dim: if final_dim == 0 { shape.width } else { final_dim },
            untie_final_proj: reader.value("untie_final_proj", false)?,
        })
    }
}

/// Everything about a model but its weights.
#[derive(Debug, Clone)]
pub struct HubertConfig {
    /// How its input is prepared.
    pub input: SpeechInput,
    pub(super) front_end: FrontEndConfig,
    pub(super) architecture: Architecture,
    pub(super) label_sets: usize,
    /// Those of all sets together.
    pub(super) classes: usize,
    pub(super) style: LayerStyle,
    pub(super) dropout_input: f64,
    pub(super) feature_grad_mult: f64,
    pub(super) logit_temp: f64,
    resolved: Settings,
}

impl HubertConfig {
    /// The setting that has the number of classes, which the dictionaries decide.
    pub const CLASSES: &str = "label_classes";

    /// Reads the originals' settings. One that is absent takes their default.
    pub fn from_settings(kind: HubertKind, settings: &Settings) -> Result<Self> {
        let mut reader = Resolver::new(settings);
        if let Some(name) =
            settings.get::<String>("arch")?.filter(|name| RECOGNIZERS.contains(&&**name))
        {
            return Err(refuse_recognition(format_args!("--arch {name}")));
        }
        reader.choice("arch", kind.arch(), &[(kind.arch(), ())])?;
        let architecture = Architecture::read(&mut reader)?;
        let front_end = match kind {
            HubertKind::Audio => FrontEndConfig::Waveform(WaveformConfig::read(&mut reader)?),
            HubertKind::AudioVisual => {
                FrontEndConfig::AudioVisual(FusionConfig::read(&mut reader)?)
            }
        };
        let feature_grad_mult = reader.value("feature_grad_mult", 1.0)?;
        if feature_grad_mult < 0.0 {
            return Err(Resolver::invalid(
                "feature_grad_mult",
                feature_grad_mult,
                "give 0 or more",
            ));
        }
        let logit_temp = reader.value("logit_temp", 0.1)?;
        if logit_temp <= 0.0 {
            return Err(Resolver::invalid("logit_temp", logit_temp, "give a number above 0"));
        }
        Ok(Self {
            input: SpeechInput::read(&mut reader, kind == HubertKind::AudioVisual)?,
            front_end,
            label_sets: label_names(settings)?.map_or(1, |names| names.len().max(1)),
            classes: reader.size(Self::CLASSES, 504, 1..=1 << 24)?,
            style: LayerStyle::read(&mut reader, architecture.activation_fn, 0.1)?,
            architecture,
            dropout_input: reader.rate("dropout_input", 0.0)?,
            feature_grad_mult,
            logit_temp,
            resolved: reader.finish(),
        })
    }

    /// The value in force of every setting.
    pub fn settings(&self) -> &Settings {
        &self.resolved
    }

    /// Those that decide what the weights mean.
    pub fn identity(&self) -> Settings {
        let of_front_end =
            ["conv_feature_layers", "extractor_mode", "conv_bias", "modality_fuse", "masking_type"];
        let mut identity = self.resolved.filtered(|key| of_front_end.contains(&key));
        identity.extend(Settings::flattened(&self.architecture));
        identity.extend(Settings::of(&self.input));
        identity
    }

    /// The encoder's layers.
    pub fn layers(&self) -> usize {
        self.architecture.shape.layers
    }

    /// The encoder's width.
    pub fn width(&self) -> usize {
        self.architecture.shape.width
    }

    /// Whether masks hide the sound and the video, and not the features that are made of them.
    pub fn masks_input(&self) -> bool {
        matches!(
            self.front_end,
            FrontEndConfig::AudioVisual(FusionConfig { masks_input: true, .. })
        )
    }

    fn conv_layers(&self) -> &[ConvLayer] {
        match &self.front_end {
            FrontEndConfig::Waveform(waveform) => &waveform.layers,
            FrontEndConfig::AudioVisual(_) => &[],
        }
    }

    /// The frames that the front end makes of so many `steps` of input.
    pub fn frames_of(&self, steps: usize) -> usize {
        self.conv_layers().iter().fold(steps, |steps, layer| {
            steps.checked_sub(layer.kernel).map_or(0, |room| room / layer.stride + 1)
        })
    }

    /// The steps from one frame to the next.
    pub fn frame_stride(&self) -> f64 {
        self.conv_layers().iter().map(|layer| layer.stride as f64).product()
    }
}
