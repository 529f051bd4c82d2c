//! From a folder's files to a description and tensors like those of our own.

use std::collections::BTreeMap;
use std::path::Path;

use ferroseq_data::{
    BOS, Dictionary, InputError, PretrainedTokenizer, Result, Sides, Tokenizer, TokenizerClass,
    read_json,
};
use serde_json::Value;

use super::configuration::{CONFIG, Configuration, GENERATION_CONFIG, ModelType};
use super::tokens::{GENERATION, USUAL_TARGET, with_symbols};
use super::{musicbert, tensors};
use crate::config::{Generation, marian_sinusoids};
use crate::formats::contents::{Contents, OUTPUT, OUTPUT_BIAS, TABLES};
use crate::formats::stored::Stored;
use crate::{DICTIONARY_ROLES, Description, Settings, Tagging};

/// The logit of the `<s>` that Marian lacks, and every dictionary has.
const NEVER: f32 = -100.0;
/// A table of positions that was saved in a half type is no further than this from its formula.
const ROUNDING: f32 = 0.01;

/// How much of a model is needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::formats) enum Wanted {
    Description,
    Model,
}

/// One side's symbols in Transformers' order, and in ours.
struct Symbols {
    theirs: Vec<String>,
    dictionary: Dictionary,
}

fn pretrained(tokenizer: &Tokenizer) -> &PretrainedTokenizer {
    tokenizer.pretrained().expect("it was read as one")
}

/// Fails unless the `config.json` in `folder` is of a model that can be read.
pub(in crate::formats) fn check(folder: &Path) -> Result<()> {
    if musicbert::config_in(folder)?.is_some() {
        Ok(())
    } else {
        Configuration::read(folder).map(drop)
    }
}

pub(in crate::formats) fn read(folder: &Path, wanted: Wanted) -> Result<Contents> {
    if let Some(config) = musicbert::config_in(folder)? {
        return musicbert::read(folder, &config, wanted == Wanted::Model);
    }
    let within = |error: InputError| error.within(folder.display());
    let configuration = Configuration::read(folder)?;
    let tokenizers = Tokenizer::of_transformers(folder, configuration.tokenizer_class())?;
    let rows = configuration.rows()?;
    let of_side = |tokenizer: &Tokenizer, rows| {
        let own = pretrained(tokenizer);
        // BART has a <mask> that some of its models have no row for.
        if own.size() > rows + 1 {
            return Err(InputError::new(
                format!(
                    "its tokenizer has {} tokens, but its {CONFIG} has room for {rows}",
                    own.size()
                ),
                "use the tokenizer that the model was trained with",
            ));
        }
        Ok(Symbols { theirs: own.symbols(rows), dictionary: own.dictionary(rows)? })
    };
    let symbols = Sides {
        source: of_side(&tokenizers.source, rows.source).map_err(within)?,
        target: of_side(&tokenizers.target, rows.target).map_err(within)?,
    };

    let mut settings = configuration.settings()?;
    let tokenizer = pretrained(&tokenizers.source);
    settings.extend(Tagging::settings_for(tokenizer.class(), !tokenizer.languages().is_empty()));
    let generation = generation(folder, &configuration, &symbols.target.theirs)?;
    note_start(&generation, &mut settings).map_err(within)?;
    note_direction(tokenizer, &generation, &mut settings);
    settings.set(GENERATION, generation);

    let mut tensors = BTreeMap::new();
    if wanted == Wanted::Model {
        tensors = tensors::read(folder)?;
        convert(&mut tensors, &configuration, &symbols).map_err(within)?;
        if tensors.contains_key(OUTPUT_BIAS) {
            settings.set("output_bias", true);
        }
    }
    let roles = || DICTIONARY_ROLES.into_iter().map(str::to_owned);
    let description = Description {
        family: None,
        settings,
        dictionaries: roles().zip(symbols.map(|side| side.dictionary)).collect(),
        tokenizers: roles().zip(tokenizers).collect(),
    };
    Ok(Contents { description, tensors, ema: BTreeMap::new(), training: None })
}

