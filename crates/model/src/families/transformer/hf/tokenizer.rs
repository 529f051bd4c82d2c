//! The dictionaries and tokenizers of an export, in the files of Transformers' tokenizer classes.

use std::path::Path;

use ferroseq_data::{AtomicFile, Dictionary, Sides, SubwordKind, Tokenizer, UNK, WordKind};
use serde_json::{Map, Value, json};

use super::configuration::{json_file, languages};
use crate::{DICTIONARY_ROLES, Description, Result};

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
pub(super) fn remove_earlier(folder: &Path) {
    let _ = std::fs::remove_file(folder.join(CONFIGURATION));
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
    let (mut files, configuration) = match tokenizers.map(stages) {
        [Some((Space, (Sentencepiece, source))), Some((Space, (Sentencepiece, target)))] => {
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
            if codes.starts_with(b"#version: 0.2") =>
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
    files.push(json_file(&folder.join(CONFIGURATION), &configuration)?);
    Ok(files)
}
