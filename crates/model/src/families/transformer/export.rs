//! A transformer's exports. Those for fairseq need the markers that it keeps among its weights.

use ferroseq_data::EOS;
use serde_json::json;

use super::{TransformerConfig, hf};
use crate::config::PositionStyle;
use crate::formats::transformers::GENERATION;
use crate::formats::{LazyTensor, torch};
use crate::layers::ActivationFn;
use crate::{Error, Export, ExportFormat, MULTILINGUAL_TASK, Result, Settings};

pub(super) fn write(export: &Export<'_>) -> Result<()> {
    let settings = &export.description.settings;
    let config = TransformerConfig::from_settings(settings)?;
    let mut tensors = export.state_dictionary()?;
    if export.format == ExportFormat::Hf {
        return hf::write(export, &config, tensors)
            .map_err(|error| error.within(export.file.path().display()));
    }
    let architecture = &config.architecture;
    let is_fairseqs = architecture.position_style == PositionStyle::Fairseq
        && architecture.activation_fn != ActivationFn::Swish
        && architecture.decoder_start_token == EOS
        && !architecture.output_bias;
    if export.format == ExportFormat::Fairseq && !is_fairseqs {
        return Err(Error::settings(
            format!(
                "{}: fairseq's transformer has no swish, output bias, other start token or Marian's positions",
                export.file.path().display()
            ),
            "use --format hf, which CTranslate2 converts too, or --format safetensors",
        ));
    }
    for (name, tower) in [("encoder", &architecture.encoder), ("decoder", &architecture.decoder)] {
        // Without a version, fairseq takes the weights for an old model's and drops its closing norms.
        let is_old = settings.flag(&format!("no_{name}_final_norm"))?;
        tensors
            .insert(format!("{name}.version"), LazyTensor::marker(if is_old { 1.0 } else { 3.0 }));
        let has_sinusoids = !tower.learned_pos && !architecture.no_token_positional_embeddings;
        if has_sinusoids && export.format == ExportFormat::Fairseq {
            tensors
                .insert(format!("{name}.embed_positions._float_tensor"), LazyTensor::marker(0.0));
        }
    }
    if export.format == ExportFormat::Safetensors {
        return export.write_tensors(&tensors);
    }
    let arguments = fairseq_arguments(settings, &config);
    let configuration = torch::Configuration::Arguments { arguments: &arguments, has_cfg: true };
    Ok(torch::write(export.path, &configuration, export.layout, &tensors, export.number_type)?
        .commit()?)
}

/// The flags of a fairseq run that would have made this model.
fn fairseq_arguments(settings: &Settings, config: &TransformerConfig) -> Settings {
    let mut arguments = Settings::of(&json!({
        "data": ".",
        "criterion": "cross_entropy",
        "optimizer": "adam",
        "lr_scheduler": "fixed",
        "left_pad_source": true,
        "left_pad_target": false,
    }));
    // fairseq has none of an extension's tasks and criteria.
    arguments.extend(settings.filtered(|key| !key.ends_with("_flags") && key != GENERATION));
    if settings.value("task").is_none_or(|task| task != MULTILINGUAL_TASK) {
        arguments.set("task", "translation");
    }
    if settings.value("encoder_langtok").is_some_and(|side| side == "none") {
        arguments.set("encoder_langtok", serde_json::Value::Null);
    }
    if settings.value("criterion_flags").is_some() {
        arguments.set("criterion", "label_smoothed_cross_entropy");
    }
    if config.shares_all_embeddings() {
        arguments.set("share_decoder_input_output_embed", true);
    }
    arguments
}