/// With symbols for ids. An old model has these keys in its `config.json`.
fn generation(folder: &Path, configuration: &Configuration, symbols: &[String]) -> Result<Value> {
    let of_model = &configuration.values;
    let mut config = read_json(&folder.join(GENERATION_CONFIG))?.unwrap_or_else(|| {
        let entries = of_model.as_object().into_iter().flatten();
        entries
            .filter(|(key, _)| Generation::has_key(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    });
    if config["decoder_start_token_id"].is_null() {
        config["decoder_start_token_id"] = of_model["decoder_start_token_id"].clone();
    }
    if let Some(config) = config.as_object_mut() {
        config.retain(|key, value| {
            !key.starts_with('_') && key != "transformers_version" && !value.is_null()
        });
    }
    Ok(with_symbols(&config, symbols))
}

fn note_start(generation: &Value, settings: &mut Settings) -> Result<()> {
    match generation["decoder_start_token_id"].as_str() {
        Some("</s>") => {}
        Some(start @ ("<pad>" | "<s>")) => settings.set("decoder_start_token", start),
        _ => {
            return Err(InputError::new(
                format!(
                    "a decoder_start_token_id of {} is not supported",
                    generation["decoder_start_token_id"]
                ),
                "it can be that of </s>, <s> or <pad>; a language's tag is the forced_bos_token_id",
            ));
        }
    }
    Ok(())
}

/// Notes the direction that the model has, or has been saved for.
fn note_direction(tokenizer: &PretrainedTokenizer, generation: &Value, settings: &mut Settings) {
    let class = tokenizer.class();
    let languages = tokenizer.languages();
    let is_forced =
        |code: &&&str| class.tag(code).is_some_and(|tag| generation["forced_bos_token_id"] == tag);
    let direction = match languages.iter().find(is_forced) {
        Some(&target) => Sides { source: tokenizer.setting("src_lang"), target: Some(target) },
        None if class == TokenizerClass::Marian && languages.is_empty() => Sides {
            source: tokenizer.setting("source_lang"),
            target: tokenizer.setting("target_lang"),
        },
        None => Sides { source: None, target: tokenizer.setting(USUAL_TARGET) },
    };
    settings.extend(Settings::of(
        &serde_json::json!({"source_lang": direction.source, "target_lang": direction.target}),
    ));
}

/// Gives the `tensors` fairseq's names, and their rows our order.
fn convert(
    tensors: &mut BTreeMap<String, Stored>,
    configuration: &Configuration,
    symbols: &Sides<Symbols>,
) -> Result<()> {
    let is_tied = configuration.values["tie_word_embeddings"] == true;
    let shared = tensors.remove("shared.weight");
    let output = tensors.remove("lm_head.weight");
    let own = TABLES.map(|name| tensors.remove(name));
    // A file has any one of the names of a tied weight, or several.
    let target = own.target.or(shared.clone()).or(output.clone().filter(|_| is_tied));
    let has_one = is_tied && configuration.has_one_vocabulary()?;
    let source = own.source.or(shared).or(target.clone().filter(|_| has_one));
    let target = target.or(source.clone().filter(|_| has_one));
    let tables = [
        (TABLES.source, source, &symbols.source),
        (TABLES.target, target, &symbols.target),
        (OUTPUT, output, &symbols.target),
    ];
    let mut reordered: Vec<(Stored, Stored)> = Vec::new();
    for (name, table, symbols) in tables {
        let Some(table) = table else { continue };
        let earlier = reordered.iter().find(|(earlier, _)| has_one && earlier.is_same(&table));
        let ours = match earlier {
            Some((_, ours)) => ours.clone(),
            None => in_our_order(name, &table, symbols, 0.0)?,
        };
        tensors.insert(name.to_owned(), ours.clone());
        reordered.push((table, ours));
    }

    let rows = symbols.target.theirs.len();
    let bias =
        tensors.remove("final_logits_bias").map_or_else(|| vec![0.0; rows], |bias| bias.values());
    let lacks_bos = symbols.target.dictionary.size() > rows;
    if lacks_bos || bias.iter().any(|&value| value != 0.0) {
        let bias = Stored::of_values(&bias, vec![bias.len()]).map_err(no_memory)?;
        tensors.insert(
            OUTPUT_BIAS.to_owned(),
            in_our_order("final_logits_bias", &bias, &symbols.target, NEVER)?,
        );
    }
    // Old versions saved M2M100's sinusoids, which are fairseq's.
    tensors.retain(|name, _| !name.ends_with(".embed_positions.weights"));
    if configuration.model_type == ModelType::Marian {
        for side in ["encoder", "decoder"] {
            tensors
                .remove(&format!("{side}.embed_positions.weight"))
                .as_ref()
                .map(check_sinusoids)
                .transpose()?;
        }
    }
    Ok(())
}

fn no_memory(cause: std::io::Error) -> InputError {
    InputError::io("reorder", Path::new("a table"), &cause)
}

/// A row for each of the dictionary's symbols. One that the model lacks is all `missing`.
fn in_our_order(name: &str, table: &Stored, symbols: &Symbols, missing: f32) -> Result<Stored> {
    let Symbols { theirs, dictionary } = symbols;
    let mut shape = table.shape().to_vec();
    if shape.first() != Some(&theirs.len()) {
        return Err(InputError::new(
            format!(
                "its {name} is {shape:?}, but its {CONFIG} has a vocabulary of {}",
                theirs.len()
            ),
            "use the configuration that was saved with the weights",
        ));
    }
    let ids: Vec<_> =
        theirs.iter().map(|symbol| dictionary.find(symbol).unwrap_or(BOS) as usize).collect();
    if ids.iter().copied().eq(0..dictionary.size()) {
        return Ok(table.clone());
    }
    let width: usize = shape[1..].iter().product();
    let mut values = vec![missing; dictionary.size() * width];
    for (row, id) in table.values().chunks_exact(width.max(1)).zip(ids) {
        values[id * width..][..width].copy_from_slice(row);
    }
    table.release();
    shape[0] = dictionary.size();
    Stored::of_values(&values, shape).map_err(no_memory)
}

/// Marian's table of positions is made again, so one that is stored must be the same.
fn check_sinusoids(table: &Stored) -> Result<()> {
    if let &[rows, width] = table.shape()
        && table
            .values()
            .iter()
            .zip(marian_sinusoids(rows, width))
            .all(|(a, b)| (a - b).abs() <= ROUNDING)
    {
        return Ok(());
    }
    Err(InputError::new(
        "its embed_positions are not Marian's sinusoids, which is not supported",
        "Transformers drops such a table when it saves the model, so check how this file was made",
    ))
}
