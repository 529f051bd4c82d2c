//! A transformer's exports. Those for fairseq need the markers that it keeps among its weights.

use serde_json::json;

use super::{TransformerConfig, hf};
use crate::formats::{LazyTensor, torch};
use crate::{Export, ExportFormat, Result, Settings};

pub(super) fn write(export: &Export<'_>) -> Result<()> {
    let settings = &export.description.settings;
    let config = TransformerConfig::from_settings(settings)?;
    let mut tensors = export.state_dictionary()?;
    if export.format == ExportFormat::Hf {
        return hf::write(export, &config, tensors)
            .map_err(|error| error.within(export.file.path().display()));
    }
    let architecture = &config.architecture;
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
    Ok(torch::write(export.path, &arguments, export.layout, &tensors, export.number_type)?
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
    arguments.extend(settings.filtered(|key| !key.ends_with("_flags")));
    arguments.set("task", "translation");
    if settings.value("criterion_flags").is_some() {
        arguments.set("criterion", "label_smoothed_cross_entropy");
    }
    if config.shares_all_embeddings() {
        arguments.set("share_decoder_input_output_embed", true);
    }
    arguments
}
