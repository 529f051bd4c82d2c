//! A folder that Transformers loads as `HubertModel`, with its feature extractor.

use ferroseq_data::AtomicFile;
use serde_json::{Value, json};

use super::super::config::{FrontEndConfig, WaveformConfig};
use super::super::head::LABEL_EMBEDDINGS;
use super::super::{HubertConfig, HubertKind};
use crate::families::transformers_folder::json_file;
use crate::formats::transformers::CONFIG;
use crate::formats::{LazyTensor, LazyTensors};
use crate::{Error, Export, Result};

const CLASS: &str = "HubertModel";
const PREPROCESSOR: &str = "preprocessor_config.json";
const PROJECTION: &str = "feature_projection.projection";

/// Their name for a weight. The head of pre-training has none.
fn their_name(name: &str) -> Option<String> {
    let parts: Vec<&str> = name.split('.').collect();
    Some(match parts[..] {
        [LABEL_EMBEDDINGS] | ["final_proj", _] => return None,
        ["mask_emb"] => "masked_spec_embed".to_owned(),
        [front_end, "conv_layers", layer, "0", end] => {
            format!("{front_end}.conv_layers.{layer}.conv.{end}")
        }
        [front_end, "conv_layers", layer, .., end] => {
            format!("{front_end}.conv_layers.{layer}.layer_norm.{end}")
        }
        ["layer_norm", end] => format!("feature_projection.layer_norm.{end}"),
        ["post_extract_proj", end] => format!("{PROJECTION}.{end}"),
        ["encoder", "pos_conv", _, end] => format!("encoder.pos_conv_embed.conv.{end}"),
        _ => (name.replace("self_attn_layer_norm", "layer_norm").replace("self_attn", "attention"))
            .replace("fc1", "feed_forward.intermediate_dense")
            .replace("fc2", "feed_forward.output_dense"),
    })
}

/// Writes all files or none.
pub(in crate::families::hubert) fn write_folder(
    kind: HubertKind,
    export: &Export<'_>,
) -> Result<()> {
    let path = export.file.path().display();
    let config = HubertConfig::from_settings(kind, &export.description.settings)?;
    let FrontEndConfig::Waveform(waveform) = &config.front_end else {
        return Err(Error::settings(
            format!("{path} holds an AV-HuBERT, for which Transformers has no class"),
            "use --format safetensors, or --format fairseq",
        ));
    };
    let ours = export.state_dictionary()?.into_iter();
    let mut tensors: LazyTensors<'_> =
        ours.filter_map(|(name, tensor)| Some((their_name(&name)?, tensor))).collect();
    // Theirs has the projection even where the widths are equal.
    let width = config.width();
    let identity =
        move || Ok((0..width * width).map(|at| f32::from(at % (width + 1) == 0)).collect());
    let weight = LazyTensor { shape: vec![width; 2], values: Box::new(identity) };
    let bias = LazyTensor { shape: vec![width], values: Box::new(move || Ok(vec![0.0; width])) };
    tensors.entry(format!("{PROJECTION}.weight")).or_insert(weight);
    tensors.entry(format!("{PROJECTION}.bias")).or_insert(bias);

    let preprocessor = json!({
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "sampling_rate": config.input.sample_rate,
        "do_normalize": config.settings().flag("normalize")?,
        "padding_value": 0.0,
        "padding_side": "right",
        "return_attention_mask": waveform.has_layer_norms,
    });
    let weights = export.transformers_weights(CLASS, &tensors, &[CONFIG, PREPROCESSOR]);
    Ok(AtomicFile::commit_all(vec![
        weights.map_err(|error| error.within(path))?,
        json_file(&export.path.join(CONFIG), &configuration(&config, waveform))?,
        json_file(&export.path.join(PREPROCESSOR), &preprocessor)?,
    ])?)
}

fn configuration(config: &HubertConfig, waveform: &WaveformConfig) -> Value {
    let architecture = &config.architecture;
    let layers = || waveform.layers.iter();
    json!({
        "model_type": "hubert",
        "architectures": [CLASS],
        "conv_dim": layers().map(|layer| layer.channels).collect::<Vec<_>>(),
        "conv_kernel": layers().map(|layer| layer.kernel).collect::<Vec<_>>(),
        "conv_stride": layers().map(|layer| layer.stride).collect::<Vec<_>>(),
        "conv_bias": waveform.has_bias,
        "feat_extract_norm": if waveform.has_layer_norms { "layer" } else { "group" },
        "feat_extract_activation": "gelu",
        "feat_proj_layer_norm": true,
        "feat_proj_dropout": config.dropout_input,
        "num_conv_pos_embeddings": architecture.conv_pos,
        "num_conv_pos_embedding_groups": architecture.conv_pos_groups,
        "num_hidden_layers": architecture.shape.layers,
        "hidden_size": architecture.shape.width,
        "intermediate_size": architecture.shape.ffn_width,
        "num_attention_heads": architecture.shape.heads,
        "hidden_act": architecture.activation_fn.transformers_name(),
        "do_stable_layer_norm": architecture.layer_norm_first,
        "layer_norm_eps": 1e-5,
        "hidden_dropout": config.style.dropout,
        "attention_dropout": config.style.attention_dropout,
        "activation_dropout": config.style.activation_dropout,
    })
}
