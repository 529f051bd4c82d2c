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
use crate::{InputError, Lines, Result};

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
    Sentencepiece { model_base64: String },
    SubwordNmt { codes: String, separator: String },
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
}

enum Words {
    Moses(Box<Moses>),
    Newmm(Newmm),
}

pub(super) enum Subwords {
    SentencePiece(SentencePiece),
    Merges(Merges),
}

/// The tokenizer of one language.
#[derive(Clone)]
pub struct Tokenizer {
    config: TokenizerConfig,
    words: Option<Arc<Words>>,
    subwords: Option<Arc<Subwords>>,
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
        let version =
            if matches!(words, Some(WordConfig::Moses { own_rules: true, .. })) { 2 } else { 1 };
        let config = TokenizerConfig { ferroseq_tokenizer: version, words, subwords: None };
        Self { config, words: word_stage.map(Arc::new), subwords: None }.with_subwords(subwords)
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
            None => None,
        };
        Ok(Self {
            config: TokenizerConfig { subwords, ..self.config.clone() },
            words: self.words.clone(),
            subwords: stage.map(Arc::new),
        })
    }

    /// The word stage as version 1 of the format had it, and the same subword stage.
    pub(crate) fn in_first_version(&self) -> Result<Self> {
        let mut words = self.config.words.clone();
        if let Some(WordConfig::Moses { own_rules, .. }) = &mut words {
            *own_rules = false;
        }
        Ok(Self::new(words, None)?.followed_by(self.clone()))
    }

    /// This one's word stage, and `other`'s subword stage.
    pub(crate) fn followed_by(self, other: Self) -> Self {
        Self {
            config: TokenizerConfig { subwords: other.config.subwords, ..self.config },
            subwords: other.subwords,
            words: self.words,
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
        Self::new(config.words, config.subwords)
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
        });
        let stages: Vec<_> = words.into_iter().chain(subwords).collect();
        if stages.is_empty() { "white space".to_owned() } else { stages.join(", then ") }
    }

    /// A line's tokens, separated by spaces.
    pub fn encode(&self, line: &str) -> String {
        let words = match self.words.as_deref() {
            Some(Words::Moses(moses)) => moses.split(line),
            Some(Words::Newmm(newmm)) => newmm.split(line),
            None => line.to_owned(),
        };
        match self.subwords.as_deref() {
            Some(Subwords::SentencePiece(model)) => model.encode(&words),
            Some(Subwords::Merges(merges)) => merges.encode(&words),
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
        let words = match self.subwords.as_deref() {
            Some(Subwords::SentencePiece(model)) => model.decode(tokens),
            Some(Subwords::Merges(merges)) => merges.decode(tokens),
            None => tokens.to_owned(),
        };
        match self.words.as_deref() {
            Some(Words::Moses(moses)) => moses.join(&words),
            Some(Words::Newmm(_)) => Newmm::join(&words),
            None => words,
        }
    }
}
