//! A `.pt` that the original code loads.

use serde_json::json;

use super::super::config::{HeadConfig, HeadType, MusicBertConfig, TargetScale};
use super::portable_settings;
use crate::formats::{HEADS, LazyTensor, LazyTensors, torch};
use crate::layers::ActivationFn;
use crate::{Error, Export, Result, Settings};

pub(in crate::families::musicbert) fn write_pt(export: &Export<'_>) -> Result<()> {
    let mut settings = portable_settings(export);
    let config = MusicBertConfig::from_settings(&settings)?;
    let path = export.file.path().display();
    if config.architecture.activation_fn == ActivationFn::Swish {
        return Err(Error::settings(
            format!("{path}: the original MusicBERT has no swish"),
            "use --format hf, or --format safetensors",
        ));
    }
    let mut tensors = export.state_dictionary()?;
    let task = match &config.head {
        Some(head) if head.head_type == HeadType::FirstToken => {
            fold_scales(head, &mut tensors);
            let multilabel = |task: &&str| *task == "sentence_prediction_multilabel";
            export.description.task().filter(multilabel).unwrap_or("sentence_prediction")
        }
        Some(_) => {
            log::warn!(
                "the original has no head for notes and no linear probe, so only the encoder is written; --format hf keeps the head"
            );
            tensors.retain(|name, _| !name.starts_with(HEADS));
            let of_head =
                ["num_classes", "classification_head_name", HeadType::KEY, "regression_target"];
            settings = settings.filtered(|key| !of_head.contains(&key));
            "masked_lm"
        }
        None => "masked_lm",
    };
    let hidden = config.hidden_fields();
    if !hidden.is_empty() {
        log::warn!(
            "the original does not hide {hidden}: give it <mask> there, and notes that are sorted without them, as `midi encode --arrays-for` writes them"
        );
    }
    if config.has_field_softmax() {
        log::info!(
            "the model predicts a token among its field's ids, so compare only those logits in the original"
        );
    }

    let mut arguments = Settings::of(&json!({
        "data": ".",
        "seed": 1,
        "optimizer": "adam",
        "lr_scheduler": "fixed",
        "sample_break_mode": "complete",
        "tokens_per_sample": config.max_tokens(),
    }));
    arguments.extend(settings.filtered(|key| !key.ends_with("_flags") && key != TargetScale::KEY));
    arguments.set("task", task);
    arguments.set("criterion", task);
    let configuration = torch::Configuration::Arguments { arguments: &arguments, has_cfg: false };
    Ok(torch::write(export.path, &configuration, export.layout, &tensors, export.number_type)?
        .commit()?)
}

/// Makes a regression head's last layer give the targets' own units.
fn fold_scales<'a>(head: &'a HeadConfig, tensors: &mut LazyTensors<'a>) {
    let Some(scales) = &head.scales else { return };
    for (part, is_bias) in [("weight", false), ("bias", true)] {
        let name = format!("{HEADS}{}.out_proj.{part}", head.name);
        let LazyTensor { shape, values } = tensors.remove(&name).expect("the layout has the head");
        let scaled = move || {
            let mut values = values()?;
            let width = values.len() / scales.len();
            for (row, scale) in values.chunks_mut(width).zip(scales) {
                let shift = if is_bias { scale.mean } else { 0.0 };
                row.iter_mut().for_each(|value| *value = shift + scale.deviation * *value);
            }
            Ok(values)
        };
        tensors.insert(name, LazyTensor { shape, values: Box::new(scaled) });
    }
}
