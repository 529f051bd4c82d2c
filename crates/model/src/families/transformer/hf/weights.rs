//! fairseq's state dictionary as each class of Transformers has it.

use ferroseq_data::Sides;

use super::class::Class;
use crate::TransformerConfig;
use crate::formats::{LazyTensor, LazyTensors, OUTPUT, OUTPUT_BIAS};
use crate::layers::{FIRST_POSITION, Sinusoids};

/// A logit that leaves no probability, and that f16 can hold.
const NEVER: f32 = -60_000.0;
const DECODER_TABLE: &str = "model.decoder.embed_tokens.weight";
const SHARED_TABLE: &str = "model.shared.weight";

/// Transformers has one limit for both sides.
pub(super) fn max_positions(config: &TransformerConfig) -> usize {
    config.max_lengths.source.max(config.max_lengths.target)
}

/// Marian can have a table for each side.
pub(super) fn has_two_vocabularies(class: Class, config: &TransformerConfig) -> bool {
    class == Class::Marian && !config.shares_all_embeddings()
}

/// A table's rows from `first` on, cut or filled with zeros to `rows` of them.
fn resized(table: LazyTensor<'_>, first: usize, rows: usize) -> LazyTensor<'_> {
    let width = table.shape[1];
    let values = move || {
        let mut values = (table.values)()?.split_off(first * width);
        values.resize(rows * width, 0.0);
        Ok(values)
    };
    LazyTensor { shape: vec![rows, width], values: Box::new(values) }
}

/// Gives both sides a table of positions, whether they were learned or not.
fn add_positions(class: Class, config: &TransformerConfig, weights: &mut LazyTensors<'_>) {
    let width = config.architecture.decoder.shape.width;
    let rows = max_positions(config) + FIRST_POSITION as usize;
    let has_none = config.architecture.no_token_positional_embeddings;
    let style = config.architecture.position_style;
    let first = if class == Class::Pegasus { FIRST_POSITION as usize } else { 0 };
    for name in ["encoder.embed_positions.weight", "decoder.embed_positions.weight"] {
        let fixed = move || {
            Ok(if has_none {
                vec![0.0; rows * width]
            } else {
                Sinusoids::new(width, style).values(rows)
            })
        };
        let table = weights
            .remove(name)
            .unwrap_or(LazyTensor { shape: vec![rows, width], values: Box::new(fixed) });
        weights.insert(name.to_owned(), resized(table, first, rows - first));
    }
}

pub(super) fn convert<'a>(
    class: Class,
    config: &TransformerConfig,
    vocabularies: Sides<usize>,
    mut weights: LazyTensors<'a>,
) -> LazyTensors<'a> {
    if ![Class::M2m100, Class::Marian].contains(&class) {
        add_positions(class, config, &mut weights);
    }
    let own_bias = weights.remove(OUTPUT_BIAS);
    let has_own_sizes = class == Class::Fsmt || has_two_vocabularies(class, config);
    let size = if has_own_sizes {
        vocabularies.target
    } else {
        vocabularies.source.max(vocabularies.target)
    };
    let mut converted = LazyTensors::new();
    for (name, weight) in weights {
        match &*name {
            _ if class == Class::Fsmt => converted.insert(format!("model.{name}"), weight),
            OUTPUT => converted.insert("lm_head.weight".to_owned(), resized(weight, 0, size)),
            _ if name.contains("embed_tokens") && !has_own_sizes => {
                converted.insert(format!("model.{name}"), resized(weight, 0, size))
            }
            _ => converted.insert(format!("model.{name}"), weight),
        };
    }
    if config.shares_all_embeddings() {
        // Transformers ties the copies to the one that it reads.
        let table = converted.remove(DECODER_TABLE).expect("every transformer has it");
        converted.retain(|name, _| {
            !name.contains("embed_tokens") && !name.contains("lm_head") && !name.contains(OUTPUT)
        });
        let name = if class == Class::Fsmt { DECODER_TABLE } else { SHARED_TABLE };
        converted.insert(name.to_owned(), table);
    } else if !has_own_sizes {
        // Untied, these classes still have this table, but never read it.
        let width = config.architecture.decoder.shape.width;
        let values = Box::new(move || Ok(vec![0.0; size * width]));
        converted.insert(SHARED_TABLE.to_owned(), LazyTensor { shape: vec![size, width], values });
    }
    if ![Class::Fsmt, Class::M2m100].contains(&class) {
        let values = Box::new(move || {
            let zeros = || Ok(vec![0.0; vocabularies.target]);
            let mut bias = own_bias.as_ref().map_or_else(zeros, |own| (own.values)())?;
            bias.resize(size, NEVER);
            Ok(bias)
        });
        converted
            .insert("final_logits_bias".to_owned(), LazyTensor { shape: vec![1, size], values });
    }
    converted
}
