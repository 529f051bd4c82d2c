//! A transformer's shape, with every default filled in and checked.

use ferroseq_data::{BOS, EOS, PAD, Sides};
use serde::Serialize;
use serde_json::json;

use crate::config::{Lora, PositionStyle, TRANSFORMERS_TYPE};
use crate::formats::transformers::GENERATION;
use crate::layers::{ActivationFn, LayerStyle, MAX_POSITIONS, StackShape};
use crate::{Error, Resolver, Result, Settings};

pub(super) const ARCHITECTURES: [&str; 8] = [
    "transformer",
    "transformer_tiny",
    "transformer_iwslt_de_en",
    "transformer_wmt_en_de",
    "transformer_wmt_en_de_big",
    "transformer_wmt_en_de_big_t2t",
    "transformer_vaswani_wmt_en_de_big",
    "transformer_vaswani_wmt_en_fr_big",
];

/// Settings of fairseq's transformer that change what it computes, and are not implemented.
const UNSUPPORTED: [&str; 8] = [
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "no_cross_attention",
    "cross_self_attention",
    "merge_src_tgt_embed",
    "base_layers",
    "encoder_layers_to_keep",
    "decoder_layers_to_keep",
];

/// How an architecture differs from `transformer`.
fn architecture_defaults(name: &str) -> Result<Settings> {
    let sides = |width: usize, ffn_width: usize, heads: usize| {
        json!({
            "encoder_embed_dim": width, "encoder_ffn_embed_dim": ffn_width, "encoder_attention_heads": heads,
            "decoder_embed_dim": width, "decoder_ffn_embed_dim": ffn_width, "decoder_attention_heads": heads,
        })
    };
    let big = sides(1024, 4096, 16);
    let parts = match name {
        "transformer" | "transformer_wmt_en_de" => vec![],
        "transformer_tiny" => vec![json!({
            "encoder_embed_dim": 64, "encoder_ffn_embed_dim": 64, "encoder_layers": 2,
            "encoder_attention_heads": 2, "decoder_layers": 2, "decoder_attention_heads": 2,
        })],
        "transformer_iwslt_de_en" => vec![sides(512, 1024, 4)],
        "transformer_vaswani_wmt_en_fr_big" => vec![big],
        "transformer_vaswani_wmt_en_de_big" => vec![big, json!({"dropout": 0.3})],
        "transformer_wmt_en_de_big" => vec![big, json!({"dropout": 0.3, "attention_dropout": 0.1})],
        "transformer_wmt_en_de_big_t2t" => vec![
            big,
            json!({
                "dropout": 0.3, "attention_dropout": 0.1, "activation_dropout": 0.1,
                "encoder_normalize_before": true, "decoder_normalize_before": true,
            }),
        ],
        _ => {
            return Err(Error::settings(
                format!("the architecture {name:?} is not supported"),
                format!(
                    "for translation ferroseq has {}; an extension can add more (docs/extensions.md)",
                    ARCHITECTURES.join(", ")
                ),
            ));
        }
    };
    let mut defaults = Settings::default();
    for part in &parts {
        defaults.extend(Settings::of(part));
    }
    Ok(defaults)
}

/// The encoder or the decoder.
#[derive(Debug, Clone, Serialize)]
pub(super) struct TowerConfig {
    #[serde(flatten)]
    pub(super) shape: StackShape,
    pub(super) normalize_before: bool,
    /// Only a pre-norm stack has one, and old ones do not.
    pub(super) final_norm: bool,
    pub(super) learned_pos: bool,
}

/// Which tables are one. Equal tables mean the same whether or not they are tied.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Sharing {
    pub(super) share_all_embeddings: bool,
    pub(super) share_decoder_input_output_embed: bool,
}

/// A transformer's structure, under fairseq's names. The serialised fields decide what its weights mean.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Architecture {
    pub(super) encoder: TowerConfig,
    pub(super) decoder: TowerConfig,
    pub(super) activation_fn: ActivationFn,
    #[serde(skip)]
    pub(super) sharing: Sharing,
    pub(super) layernorm_embedding: bool,
    pub(super) no_scale_embedding: bool,
    pub(super) no_token_positional_embeddings: bool,
    // Only a model that came from Transformers has other values than fairseq's for the rest.
    pub(super) position_style: PositionStyle,
    pub(super) output_bias: bool,
    /// The decoder's first input.
    pub(super) decoder_start_token: u32,
}

/// Everything about a transformer but its vocabularies and weights.
#[derive(Debug, Clone)]
pub struct TransformerConfig {
    pub(super) architecture: Architecture,
    pub(super) style: LayerStyle,
    pub(super) max_lengths: Sides<usize>,
    pub(super) lora: Option<Lora>,
    resolved: Settings,
}

impl TowerConfig {
    fn read(reader: &mut Resolver, name: &str, width: usize, ffn_width: usize) -> Result<Self> {
        let shape =
            StackShape::read(reader, name, StackShape { layers: 6, width, ffn_width, heads: 8 })?;
        let normalize_before = reader.value(&format!("{name}_normalize_before"), false)?;
        let no_final_norm = reader.value(&format!("no_{name}_final_norm"), false)?;
        let learned_pos = reader.value(&format!("{name}_learned_pos"), false)?;
        Ok(Self {
            shape,
            normalize_before,
            final_norm: normalize_before && !no_final_norm,
            learned_pos,
        })
    }
}

