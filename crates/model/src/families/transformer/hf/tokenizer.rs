//! The dictionaries and tokenizers of an export, in the files of Transformers' tokenizer classes.

use std::path::{Path, PathBuf};

use ferroseq_data::{
    AtomicFile, Dictionary, PretrainedTokenizer, Sides, SubwordKind, Tokenizer, TokenizerClass,
    UNK, WordKind,
};
use serde_json::{Map, Value, json};

use super::configuration::languages;
use crate::families::transformers_folder::json_file;
use crate::formats::transformers::USUAL_TARGET;
use crate::{DICTIONARY_ROLES, Description, Result, Tagging};

const CONFIGURATION: &str = "tokenizer_config.json";

/// Each symbol's id, under the spelling that `spell` gives it.
fn vocabulary(dictionary: &Dictionary, spell: fn(&str) -> String) -> Map<String, Value> {
    let symbols = (0..dictionary.size() as u32).map(|id| (dictionary.symbol(id), id));
    symbols
        .map(|(symbol, id)| (if id <= UNK { symbol.to_owned() } else { spell(symbol) }, id.into()))
        .collect()
}

/// FSMT marks the piece that ends a word, where subword-nmt marks the others.
fn with_word_end(symbol: &str) -> String {
    symbol.strip_suffix("@@").map_or_else(|| format!("{symbol}</w>"), str::to_owned)
}

