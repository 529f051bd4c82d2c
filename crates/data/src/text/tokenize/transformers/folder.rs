//! Reading a tokenizer from a model's folder. Transformers has saved them in several layouts, which all
//! become today's: a `tokenizer_config.json` that lists every added token, and the class's own files.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use super::added_tokens::{added_token, content, listed_specials};
use super::class::TokenizerClass;
use super::conversion;
use super::files::{
    CONFIG, Files, MAX_FILE_BYTES, PIECES, PIPELINE, SOURCE_PIECES, TARGET_PIECES,
    TARGET_VOCABULARY, VOCABULARY, damaged,
};
use crate::{ErrorKind, InputError, Lines, Result, map_file};

const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const MERGES: &str = "merges.txt";

/// Every file that a tokenizer may be read from.
pub const TOKENIZER_FILES: [&str; 10] = [
    CONFIG,
    SPECIAL_TOKENS,
    ADDED_TOKENS,
    PIPELINE,
    VOCABULARY,
    TARGET_VOCABULARY,
    MERGES,
    SOURCE_PIECES,
    TARGET_PIECES,
    PIECES,
];

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let too_large = || {
        InputError::new(
            format!("{} has more than {MAX_FILE_BYTES} bytes, which is the limit", path.display()),
            "check that it is the model's own file",
        )
    };
    if path.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        return Err(too_large());
    }
    if path.extension().is_some_and(|ending| ending == "spm" || ending == "model") {
        return Ok(map_file(path)?.to_vec());
    }
    let mut bytes = Vec::new();
    let mut text = Lines::open(path)?.into_bytes().take(MAX_FILE_BYTES + 1);
    text.read_to_end(&mut bytes).map_err(|cause| InputError::io("read", path, &cause))?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// The JSON object in a file of a model's folder, if there is such a file.
pub fn read_json(path: &Path) -> Result<Option<Value>> {
    if !path.exists() {
        return Ok(None);
    }
    let name = path.display().to_string();
    let object =
        serde_json::from_slice(&read_file(path)?).map_err(|cause| damaged(&name, cause))?;
    Ok(Some(Value::Object(object)))
}

fn read_config(folder: &Path) -> Result<Value> {
    let mut config = read_json(&folder.join(CONFIG))?.unwrap_or_else(|| json!({}));
    if config["added_tokens_decoder"].is_object() {
        return Ok(config);
    }
    if let Some(Value::Object(specials)) = read_json(&folder.join(SPECIAL_TOKENS))? {
        for (role, token) in specials {
            config[&role] = content(&token).map_or_else(|| token.clone(), Value::from);
        }
    }
    if let Some(Value::Object(added)) = read_json(&folder.join(ADDED_TOKENS))? {
        let describe = |(token, id): (&String, &Value)| {
            let is_special = listed_specials(&config).any(|special| special == token);
            (id.to_string(), added_token(token, is_special || token == "<mask>"))
        };
        config["added_tokens_decoder"] = Value::Object(added.iter().map(describe).collect());
    }
    Ok(config)
}

fn refuse_unsupported(config: &Value) -> Result<()> {
    let refuse = |key: &str, help: &str| {
        Err(InputError::new(
            format!("the tokenizer's {key} {} is not supported", config[key]),
            help,
        ))
    };
    for (role, usual) in [("eos_token", "</s>"), ("pad_token", "<pad>"), ("unk_token", "<unk>")] {
        if content(&config[role]).is_some_and(|token| token != usual) {
            return refuse(role, &format!("it can only be {usual}"));
        }
    }
    if config["legacy_behaviour"] == true {
        return refuse("legacy_behaviour", "such a model has its language tags after `</s>`");
    }
    if config["sp_model_kwargs"].as_object().is_some_and(|options| !options.is_empty()) {
        return refuse("sp_model_kwargs", "remove it from tokenizer_config.json");
    }
    Ok(())
}

/// The tokenizer in `folder`. Its class is `usual` unless its configuration names one.
pub(super) fn read(folder: &Path, usual: &str) -> Result<(TokenizerClass, Files)> {
    let mut config = read_config(folder)?;
    let within = |error: InputError| error.within(folder.display());
    let class = TokenizerClass::of_name(config["tokenizer_class"].as_str().unwrap_or(usual))
        .map_err(within)?;
    refuse_unsupported(&config).map_err(within)?;
    config["tokenizer_class"] = class.name().into();
    // CTranslate2 needs this token, and the class has no default for it.
    if class == TokenizerClass::Mbart50 && config["bos_token"].is_null() {
        config["bos_token"] = "<s>".into();
    }
    if let Some(config) = config.as_object_mut() {
        // Old versions kept the paths that they had read.
        config.retain(|key, _| !key.ends_with("_file") && key != "name_or_path");
    }

    let read = |name: &str| {
        let path = folder.join(name);
        if path.exists() {
            return read_file(&path);
        }
        let other = if class.has_pipeline() { format!(" or {PIPELINE}") } else { String::new() };
        Err(InputError::new(
            format!("{} has no {name}{other}, which {} needs", folder.display(), class.name()),
            "copy the tokenizer's files into it, as the tokenizer's `save_pretrained` does",
        )
        .with_kind(ErrorKind::NotFound))
    };
    let mut files = Files::default();
    let names: &[&str] = match class {
        TokenizerClass::Marian if config["separate_vocabs"] == true => {
            &[SOURCE_PIECES, TARGET_PIECES, VOCABULARY, TARGET_VOCABULARY]
        }
        TokenizerClass::Marian => &[SOURCE_PIECES, TARGET_PIECES, VOCABULARY],
        TokenizerClass::M2m100 => &[PIECES, VOCABULARY],
        _ if folder.join(PIPELINE).exists() => &[PIPELINE],
        TokenizerClass::Bart => {
            let pipeline = conversion::of_merges(&read(VOCABULARY)?, &read(MERGES)?, &config);
            files.insert_json(PIPELINE, &pipeline.map_err(within)?);
            &[]
        }
        TokenizerClass::Nllb | TokenizerClass::Mbart50 => {
            let pipeline = conversion::of_sentencepiece(class, &read(PIECES)?, &config);
            files.insert_json(PIPELINE, &pipeline.map_err(within)?);
            &[]
        }
    };
    for name in names {
        files.insert(name, read(name)?);
    }
    files.insert_json(CONFIG, &config);
    Ok((class, files))
}
