//! One side of a pre-trained model's tokenizer.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenizers::{NormalizedString, Normalizer};

use super::added_tokens::{added_tokens, content, listed_specials};
use super::class::{MBART50_LANGUAGES, TokenizerClass, m2m100_tags};
use super::files::{
    CONFIG, Files, PIECES, PIPELINE, SOURCE_PIECES, TARGET_PIECES, TARGET_VOCABULARY, VOCABULARY,
    damaged,
};
use super::folder;
use super::spelling::{to_symbol, to_token};
use crate::text::dictionary::SPECIALS;
use crate::text::tokenize::sentencepiece::{SentencePiece, is_whole_charsmap};
use crate::text::tokenize::symbols::{Segment, WholeSymbols};
use crate::{Dictionary, InputError, Result, Sides, UNK, split_typed_tag};

/// Four times the largest vocabulary in use.
const MAX_IDS: u32 = 1 << 20;

/// All that the tokenizer is made from, as a `tokenizer.LANG.json` has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PretrainedConfig {
    pub(super) class: TokenizerClass,
    /// Only Marian's two sides differ.
    pub(super) is_target: bool,
    pub(super) files: Files,
    /// For a symbol that has been added, the earlier ones from whose rows its own should start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) origins: BTreeMap<String, Vec<String>>,
}

impl PretrainedConfig {
    /// Both sides of the tokenizer in `folder`, whose class is `usual` unless it names one.
    pub(crate) fn read(folder: &Path, usual: &str) -> Result<Sides<Self>> {
        let (class, files) = folder::read(folder, usual)?;
        Ok(Self { class, is_target: false, files, origins: BTreeMap::new() }.sides())
    }

    pub(super) fn sides(self) -> Sides<Self> {
        let target = Self { is_target: self.class == TokenizerClass::Marian, ..self.clone() };
        Sides { source: Self { is_target: false, ..self }, target }
    }

    /// The name of the file of this side's SentencePiece model.
    pub(super) fn pieces_file(&self) -> &'static str {
        match self.class {
            TokenizerClass::Marian if self.is_target => TARGET_PIECES,
            TokenizerClass::Marian => SOURCE_PIECES,
            _ => PIECES,
        }
    }

    /// The name of the file of this side's ids.
    pub(super) fn vocabulary_file(&self) -> &'static str {
        let has_own = self.is_target && self.files.has(TARGET_VOCABULARY);
        if has_own { TARGET_VOCABULARY } else { VOCABULARY }
    }
}

enum Engine {
    Pipeline(Box<tokenizers::Tokenizer>),
    Pieces {
        model: Box<SentencePiece>,
        /// All that the text is cut at first.
        whole: WholeSymbols,
        /// Those of them that are printed.
        ordinary: WholeSymbols,
    },
}

/// A tokenizer of Transformers. It makes the tokens of the text alone; `</s>` and the language tags are
/// added with the ids.
pub struct PretrainedTokenizer {
    pub(super) config: PretrainedConfig,
    /// `tokenizer_config.json`.
    settings: Value,
    engine: Engine,
    /// By Transformers' ids. An id that is not in use has an empty one.
    pub(super) tokens: Vec<String>,
    /// The tokens that stand for no text.
    specials: HashSet<String>,
}

fn by_id(name: &str, ids: impl IntoIterator<Item = (String, u32)>) -> Result<Vec<String>> {
    let mut tokens = Vec::new();
    for (token, id) in ids {
        if id >= MAX_IDS {
            return Err(damaged(
                name,
                format!("{token:?} has the id {id}, and the limit is {MAX_IDS}"),
            ));
        }
        let id = id as usize;
        tokens.resize(tokens.len().max(id + 1), String::new());
        if !tokens[id].is_empty() && tokens[id] != token {
            return Err(damaged(name, format!("{token:?} and {:?} have one id, {id}", tokens[id])));
        }
        tokens[id] = token;
    }
    Ok(tokens)
}

/// The crate panics where a table of rules cannot be read, so each is read here first.
fn check_rules(normalizer: &Value) -> Result<()> {
    if normalizer["type"] == "Precompiled" {
        let table = normalizer["precompiled_charsmap"]
            .as_str()
            .and_then(|text| BASE64_STANDARD.decode(text).ok());
        if !table.is_some_and(|table| is_whole_charsmap(&table)) {
            return Err(damaged(PIPELINE, "its precompiled_charsmap cannot be read"));
        }
    }
    normalizer["normalizers"].as_array().into_iter().flatten().try_for_each(check_rules)
}

