//! An export's `config.json` and `generation_config.json`.

use ferroseq_data::{BOS, EOS, PAD, Sides};
use serde_json::{Value, json};

use super::class::Class;
use super::order::Order;
use super::weights::{has_two_vocabularies, max_positions};
use crate::formats::transformers::{GENERATION, with_ids};
use crate::{
    DICTIONARY_ROLES, Description, Export, ExportType, Result, Settings, Tagging, TransformerConfig,
};

pub(super) fn languages(description: &Description) -> Sides<&str> {
    description
        .languages()
        .zip(DICTIONARY_ROLES.into())
        .map(|(language, role)| language.unwrap_or(role))
}

fn special_ids(config: &TransformerConfig, order: &Order) -> Settings {
    Settings::of(&json!({
        "bos_token_id": order.id_of(BOS),
        "pad_token_id": order.id_of(PAD),
        "eos_token_id": order.id_of(EOS),
        "decoder_start_token_id": order.id_of(config.architecture.decoder_start_token),
        "forced_eos_token_id": order.id_of(EOS),
    }))
}

pub(super) fn model(
    class: Class,
    export: &Export<'_>,
    config: &TransformerConfig,
    order: &Order,
) -> Settings {
    let vocabularies = order.sizes;
    let architecture = &config.architecture;
    let activation = architecture.activation_fn.transformers_name();
    let dtype = match export.number_type {
        ExportType::F32 | ExportType::Int8 => "float32",
        ExportType::F16 => "float16",
        ExportType::Bf16 => "bfloat16",
    };
    let mut settings = Settings::of(&json!({
        "model_type": class.model_type(),
        "architectures": [class.name()],
        "is_encoder_decoder": true,
        "dtype": dtype,
        "d_model": architecture.encoder.shape.width,
        "max_position_embeddings": max_positions(config),
        "activation_function": activation,
        "scale_embedding": !architecture.no_scale_embedding,
        "tie_word_embeddings": architecture.sharing.share_all_embeddings,
        "dropout": config.style.dropout,
        "attention_dropout": config.style.attention_dropout,
        "activation_dropout": config.style.activation_dropout,
    }));
    settings.extend(special_ids(config, order));
    for (name, tower) in [("encoder", &architecture.encoder), ("decoder", &architecture.decoder)] {
        settings.set(&format!("{name}_layers"), tower.shape.layers);
        settings.set(&format!("{name}_attention_heads"), tower.shape.heads);
        settings.set(&format!("{name}_ffn_dim"), tower.shape.ffn_width);
        settings.set(&format!("{name}_layerdrop"), 0.0);
    }
    if class == Class::Fsmt {
        settings.set("langs", Vec::from_iter(languages(export.description)));
        settings.set("src_vocab_size", vocabularies.source);
        settings.set("tgt_vocab_size", vocabularies.target);
    } else if has_two_vocabularies(class, config) {
        settings.set("share_encoder_decoder_embeddings", false);
        settings.set("tie_word_embeddings", architecture.sharing.share_decoder_input_output_embed);
        settings.set("vocab_size", vocabularies.source);
        settings.set("decoder_vocab_size", vocabularies.target);
    } else {
        settings.set("vocab_size", vocabularies.source.max(vocabularies.target));
    }
    // CTranslate2's converter reads these two.
    if [Class::Bart, Class::MBart].contains(&class) {
        settings.set("normalize_before", class == Class::MBart);
    }
    if let Some(tokenizer) = &order.tokenizer {
        settings.set("tokenizer_class", tokenizer.class().name());
    }
    settings
}

/// The model's own generation configuration, or else the nearest that Transformers comes to fairseq's search.
pub(super) fn generation(
    description: &Description,
    config: &TransformerConfig,
    order: &Order,
) -> Result<Settings> {
    let mut settings = special_ids(config, order);
    if let Some(own) = description.settings.get::<Value>(GENERATION)? {
        settings = settings.filtered(|key| key != "forced_eos_token_id");
        settings.extend(Settings::of(&with_ids(&own, &order.symbols)));
    } else {
        let longest = config.max_lengths.target.min(201);
        settings.extend(Settings::of(&json!({
            "num_beams": 5,
            "early_stopping": true,
            "length_penalty": 1.0,
            "min_length": 2,
            "max_length": longest + 1,
            "suppress_tokens": [order.id_of(PAD)],
        })));
    }
    // A model that has been fine-tuned for one direction translates in that.
    let tags = Tagging::of(&description.settings)?.spelt(languages(description));
    if let Some(tag) = tags.target {
        let id = order.symbols.iter().position(|symbol| *symbol == tag);
        settings.set("forced_bos_token_id", id);
    }
    Ok(Settings::of(&settings))
}