/// An earlier export's tokenizer must not be taken for this model's.
pub(super) fn remove_earlier(folder: &Path, written: &[PathBuf]) {
    for name in [CONFIGURATION, "tokenizer.json"] {
        let path = folder.join(name);
        if !written.contains(&path) {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// The files that the `tokenizer` came with, set to the model's direction if it has one.
pub(super) fn write_pretrained(
    folder: &Path,
    description: &Description,
    tokenizer: &PretrainedTokenizer,
) -> Result<Vec<AtomicFile>> {
    let keys = match tokenizer.class() {
        TokenizerClass::Marian => ["source_lang", "target_lang"],
        _ => ["src_lang", "tgt_lang"],
    };
    let tagging = Tagging::of(&description.settings)?;
    tagging.check_for(tokenizer.class())?;
    let is_typed = tokenizer.class() == TokenizerClass::Marian && tagging.names_target();
    let usual_target = description.languages().target.filter(|_| is_typed);
    if let Some(code) = usual_target {
        log::info!("Transformers needs >>{code}<< before each source");
    }
    let write = |(name, bytes): (&str, &[u8])| {
        if name != CONFIGURATION {
            return Ok(AtomicFile::with_contents(&folder.join(name), bytes)?);
        }
        let mut configuration: Map<String, Value> =
            serde_json::from_slice(bytes).unwrap_or_default();
        configuration.remove(USUAL_TARGET);
        configuration.extend(usual_target.map(|code| (USUAL_TARGET.to_owned(), code.into())));
        for (key, language) in keys.into_iter().zip(description.languages()) {
            match language {
                Some(code) if tokenizer.takes_language(code) => {
                    _ = configuration.insert(key.to_owned(), code.into())
                }
                Some(code) if tokenizer.class() != TokenizerClass::Bart => {
                    configuration.remove(key);
                    log::warn!(
                        "{} cannot be set to a new language, so put the id of {code}'s tag first yourself",
                        tokenizer.class().name()
                    );
                }
                _ => {}
            }
        }
        json_file(&folder.join(name), &configuration)
    };
    tokenizer.files().map(write).collect()
}

/// The symbols that must stay whole, as `added_tokens_decoder` has them. It has one id for both sides,
/// so there is none if they differ in any.
fn whole_symbols(
    description: &Description,
    [source, target]: [&Dictionary; 2],
) -> Result<Option<Value>> {
    let tags = Tagging::of(&description.settings)?.added_symbols();
    if !tags.is_empty() {
        log::warn!(
            "Transformers will not add the languages' tags, such as {}: type the encoder's before the text, and give the decoder's as forced_bos_token_id",
            tags[0]
        );
    }
    let mut tokens = Map::new();
    for symbol in description.tokenizers.values().flat_map(Tokenizer::symbols).chain(&tags) {
        let Some(id) = source.find(symbol).filter(|&id| target.find(symbol) == Some(id)) else {
            return Ok(None);
        };
        tokens.insert(
            id.to_string(),
            json!({"content": symbol, "special": tags.contains(symbol), "normalized": false}),
        );
    }
    Ok(Some(tokens.into()))
}

pub(super) fn write(
    folder: &Path,
    description: &Description,
    longest: usize,
) -> Result<Vec<AtomicFile>> {
    let [Some(source), Some(target)] =
        DICTIONARY_ROLES.map(|role| description.dictionaries.get(role))
    else {
        log::warn!(
            "the model's file has no dictionaries, so neither has the export; --data names their folder"
        );
        return Ok(Vec::new());
    };
    let tokenizers = DICTIONARY_ROLES.map(|role| description.tokenizers.get(role));
    let stages = |tokenizer: Option<&Tokenizer>| {
        tokenizer
            .filter(|tokenizer| tokenizer.has_default_marks())
            .and_then(|tokenizer| Some((tokenizer.word_kind(), tokenizer.subword_file()?)))
    };
    let Sides { source: source_lang, target: target_lang } = languages(description);
    let file = |name: &str, bytes: &[u8]| AtomicFile::with_contents(&folder.join(name), bytes);
    let vocabularies = |names: [&str; 2], spell| {
        Ok::<_, crate::Error>(vec![
            json_file(&folder.join(names[0]), &vocabulary(source, spell))?,
            json_file(&folder.join(names[1]), &vocabulary(target, spell))?,
        ])
    };

    use {SubwordKind::*, WordKind::*};
    let whole = whole_symbols(description, [source, target])?;
    let has_none_whole = whole == Some(json!({}));
    let (mut files, mut configuration) = match tokenizers.map(stages) {
        [Some((Space, (Sentencepiece, source))), Some((Space, (Sentencepiece, target)))]
            if whole.is_some() =>
        {
            let mut files = vocabularies(["vocab.json", "target_vocab.json"], str::to_owned)?;
            files.extend([file("source.spm", &source)?, file("target.spm", &target)?]);
            (
                files,
                json!({
                    "tokenizer_class": "MarianTokenizer",
                    "separate_vocabs": true,
                    "source_lang": source_lang,
                    "target_lang": target_lang,
                    "model_max_length": longest,
                }),
            )
        }
        [Some((Moses, (SubwordNmt, codes))), Some((Moses, (SubwordNmt, _)))]
            if codes.starts_with(b"#version: 0.2") && has_none_whole =>
        {
            log::info!(
                "FSMTTokenizer also normalises punctuation, so typographic quotes and dashes get other ids there"
            );
            let mut files = vocabularies(["vocab-src.json", "vocab-tgt.json"], with_word_end)?;
            files.push(file("merges.txt", &codes)?);
            (
                files,
                json!({"tokenizer_class": "FSMTTokenizer", "langs": [source_lang, target_lang], "model_max_length": longest}),
            )
        }
        _ => {
            let mut files = vocabularies(["ids.source.json", "ids.target.json"], str::to_owned)?;
            for (role, tokenizer) in &description.tokenizers {
                log::warn!(
                    "Transformers has no tokenizer for these two sides; for the {role}'s ({}), use `ferroseq tokenizer` with tokenizer.{role}.json, and the ids in ids.{role}.json",
                    tokenizer.summary()
                );
                files
                    .push(file(&format!("tokenizer.{role}.json"), tokenizer.to_json().as_bytes())?);
            }
            return Ok(files);
        }
    };
    if !has_none_whole {
        configuration["added_tokens_decoder"] = whole.into();
    }
    files.push(json_file(&folder.join(CONFIGURATION), &configuration)?);
    Ok(files)
}