fn load_pipeline(files: &Files) -> Result<tokenizers::Tokenizer> {
    #[derive(Deserialize)]
    struct Stages {
        #[serde(default)]
        normalizer: Value,
    }
    check_rules(&files.json::<Stages>(PIPELINE)?.normalizer)?;
    let mut pipeline = tokenizers::Tokenizer::from_bytes(files.get(PIPELINE)?)
        .map_err(|cause| damaged(PIPELINE, cause))?;
    // A saved tokenizer keeps the limits of its last call.
    pipeline.with_padding(None).with_truncation(None).map_err(|cause| damaged(PIPELINE, cause))?;
    // Encoding can fail only for want of an unknown token, so that is tried once.
    pipeline.encode_fast("\u{10FFFD}", false).map_err(|cause| damaged(PIPELINE, cause))?;
    Ok(pipeline)
}

impl PretrainedTokenizer {
    pub(crate) fn new(config: PretrainedConfig) -> Result<Self> {
        let settings = Value::Object(config.files.json(CONFIG)?);
        let mut specials: HashSet<String> = SPECIALS.into_iter().map(str::to_owned).collect();
        specials.extend(listed_specials(&settings).map(str::to_owned));
        let (engine, tokens) = if config.class.has_pipeline() {
            let pipeline = load_pipeline(&config.files)?;
            let added = pipeline.get_added_tokens_decoder().into_values();
            specials.extend(added.filter(|token| token.special).map(|token| token.content));
            let tokens = by_id(PIPELINE, pipeline.get_vocab(true))?;
            (Engine::Pipeline(Box::new(pipeline)), tokens)
        } else {
            Self::of_pieces(&config, &settings, &mut specials)?
        };
        if let Some(missing) =
            SPECIALS[1..].iter().find(|&&own| tokens.iter().all(|token| token != own))
        {
            return Err(damaged("the tokenizer's vocabulary", format!("it has no {missing}")));
        }
        Ok(Self { config, settings, engine, tokens, specials })
    }

    fn of_pieces(
        config: &PretrainedConfig,
        settings: &Value,
        specials: &mut HashSet<String>,
    ) -> Result<(Engine, Vec<String>)> {
        let name = config.vocabulary_file();
        let mut ids: BTreeMap<String, u32> = config.files.json(name)?;
        if config.class == TokenizerClass::M2m100 {
            for (tag, id) in m2m100_tags(settings)?.into_iter().zip(ids.len() as u32..) {
                specials.insert(tag.clone());
                ids.insert(tag, id);
            }
        }
        let mut ordinary = Vec::new();
        for (id, token) in added_tokens(settings) {
            let Some(text) = content(token) else { continue };
            // The ids that are listed are the source's.
            if name == VOCABULARY {
                ids.entry(text.to_owned()).or_insert(id);
            }
            if token["special"] == true {
                specials.insert(text.to_owned());
            } else if !specials.contains(text) {
                ordinary.push(text.to_owned());
            }
        }
        specials.retain(|token| ids.contains_key(token));
        let model = SentencePiece::parse(config.files.get(config.pieces_file())?)
            .map_err(|error| error.within(config.pieces_file()))?;
        let engine = Engine::Pieces {
            model: Box::new(model),
            whole: WholeSymbols::new(specials.iter().chain(&ordinary).cloned())?,
            ordinary: WholeSymbols::new(ordinary)?,
        };
        Ok((engine, by_id(name, ids)?))
    }

    /// Its class in Transformers.
    pub fn class(&self) -> TokenizerClass {
        self.config.class
    }

    /// The number of its ids.
    pub fn size(&self) -> usize {
        self.tokens.len()
    }

    /// Whether it is the target's side of a tokenizer whose sides differ.
    pub fn is_target(&self) -> bool {
        self.config.is_target
    }

