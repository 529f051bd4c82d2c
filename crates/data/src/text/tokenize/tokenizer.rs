//! The tokenizer of one language, and the JSON in which it is stored.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::kinds::{SubwordKind, WordKind};
use super::merges::{Merges, from_fastbpe};
use super::moses::Moses;
use super::newmm::Newmm;
use super::sentencepiece::SentencePiece;
use super::symbols::WholeSymbols;
use super::transformers::{PretrainedConfig, PretrainedTokenizer};
use crate::{InputError, Lines, Result, Sides};

/// A tokenizer is written in the lowest version that can describe it.
const FORMAT_VERSION: u32 = 2;

/// The stage that splits text into words, with all that it needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum WordConfig {
    Moses {
        language: String,
        splits_dashes: bool,
        escapes: bool,
        /// Since version 2: the language's own abbreviations, where version 1 had English ones.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        own_rules: bool,
    },
    Newmm {
        words: String,
    },
}

/// The stage that splits words into subwords, with all that it needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum SubwordConfig {
    Sentencepiece {
        model_base64: String,
    },
    SubwordNmt {
        codes: String,
        separator: String,
    },
    /// Since version 2.
    Transformers(PretrainedConfig),
}

impl SubwordConfig {
    /// `model` is the contents of a `.model` file or of a file of codes.
    pub(crate) fn new(kind: SubwordKind, model: &[u8], separator: &str) -> Self {
        match kind {
            SubwordKind::Sentencepiece => {
                Self::Sentencepiece { model_base64: BASE64_STANDARD.encode(model) }
            }
            SubwordKind::Fastbpe => Self::SubwordNmt {
                codes: from_fastbpe(&String::from_utf8_lossy(model)),
                separator: separator.to_owned(),
            },
            SubwordKind::SubwordNmt => Self::SubwordNmt {
                codes: String::from_utf8_lossy(model).into_owned(),
                separator: separator.to_owned(),
            },
        }
    }
}

/// The contents of a `tokenizer.LANG.json`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "struct Recipe")] // Errors quote the format's first name.
struct TokenizerConfig {
    ferroseq_tokenizer: u32,
    words: Option<WordConfig>,
    subwords: Option<SubwordConfig>,
    /// Since version 2: symbols that stay whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    symbols: Vec<String>,
}

impl TokenizerConfig {
    /// With the lowest version that can describe it.
    fn versioned(self) -> Self {
        let is_later = matches!(self.words, Some(WordConfig::Moses { own_rules: true, .. }))
            || matches!(self.subwords, Some(SubwordConfig::Transformers(_)))
            || !self.symbols.is_empty();
        Self { ferroseq_tokenizer: if is_later { 2 } else { 1 }, ..self }
    }
}

enum Words {
    Moses(Box<Moses>),
    Newmm(Newmm),
}

pub(super) enum Subwords {
    SentencePiece(SentencePiece),
    Merges(Merges),
    Transformers(PretrainedTokenizer),
}

/// The tokenizer of one language.
#[derive(Clone)]
pub struct Tokenizer {
    config: TokenizerConfig,
    words: Option<Arc<Words>>,
    subwords: Option<Arc<Subwords>>,
    symbols: WholeSymbols,
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.summary())
    }
}

impl PartialEq for Tokenizer {
    fn eq(&self, other: &Self) -> bool {
        self.config == other.config
    }
}

impl Tokenizer {
    pub(crate) fn new(words: Option<WordConfig>, subwords: Option<SubwordConfig>) -> Result<Self> {
        let word_stage = words.as_ref().map(|config| match config {
            WordConfig::Moses { language, splits_dashes, escapes, own_rules } => {
                Words::Moses(Box::new(Moses::new(language, *own_rules, *splits_dashes, *escapes)))
            }
            WordConfig::Newmm { words } => Words::Newmm(Newmm::new(words)),
        });
        let config =
            TokenizerConfig { ferroseq_tokenizer: 1, words, subwords: None, symbols: Vec::new() };
        let symbols = WholeSymbols::default();
        Self { config, words: word_stage.map(Arc::new), subwords: None, symbols }
            .with_subwords(subwords)
    }

    /// Both sides of the tokenizer in the `folder` of a model of Transformers. Its class is `usual`
    /// unless it names one.
    #[doc(hidden)]
    pub fn of_transformers(folder: &Path, usual: &str) -> Result<Sides<Self>> {
        Self::of_pretrained(PretrainedConfig::read(folder, usual)?)
            .map_err(|error| error.within(folder.display()))
    }

