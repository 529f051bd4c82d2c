//! A model's `config.json`, as the settings of fairseq's transformer.

use std::path::Path;

use ferroseq_data::{InputError, Result, Sides, read_json};
use serde_json::{Value, json};

use crate::Settings;
use crate::config::TRANSFORMERS_TYPE;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";

/// A `model_type` of Transformers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ModelType {
    Marian,
    M2m100,
    MBart,
    Bart,
}

impl ModelType {
    const ALL: [Self; 4] = [Self::Marian, Self::M2m100, Self::MBart, Self::Bart];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Marian => "marian",
            Self::M2m100 => "m2m_100",
            Self::MBart => "mbart",
            Self::Bart => "bart",
        }
    }

    pub(crate) fn of_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|own| own.name() == name)
    }

    /// The classes whose weights are all that translating needs.
    fn classes(self) -> [&'static str; 2] {
        match self {
            Self::Marian => ["MarianMTModel", "MarianModel"],
            Self::M2m100 => ["M2M100ForConditionalGeneration", "M2M100Model"],
            Self::MBart => ["MBartForConditionalGeneration", "MBartModel"],
            Self::Bart => ["BartForConditionalGeneration", "BartModel"],
        }
    }

    /// The tokenizer class that Transformers takes if none is named.
    fn usual_tokenizer(self) -> &'static str {
        match self {
            Self::Marian => "MarianTokenizer",
            Self::M2m100 => "M2M100Tokenizer",
            Self::MBart => "MBartTokenizer",
            Self::Bart => "BartTokenizer",
        }
    }

    /// What its configuration class has for a key that the file leaves out.
    fn defaults(self) -> Value {
        let is_m2m100 = self == Self::M2m100;
        json!({
            "d_model": 1024, "max_position_embeddings": 1024,
            "encoder_layers": 12, "encoder_ffn_dim": 4096, "encoder_attention_heads": 16,
            "decoder_layers": 12, "decoder_ffn_dim": 4096, "decoder_attention_heads": 16,
            "activation_function": if is_m2m100 { "relu" } else { "gelu" },
            "scale_embedding": is_m2m100,
            "dropout": 0.1, "activation_dropout": 0.0,
            "attention_dropout": if is_m2m100 { 0.1 } else { 0.0 },
            "tie_word_embeddings": true, "share_encoder_decoder_embeddings": true,
            "decoder_start_token_id": if self == Self::Marian { 58_100 } else { 2 },
            "vocab_size": match self {
                Self::Marian => 58_101,
                Self::M2m100 => 128_112,
                Self::MBart | Self::Bart => 50_265,
            },
        })
    }
}

pub(super) struct Configuration {
    pub(super) model_type: ModelType,
    /// With the class's defaults.
    pub(super) values: Value,
}

fn unsupported(what: impl std::fmt::Display, help: impl Into<String>) -> InputError {
    InputError::new(format!("{what} is not supported"), help)
}

impl Configuration {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let values = read_json(&path)?.unwrap_or_default();
        Self::of(values).map_err(|error| error.within(path.display()))
    }

    fn of(mut values: Value) -> Result<Self> {
        let class = values["architectures"][0].as_str();
        let known = values["model_type"].as_str().and_then(ModelType::of_name);
        let Some(model_type) =
            known.filter(|own| class.is_none_or(|class| own.classes().contains(&class)))
        else {
            let name = class.map_or_else(
                || format!("the model_type {}", values["model_type"]),
                |class| format!("the class {class}"),
            );
            let classes = ModelType::ALL.map(|own| own.classes()[0]).join(", ");
            return Err(unsupported(name, format!("ferroseq reads {classes}")));
        };
        for (key, help) in [
            ("auto_map", "no code in a model's folder is run"),
            ("quantization_config", "name the model that it was quantised from"),
        ] {
            if !values[key].is_null() {
                return Err(unsupported(format!("the setting {key}"), help));
            }
        }
        for (key, default) in model_type.defaults().as_object().into_iter().flatten() {
            if values[key].is_null() {
                values[key] = default.clone();
            }
        }
        let configuration = Self { model_type, values };
        configuration.settings()?;
        configuration.rows()?;
        Ok(configuration)
    }

    fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<T> {
        T::deserialize(&self.values[key]).map_err(|cause| {
            InputError::new(
                format!("{key} cannot be {}: {cause}", self.values[key]),
                "mend it, or download the model again",
            )
        })
    }

    pub(super) fn tokenizer_class(&self) -> &str {
        self.values["tokenizer_class"].as_str().unwrap_or(self.model_type.usual_tokenizer())
    }

    /// Only Marian's sides may have tables of their own.
    pub(super) fn has_one_vocabulary(&self) -> Result<bool> {
        Ok(self.model_type != ModelType::Marian || self.get("share_encoder_decoder_embeddings")?)
    }

    /// Those of each side's embeddings.
    pub(super) fn rows(&self) -> Result<Sides<usize>> {
        const MOST: usize = 1 << 21;
        let source = self.get("vocab_size")?;
        let own: Option<usize> =
            if self.has_one_vocabulary()? { None } else { self.get("decoder_vocab_size")? };
        let rows = Sides { source, target: own.unwrap_or(source) };
        match rows.into_iter().find(|&rows| rows > MOST) {
            Some(rows) => {
                Err(unsupported(format!("a vocab_size of {rows}"), format!("the limit is {MOST}")))
            }
            None => Ok(rows),
        }
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let activation = match &*self.get::<String>("activation_function")? {
            "relu" => "relu",
            "gelu" | "gelu_python" => "gelu",
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_accurate" => "gelu_accurate",
            "swish" | "silu" => "swish",
            other => {
                return Err(unsupported(
                    format!("the activation_function {other}"),
                    "it can be relu, gelu, gelu_new, gelu_pytorch_tanh, swish or silu",
                ));
            }
        };
        let is_tied: bool = self.get("tie_word_embeddings")?;
        let is_pre_norm = matches!(self.model_type, ModelType::M2m100 | ModelType::MBart);
        let is_bart = matches!(self.model_type, ModelType::Bart | ModelType::MBart);
        let positions: usize = self.get("max_position_embeddings")?;
        let mut settings = Settings::of(&json!({
            "arch": "transformer",
            "task": "translation",
            TRANSFORMERS_TYPE: self.model_type.name(),
            "activation_fn": activation,
            "no_scale_embedding": !self.get::<bool>("scale_embedding")?,
            "layernorm_embedding": is_bart,
            "position_style": (self.model_type == ModelType::Marian).then_some("marian"),
            "share_all_embeddings": is_tied && self.has_one_vocabulary()?,
            "share_decoder_input_output_embed": is_tied,
            "max_source_positions": positions,
            "max_target_positions": positions,
        }));
        for key in ["dropout", "attention_dropout", "activation_dropout"] {
            settings.set(key, self.get::<f64>(key)?);
        }
        for side in ["encoder", "decoder"] {
            let size = |key: &str| self.get::<usize>(&format!("{side}_{key}"));
            settings.set(&format!("{side}_embed_dim"), self.get::<usize>("d_model")?);
            settings.set(&format!("{side}_layers"), size("layers")?);
            settings.set(&format!("{side}_ffn_embed_dim"), size("ffn_dim")?);
            settings.set(&format!("{side}_attention_heads"), size("attention_heads")?);
            settings.set(&format!("{side}_normalize_before"), is_pre_norm);
            settings.set(&format!("{side}_learned_pos"), is_bart);
        }
        Ok(settings)
    }
}