    /// A text in its `tokenizer_config.json`, such as `src_lang`.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings[key].as_str()
    }

    /// The name and the contents of each file that Transformers loads it from.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.config.files.iter()
    }

    /// The symbols from whose rows those of an added `symbol` should start, if it has been added.
    pub fn origins(&self, symbol: &str) -> Option<&[String]> {
        self.config.origins.get(symbol).map(|origins| &**origins)
    }

    /// The codes of the languages that it has a tag for.
    pub fn languages(&self) -> Vec<&str> {
        let mut codes: Vec<&str> = match self.class() {
            TokenizerClass::Marian => {
                let tokens = self.tokens.iter();
                tokens.filter_map(|token| token.strip_prefix(">>")?.strip_suffix("<<")).collect()
            }
            TokenizerClass::M2m100 => {
                let tokens = self.specials.iter();
                tokens.filter_map(|token| token.strip_prefix("__")?.strip_suffix("__")).collect()
            }
            TokenizerClass::Nllb | TokenizerClass::Mbart50 => self
                .specials
                .iter()
                .filter(|token| !token.starts_with('<'))
                .map(|code| &**code)
                .collect(),
            TokenizerClass::Bart => Vec::new(),
        };
        codes.sort_unstable();
        codes
    }

    /// Whether its class can be set to a `language`. Two of them know only their own.
    pub fn takes_language(&self, language: &str) -> bool {
        match self.class() {
            TokenizerClass::Marian | TokenizerClass::Nllb => true,
            TokenizerClass::Bart => false,
            TokenizerClass::Mbart50 => {
                MBART50_LANGUAGES.split_whitespace().any(|own| own == language)
            }
            TokenizerClass::M2m100 => {
                let tags = m2m100_tags(&self.settings).unwrap_or_default();
                self.class().tag(language).is_some_and(|tag| tags.contains(&tag))
            }
        }
    }

    /// The symbol of each of a model's `rows`, in Transformers' order. A row without a token gets a
    /// made-up one, and a token without a row is left out.
    pub fn symbols(&self, rows: usize) -> Vec<String> {
        let mut seen = HashSet::default();
        let symbol = |id: usize| match self.tokens.get(id) {
            Some(token) if !token.is_empty() && seen.insert(token) => to_symbol(token).into_owned(),
            _ => format!("madeupword{id}"),
        };
        (0..rows).map(symbol).collect()
    }

    /// Those symbols in the same order, but after the four special ones.
    pub fn dictionary(&self, rows: usize) -> Result<Dictionary> {
        let symbols = self.symbols(rows);
        if let Some(missing) =
            SPECIALS[1..].iter().find(|&own| symbols.iter().all(|symbol| symbol != own))
        {
            return Err(InputError::new(
                format!("the model has {rows} rows, and the tokenizer's {missing} is beyond them"),
                "use the tokenizer that the model was trained with",
            ));
        }
        let mut dictionary = Dictionary::with_specials();
        for symbol in symbols.iter().filter(|symbol| !SPECIALS.contains(&symbol.as_str())) {
            dictionary.push(symbol, 1);
        }
        Ok(dictionary)
    }

    /// A line's symbols, separated by spaces.
    pub(crate) fn encode(&self, line: &str) -> String {
        let tokens = self.tokens_of(line);
        tokens.iter().map(|token| to_symbol(token)).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn tokens_of(&self, line: &str) -> Vec<String> {
        let (model, whole) = match &self.engine {
            Engine::Pieces { model, whole, .. } => (model, whole),
            Engine::Pipeline(pipeline) => {
                let Ok(encoding) = pipeline.encode_fast(line, false) else {
                    return vec![SPECIALS[UNK as usize].to_owned()];
                };
                return encoding
                    .get_ids()
                    .iter()
                    .map(|&id| self.tokens[id as usize].clone())
                    .collect();
            }
        };
        let mut tokens = Vec::new();
        for segment in whole.split(line) {
            let mut text = match segment {
                Segment::Text(text) => text,
                Segment::Symbol(symbol) => {
                    tokens.push(symbol.to_owned());
                    continue;
                }
            };
            if self.class() == TokenizerClass::Marian
                && let Some((tag, rest)) = split_typed_tag(text)
            {
                tokens.push(tag.to_owned());
                text = rest;
            }
            let pieces = model.encode(text);
            tokens.extend(pieces.split(' ').filter(|piece| !piece.is_empty()).map(str::to_owned));
        }
        tokens
    }

    /// A line as it is before it is split, with the characters that have no token.
    pub(super) fn normalized(&self, line: &str) -> String {
        let Engine::Pipeline(pipeline) = &self.engine else { return self.tokens_of(line).concat() };
        let mut text = NormalizedString::from(line);
        match pipeline.get_normalizer().map(|normalizer| normalizer.normalize(&mut text)) {
            Some(Ok(())) => text.get().to_owned(),
            None | Some(Err(_)) => line.to_owned(),
        }
    }

    /// The text of some symbols, as Transformers gives it with `skip_special_tokens`, on one line.
    pub(crate) fn decode(&self, symbols: &str) -> String {
        let tokens = symbols.split(' ').map(to_token).filter(|token| {
            !token.is_empty()
                && !self.specials.contains(&**token)
                && !token.starts_with("madeupword")
        });
        let text = match &self.engine {
            Engine::Pieces { model, ordinary, .. } => ordinary
                .decode(&tokens.collect::<Vec<_>>().join(" "), |pieces| model.decode(pieces)),
            Engine::Pipeline(pipeline) => {
                let tokens: Vec<_> = tokens.map(String::from).collect();
                let decoder = pipeline.get_decoder();
                let text =
                    decoder.and_then(|own| tokenizers::Decoder::decode(own, tokens.clone()).ok());
                text.unwrap_or_else(|| tokens.join(" "))
            }
        };
        let mut text = text.replace(['\n', '\r'], " ").trim().to_owned();
        // Transformers leaves this out for a BPE of the `tokenizers` crate.
        let is_bpe = matches!(self.class(), TokenizerClass::Nllb | TokenizerClass::Bart);
        if self.settings["clean_up_tokenization_spaces"] == true && !is_bpe {
            for spaced in [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"] {
                text = text.replace(spaced, spaced.trim());
            }
        }
        text
    }
}