    pub(super) fn of_pretrained(configs: Sides<PretrainedConfig>) -> Result<Sides<Self>> {
        let of_side = |config| Self::new(None, Some(SubwordConfig::Transformers(config)));
        let is_shared = configs.source == configs.target;
        let source = of_side(configs.source)?;
        let target = if is_shared { source.clone() } else { of_side(configs.target)? };
        Ok(Sides { source, target })
    }

    /// What it is, if it is a pre-trained model's.
    #[doc(hidden)]
    pub fn pretrained(&self) -> Option<&PretrainedTokenizer> {
        match self.subwords.as_deref() {
            Some(Subwords::Transformers(tokenizer)) => Some(tokenizer),
            _ => None,
        }
    }

    /// The same, but keeping these `symbols` whole too.
    pub(crate) fn with_symbols(mut self, symbols: &[String]) -> Result<Self> {
        self.config.symbols.extend_from_slice(symbols);
        self.config.symbols.sort();
        self.config.symbols.dedup();
        self.symbols = WholeSymbols::new(self.config.symbols.clone())?;
        Ok(Self { config: self.config.versioned(), ..self })
    }

    /// The symbols that it keeps whole.
    #[doc(hidden)]
    pub fn symbols(&self) -> &[String] {
        &self.config.symbols
    }

    /// The same word stage, with another subword stage.
    pub(crate) fn with_subwords(&self, subwords: Option<SubwordConfig>) -> Result<Self> {
        let stage = match &subwords {
            Some(SubwordConfig::SubwordNmt { codes, separator }) => {
                Some(Subwords::Merges(Merges::parse(codes, separator)?))
            }
            Some(SubwordConfig::Sentencepiece { model_base64 }) => {
                let model = BASE64_STANDARD.decode(model_base64).unwrap_or_default();
                Some(Subwords::SentencePiece(SentencePiece::parse(&model)?))
            }
            Some(SubwordConfig::Transformers(config)) => {
                Some(Subwords::Transformers(PretrainedTokenizer::new(config.clone())?))
            }
            None => None,
        };
        Ok(Self {
            config: TokenizerConfig { subwords, ..self.config.clone() }.versioned(),
            words: self.words.clone(),
            symbols: self.symbols.clone(),
            subwords: stage.map(Arc::new),
        })
    }

    /// The word stage as version 1 of the format had it, and the same subword stage.
    pub(crate) fn in_first_version(&self) -> Result<Self> {
        let mut words = self.config.words.clone();
        if let Some(WordConfig::Moses { own_rules, .. }) = &mut words {
            *own_rules = false;
        }
        Self::new(words, None)?.followed_by(self.clone()).with_symbols(self.symbols())
    }

    /// This one's symbols and word stage, and `other`'s subword stage.
    pub(crate) fn followed_by(self, other: Self) -> Self {
        Self {
            config: TokenizerConfig { subwords: other.config.subwords, ..self.config }.versioned(),
            subwords: other.subwords,
            ..self
        }
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let damaged = |cause| {
            InputError::new(
                format!("the tokenizer is damaged: {cause}"),
                "copy it again, or run `preprocess` again",
            )
        };
        let config: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if let Some(newer) =
            config["ferroseq_tokenizer"].as_u64().filter(|&version| version > FORMAT_VERSION.into())
        {
            return Err(InputError::new(
                format!(
                    "the tokenizer's format is version {newer}, and this ferroseq reads up to {FORMAT_VERSION}"
                ),
                "update ferroseq",
            ));
        }
        let config: TokenizerConfig = serde_json::from_value(config).map_err(damaged)?;
        Self::new(config.words, config.subwords)?.with_symbols(&config.symbols)
    }

    /// Reads a `tokenizer.LANG.json`.
    pub fn load(path: &Path) -> Result<Self> {
        if path.extension().is_some_and(|ending| ending == "model" || ending == "codes") {
            return Err(InputError::settings(
                format!("{} is only a subword model", path.display()),
                "name the .json beside it, or give this to --sentencepiece-model or --bpe-codes",
            ));
        }
        Self::from_json(&Lines::open(path)?.read_all()?)
            .map_err(|error| error.within(path.display()))
    }

    /// All that the tokenizer needs, its models included.
    pub fn to_json(&self) -> String {
        serde_json::json!(self.config).to_string()
    }

