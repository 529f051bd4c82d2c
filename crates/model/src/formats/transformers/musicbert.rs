//! The folder of a MusicBERT, as `export` wrote it or as Transformers has saved it since. Its code is
//! not run, and its weights have the original's names.

use std::collections::BTreeMap;
use std::path::Path;

use ferroseq_data::{Dictionary, InputError, Result, read_json};
use serde::Deserialize;
use serde_json::Value;

use super::configuration::CONFIG;
use super::tensors;
use crate::formats::contents::Contents;
use crate::{Description, Settings};

/// Its `model_type`, and its family.
pub(crate) const MUSICBERT: &str = "musicbert";
/// The key of `config.json` for the settings that mean nothing to Transformers.
pub(crate) const OWN_SETTINGS: &str = "ferroseq";
/// The keys of `config.json` that are settings under another name.
pub(crate) const MUSICBERT_KEYS: [(&str, &str); 9] = [
    ("hidden_size", "encoder_embed_dim"),
    ("intermediate_size", "encoder_ffn_embed_dim"),
    ("num_hidden_layers", "encoder_layers"),
    ("num_attention_heads", "encoder_attention_heads"),
    ("hidden_dropout_prob", "dropout"),
    ("attention_probs_dropout_prob", "attention_dropout"),
    ("activation_dropout", "activation_dropout"),
    ("classifier_dropout", "pooler_dropout"),
    ("field_softmax", "field_softmax"),
];
/// The settings that a head which was trained in Transformers outdates.
const OF_HEAD: [&str; 7] = [
    "criterion",
    "num_classes",
    "classification_head_name",
    "classification_head_type",
    "regression_target",
    "target_scales",
    "hide_fields",
];

#[derive(Deserialize)]
struct Configuration {
    architectures: [String; 1],
    hidden_act: String,
    hidden_fields: Vec<String>,
    ferroseq: Settings,
    id2label: Option<BTreeMap<u32, String>>,
    pooling: Option<String>,
    problem_type: Option<String>,
    target_scales: Option<Vec<Value>>,
}

/// The `config.json` in `folder`, if it is of such a model.
pub(super) fn config_in(folder: &Path) -> Result<Option<Value>> {
    let config = read_json(&folder.join(CONFIG))?;
    Ok(config
        .filter(|config| config["model_type"] == MUSICBERT && config[OWN_SETTINGS].is_object()))
}

pub(super) fn read(folder: &Path, config: &Value, with_weights: bool) -> Result<Contents> {
    let within = |error: InputError| error.within(folder.join(CONFIG).display());
    let description = describe(config).map_err(within)?;
    let mut tensors = if with_weights { tensors::read(folder)? } else { BTreeMap::new() };
    if config["architectures"][0] == "MusicBertModel" {
        // The bare encoder is saved without the name that it has inside the other classes.
        let named = tensors.into_iter().map(|(name, tensor)| (format!("encoder.{name}"), tensor));
        tensors = named.collect();
    }
    Ok(Contents { description, tensors, ema: BTreeMap::new(), training: None })
}

fn describe(config: &Value) -> Result<Description> {
    let parsed: Configuration = serde_path_to_error::deserialize(config).map_err(|cause| {
        InputError::new(cause.to_string(), "mend it, or export the model again")
    })?;
    let mut settings = parsed.ferroseq.filtered(|key| !OF_HEAD.contains(&key));
    for (theirs, ours) in MUSICBERT_KEYS {
        settings.set(ours, config[theirs].clone());
    }
    let is_tanh = parsed.hidden_act == "gelu_pytorch_tanh";
    settings.set("activation_fn", if is_tanh { "gelu_accurate" } else { &parsed.hidden_act });
    if !parsed.hidden_fields.is_empty() {
        settings.set("hide_fields", parsed.hidden_fields.join(","));
    }

    let problem = parsed.problem_type.as_deref();
    let task = match &*parsed.architectures[0] {
        "MusicBertForTokenClassification" => {
            settings.set("classification_head_type", "notes");
            "note_prediction"
        }
        "MusicBertForSequenceClassification" => {
            if parsed.pooling.as_deref() == Some("mean") {
                settings.set("classification_head_type", "mean");
            }
            if problem == Some("regression") {
                settings.set("regression_target", true);
                settings
                    .set("target_scales", parsed.target_scales.filter(|scales| !scales.is_empty()));
            }
            let is_multilabel = problem == Some("multi_label_classification");
            if is_multilabel { "sentence_prediction_multilabel" } else { "sentence_prediction" }
        }
        _ => "masked_lm",
    };
    settings.set("task", task);

    let mut description =
        Description { family: Some(MUSICBERT.to_owned()), settings, ..Description::default() };
    if let Some(labels) = parsed.id2label.filter(|_| task != "masked_lm") {
        let text: String = labels.values().map(|label| format!("{label} 1\n")).collect();
        description.dictionaries.insert("label".to_owned(), Dictionary::parse(&text, "id2label")?);
    }
    Ok(description)
}