impl Architecture {
    fn read(reader: &mut Resolver) -> Result<Self> {
        let encoder = TowerConfig::read(reader, "encoder", 512, 2048)?;
        let decoder =
            TowerConfig::read(reader, "decoder", encoder.shape.width, encoder.shape.ffn_width)?;
        let share_all_embeddings = reader.value("share_all_embeddings", false)?;
        let shares_output = reader.value("share_decoder_input_output_embed", false)?;
        Ok(Self {
            encoder,
            decoder,
            activation_fn: ActivationFn::read(reader, "relu")?,
            sharing: Sharing {
                share_all_embeddings,
                share_decoder_input_output_embed: shares_output || share_all_embeddings,
            },
            layernorm_embedding: reader.value("layernorm_embedding", false)?,
            no_scale_embedding: reader.value("no_scale_embedding", false)?,
            no_token_positional_embeddings: reader
                .value("no_token_positional_embeddings", false)?,
            position_style: reader
                .optional_choice("position_style", &[("marian", PositionStyle::Marian)])?
                .unwrap_or(PositionStyle::Fairseq),
            output_bias: reader.optional("output_bias")? == Some(true),
            decoder_start_token: reader
                .optional_choice("decoder_start_token", &[("<s>", BOS), ("<pad>", PAD)])?
                .unwrap_or(EOS),
        })
    }
}

impl TransformerConfig {
    /// Reads fairseq's settings. One that is absent takes its architecture's default.
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let name = settings.get("arch")?.unwrap_or_else(|| ARCHITECTURES[0].to_owned());
        let mut reader = Resolver::new(settings);
        reader.add_defaults(architecture_defaults(&name)?);
        reader.value("arch", name)?;
        reader.refuse(&UNSUPPORTED)?;
        let architecture = Architecture::read(&mut reader)?;
        reader.value("decoder_output_dim", architecture.decoder.shape.width)?;
        reader.optional::<usize>("decoder_input_dim")?;
        reader.optional::<String>(TRANSFORMERS_TYPE)?;
        reader.optional::<serde_json::Value>(GENERATION)?;
        let config = Self {
            lora: Lora::read(&mut reader)?,
            style: LayerStyle::read(&mut reader, architecture.activation_fn, 0.0)?,
            max_lengths: Sides {
                source: reader.size("max_source_positions", 1024, 1..=MAX_POSITIONS)?,
                target: reader.size("max_target_positions", 1024, 1..=MAX_POSITIONS)?,
            },
            architecture,
            resolved: reader.finish(),
        };
        config.check(settings)?;
        Ok(config)
    }

    /// What a run takes over from the trained model with these `stored` settings: its shape and
    /// meaning, less what another `architecture` that the run names says itself.
    pub(super) fn inherited(stored: &Settings, architecture: Option<&str>) -> Result<Settings> {
        let name = stored.get::<String>("arch")?.filter(|name| ARCHITECTURES.contains(&&**name));
        let mut stored = stored.clone();
        // fairseq stores every flag, so an architecture that we lack is spelt out by them.
        stored.set("arch", name.as_deref().unwrap_or(ARCHITECTURES[0]));
        let config = Self::from_settings(&stored)?;
        let named = match architecture {
            Some(other) if Some(other) != name.as_deref() => architecture_defaults(other)?,
            _ => Settings::default(),
        };
        let Architecture { encoder, decoder, .. } = &config.architecture;
        // Its limits and its dropout are part of what a pre-trained model is published as.
        let is_pretrained = stored.contains(TRANSFORMERS_TYPE);
        Ok(config.resolved.filtered(|key| match key {
            "lora_rank" | "lora_alpha" | "lora_targets" => false,
            "arch" | "checkpoint_activations" | "decoder_input_dim" | "decoder_output_dim" => false,
            "max_source_positions" => encoder.learned_pos || is_pretrained,
            "max_target_positions" => decoder.learned_pos || is_pretrained,
            // Sizes that an architecture leaves out follow from those that it has.
            _ if ["_dim", "_layers", "_heads"].iter().any(|end| key.ends_with(end)) => {
                named == Settings::default()
            }
            _ => (is_pretrained || !key.ends_with("dropout")) && !named.contains(key),
        }))
    }

    /// Whether the source and the target have one embedding table.
    pub fn shares_all_embeddings(&self) -> bool {
        self.architecture.sharing.share_all_embeddings
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        let encoder = self.architecture.encoder.shape.width;
        let decoder = self.architecture.decoder.shape.width;
        for end in ["input", "output"] {
            if let Some(width) = settings
                .get::<usize>(&format!("decoder_{end}_dim"))?
                .filter(|&width| width != decoder)
            {
                return Err(Error::settings(
                    format!(
                        "--decoder-{end}-dim {width} differs from the decoder's width of {decoder}, which is not supported"
                    ),
                    "leave the flag out",
                ));
            }
        }
        if self.shares_all_embeddings() && encoder != decoder {
            return Err(Error::settings(
                format!(
                    "--share-all-embeddings needs one width, but the encoder's is {encoder} and the decoder's {decoder}"
                ),
                "make them equal, or use --share-decoder-input-output-embed",
            ));
        }
        Ok(())
    }

    /// The value in force of every setting, from which [`from_settings`](Self::from_settings)
    /// makes this configuration again.
    pub fn settings(&self) -> &Settings {
        &self.resolved
    }

    /// The longest source and target sentences that the model takes, counting `</s>`.
    pub fn max_positions(&self) -> [usize; 2] {
        self.max_lengths.into()
    }
}

#[test]
fn every_architecture_survives_being_stored() {
    for name in ARCHITECTURES {
        let config =
            TransformerConfig::from_settings(&Settings::of(&json!({"arch": name}))).unwrap();
        let again = TransformerConfig::from_settings(config.settings()).unwrap();
        assert_eq!(again.settings(), config.settings());
        assert_eq!(config.architecture.decoder.shape.width == 1024, name.contains("big"));
        assert_eq!(config.architecture.decoder.normalize_before, name.ends_with("t2t"));
    }
}