    /// The kind of the subword stage, and its model as its own tool stores it.
    #[doc(hidden)]
    pub fn subword_file(&self) -> Option<(SubwordKind, Vec<u8>)> {
        Some(match self.config.subwords.as_ref()? {
            SubwordConfig::Sentencepiece { model_base64 } => (
                SubwordKind::Sentencepiece,
                BASE64_STANDARD.decode(model_base64).unwrap_or_default(),
            ),
            SubwordConfig::SubwordNmt { codes, .. } => {
                (SubwordKind::SubwordNmt, codes.clone().into_bytes())
            }
            SubwordConfig::Transformers(_) => return None,
        })
    }

    /// The kind of the word stage.
    #[doc(hidden)]
    pub fn word_kind(&self) -> WordKind {
        match self.config.words {
            Some(WordConfig::Moses { .. }) => WordKind::Moses,
            Some(WordConfig::Newmm { .. }) => WordKind::Newmm,
            None => WordKind::Space,
        }
    }

    /// Whether Moses, if that is the word stage, splits at dashes and escapes XML, as it does by
    /// default; and whether subword-nmt, if that is the other, marks subwords with `@@`.
    #[doc(hidden)]
    pub fn has_default_marks(&self) -> bool {
        let words_are_default = match self.config.words {
            Some(WordConfig::Moses { splits_dashes, escapes, .. }) => splits_dashes && escapes,
            _ => true,
        };
        let subwords_are_default = match &self.config.subwords {
            Some(SubwordConfig::SubwordNmt { separator, .. }) => separator == "@@",
            _ => true,
        };
        words_are_default && subwords_are_default
    }

    /// A description of its stages, such as `Moses (en), then subword-nmt (8000 merges)`.
    pub fn summary(&self) -> String {
        let words = self.config.words.as_ref().map(|words| match words {
            WordConfig::Moses { language, .. } => format!("Moses ({language})"),
            WordConfig::Newmm { words } => format!("newmm ({} words)", words.lines().count()),
        });
        let subwords = self.subwords.as_deref().map(|subwords| match subwords {
            Subwords::SentencePiece(model) => format!("SentencePiece ({} pieces)", model.size()),
            Subwords::Merges(merges) => format!("subword-nmt ({} merges)", merges.count()),
            Subwords::Transformers(own) => {
                format!("{} ({} tokens)", own.class().name(), own.size())
            }
        });
        let stages: Vec<_> = words.into_iter().chain(subwords).collect();
        let stages =
            if stages.is_empty() { "white space".to_owned() } else { stages.join(", then ") };
        match self.symbols() {
            [] => stages,
            symbols => format!("{stages}, keeping {} whole", symbols.join(" ")),
        }
    }

    /// A line's tokens, separated by spaces.
    pub fn encode(&self, line: &str) -> String {
        self.symbols.encode(line, |text| self.encode_text(text))
    }

    fn encode_text(&self, line: &str) -> String {
        let words = match self.words.as_deref() {
            Some(Words::Moses(moses)) => moses.split(line),
            Some(Words::Newmm(newmm)) => newmm.split(line),
            None => line.to_owned(),
        };
        match self.subwords.as_deref() {
            Some(Subwords::SentencePiece(model)) => model.encode(&words),
            Some(Subwords::Merges(merges)) => merges.encode(&words),
            Some(Subwords::Transformers(own)) => own.encode(&words),
            None => words,
        }
    }

    /// Every piece that a SentencePiece model can make of text that it knows.
    pub(crate) fn pieces(&self) -> &[String] {
        match self.subwords.as_deref() {
            Some(Subwords::SentencePiece(model)) => model.pieces(),
            _ => &[],
        }
    }

    pub(super) fn subword_stage(&self) -> Option<Arc<Subwords>> {
        self.subwords.clone()
    }

    /// Whether it has a subword stage.
    pub(crate) fn has_subwords(&self) -> bool {
        self.subwords.is_some()
    }

    /// The plain text of some tokens.
    pub fn decode(&self, tokens: &str) -> String {
        self.symbols.decode(tokens, |tokens| self.decode_text(tokens))
    }

    fn decode_text(&self, tokens: &str) -> String {
        let words = match self.subwords.as_deref() {
            Some(Subwords::SentencePiece(model)) => model.decode(tokens),
            Some(Subwords::Merges(merges)) => merges.decode(tokens),
            Some(Subwords::Transformers(own)) => own.decode(tokens),
            None => tokens.to_owned(),
        };
        match self.words.as_deref() {
            Some(Words::Moses(moses)) => moses.join(&words),
            Some(Words::Newmm(_)) => Newmm::join(&words),
            None => words,
        }
    }
}
