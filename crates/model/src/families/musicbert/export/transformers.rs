//! A folder that Transformers loads with the modelling file that comes in it.

use ferroseq_data::music::{Field, VOCABULARY};
use ferroseq_data::{AtomicFile, BOS, EOS, PAD, UNK};
use serde_json::{Map, Value, json};

use super::super::config::{HeadConfig, HeadType, MusicBertConfig};
use super::portable_settings;
use crate::families::transformers_folder::json_file;
use crate::formats::HEADS;
use crate::formats::transformers::{CONFIG, MUSICBERT, MUSICBERT_KEYS, OWN_SETTINGS};
use crate::layers::FIRST_POSITION;
use crate::{Export, Result};

const MODULE: &str = "modeling_musicbert";
const CODE: &str = include_str!("modeling_musicbert.py");

/// Writes all files or none. The weights keep the original's names.
pub(in crate::families::musicbert) fn write_folder(export: &Export<'_>) -> Result<()> {
    let config = MusicBertConfig::from_settings(&export.description.settings)?;
    let mut tensors = export.state_dictionary()?;
    let mut purpose = "ForMaskedLM";
    if let Some(head) = &config.head {
        let old = format!("{HEADS}{}.", head.name);
        let new = format!("{HEADS}{}.", head.head_type.default_name());
        let renamed =
            |name: String| name.strip_prefix(&old).map_or(name.clone(), |end| new.clone() + end);
        tensors = tensors.into_iter().map(|(name, tensor)| (renamed(name), tensor)).collect();
        purpose = match head.head_type {
            HeadType::Notes => "ForTokenClassification",
            HeadType::FirstToken | HeadType::Mean => "ForSequenceClassification",
        };
    }
    let code = format!("{MODULE}.py");
    let class = format!("MusicBert{purpose}");
    let weights = export.transformers_weights(&class, &tensors, &[CONFIG, &code]);
    let files = vec![
        weights.map_err(|error| error.within(export.file.path().display()))?,
        json_file(&export.path.join(CONFIG), &configuration(export, &config, &class))?,
        AtomicFile::with_contents(&export.path.join(code), CODE.as_bytes())?,
    ];
    log::info!(
        "Transformers loads it as AutoModel or AutoModel{purpose}, with trust_remote_code=True"
    );
    Ok(AtomicFile::commit_all(files)?)
}

fn configuration(export: &Export<'_>, config: &MusicBertConfig, class: &str) -> Value {
    let mut classes = Map::new();
    classes.insert("AutoConfig".to_owned(), format!("{MODULE}.MusicBertConfig").into());
    classes.insert("AutoModel".to_owned(), format!("{MODULE}.MusicBertModel").into());
    for purpose in ["ForMaskedLM", "ForSequenceClassification", "ForTokenClassification"] {
        classes
            .insert(format!("AutoModel{purpose}"), format!("{MODULE}.MusicBert{purpose}").into());
    }
    let settings = portable_settings(export);
    let mut values = json!({
        "model_type": MUSICBERT,
        "architectures": [class],
        "auto_map": classes,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": config.max_tokens() + FIRST_POSITION as usize,
        "hidden_act": config.architecture.activation_fn.transformers_name(),
        "hidden_fields": config.hidden_fields().iter().map(Field::name).collect::<Vec<_>>(),
        "bos_token_id": BOS,
        "pad_token_id": PAD,
        "eos_token_id": EOS,
        "tie_word_embeddings": false,
    });
    for (theirs, ours) in MUSICBERT_KEYS {
        values[theirs] = config.settings().value(ours).cloned().unwrap_or_default();
    }
    if let Some(head) = &config.head {
        describe_head(export, head, &mut values);
    }
    let is_copied = |key: &str| MUSICBERT_KEYS.iter().any(|&(_, ours)| ours == key);
    values[OWN_SETTINGS] = json!(settings.filtered(|key| !is_copied(key)));
    values
}

fn describe_head(export: &Export<'_>, head: &HeadConfig, values: &mut Value) {
    let labels = export.description.dictionaries.get("label");
    for class in 0..head.classes {
        let id = UNK as usize + 1 + class;
        let name = match labels {
            Some(labels) if id < labels.size() => labels.symbol(id as u32).to_owned(),
            _ => class.to_string(),
        };
        values["label2id"][&name] = class.into();
        values["id2label"][class.to_string()] = name.into();
    }
    if head.head_type == HeadType::Notes {
        return;
    }
    values["pooling"] = if head.head_type == HeadType::Mean { "mean" } else { "first" }.into();
    values["problem_type"] = match (&head.scales, export.description.task()) {
        (Some(_), _) => "regression",
        (None, Some("sentence_prediction_multilabel")) => "multi_label_classification",
        (None, _) => "single_label_classification",
    }
    .into();
    if let Some(scales) = &head.scales {
        values["target_scales"] = json!(scales);
    }
}
