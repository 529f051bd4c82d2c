//! The flags that choose tokenizers.

use std::path::{Path, PathBuf};

use super::kinds::{SubwordKind, WordKind};
use super::merges::has_counts;
use super::moses::FIRST_LANGUAGES;
use super::prefixes::Prefixes;
use super::symbols::check_symbol;
use super::tokenizer::{SubwordConfig, Tokenizer, WordConfig};
use crate::{InputError, Lines, Result, map_file};

/// A model of a million pieces takes half of this.
const MAX_MODEL_BYTES: u64 = 32 << 20;

/// fairseq's tokenizer flags.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Tokenizers")]
pub struct TokenizerOptions {
    /// How text is split into words
    #[arg(long, value_name = "NAME")]
    pub(crate) tokenizer: Option<WordKind>,
    /// How words are split into subwords
    #[arg(long, value_name = "NAME")]
    pub(crate) bpe: Option<SubwordKind>,
    /// The .model file for --bpe sentencepiece
    #[arg(long, value_name = "FILE", alias = "sentencepiece-vocab", conflicts_with = "bpe_codes")]
    sentencepiece_model: Option<PathBuf>,
    /// The codes for --bpe subword_nmt or fastbpe
    #[arg(long, value_name = "FILE")]
    bpe_codes: Option<PathBuf>,
    /// What subword_nmt puts at the end of a word's inner pieces [default: @@]
    #[arg(long, value_name = "TEXT")]
    bpe_separator: Option<String>,
    /// Moses: do not split words at hyphens
    #[arg(long)]
    moses_no_dash_splits: bool,
    /// Moses: do not turn quotes, brackets and ampersands into XML entities
    #[arg(long)]
    moses_no_escape: bool,
    /// newmm: a file with a Thai word on each line, such as PyThaiNLP's words_th.txt
    #[arg(long, value_name = "FILE")]
    word_list: Option<PathBuf>,
    /// Symbols that are never split, as in ">>pt<<,>>de<<"
    #[arg(long, value_name = "SYMBOLS", value_delimiter = ',', action = clap::ArgAction::Set)]
    user_defined_symbols: Vec<String>,
}

impl TokenizerOptions {
    /// The same as `--tokenizer moses` and no other flag.
    pub fn moses() -> Self {
        Self { tokenizer: Some(WordKind::Moses), ..Self::default() }
    }

    /// The subword stage's kind, which a model's flag implies.
    #[doc(hidden)]
    pub fn subword_kind(&self) -> Result<Option<SubwordKind>> {
        let implied = (self.sentencepiece_model.as_ref().map(|_| SubwordKind::Sentencepiece))
            .or(self.bpe_codes.as_ref().map(|_| SubwordKind::SubwordNmt));
        if implied.is_some() && self.bpe.is_some() && implied != self.bpe.map(SubwordKind::stored) {
            return Err(InputError::settings(
                "--bpe names one kind of subwords, and the model's flag another",
                "sentencepiece takes --sentencepiece-model, and subword_nmt and fastbpe --bpe-codes",
            ));
        }
        Ok(self.bpe.or(implied))
    }

    pub(crate) fn subword_model(&self) -> Option<&Path> {
        self.sentencepiece_model.as_deref().or(self.bpe_codes.as_deref())
    }

    /// The file that the word stage reads, if any.
    #[doc(hidden)]
    pub fn word_files(&self) -> impl Iterator<Item = &Path> {
        self.word_list.as_deref().into_iter()
    }

    /// All the files that the flags name.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.word_files().chain(self.subword_model())
    }

    /// The tokenizer that the flags ask for, if they ask for one.
    pub fn build(&self, language: &str) -> Result<Option<Tokenizer>> {
        let words = self.word_stage(language)?;
        match (self.subword_kind()?, self.subword_model()) {
            (Some(kind), Some(path)) => self.add_subword_file(&words, kind, path).map(Some),
            (Some(_), None) => Err(InputError::settings(
                "--bpe is given without its model",
                "add --sentencepiece-model or --bpe-codes; `tokenizer train` makes one",
            )),
            (None, _) if self.tokenizer.is_none() && self.user_defined_symbols.is_empty() => {
                Ok(None)
            }
            (None, _) => Ok(Some(words)),
        }
    }

    /// Like [`build`](Self::build), but a stage that the flags do not name is the `stored` one's.
    #[doc(hidden)]
    pub fn build_on(&self, language: &str, stored: Option<Tokenizer>) -> Result<Option<Tokenizer>> {
        let Some(stored) = stored else { return self.build(language) };
        self.refuse_unused_word_list(&[self.tokenizer])?;
        let kept = self.subword_model().is_none()
            && self.bpe.is_none_or(|kind| {
                stored.subword_file().is_some_and(|(stored_kind, _)| stored_kind == kind.stored())
            });
        let subwords = if kept { Some(stored.clone()) } else { self.build(language)? };
        let mut words = stored;
        if self.tokenizer.is_some() {
            // Flags that only repeat how a stored tokenizer was made must not change it.
            let named = self.words(self.tokenizer, language)?.with_symbols(words.symbols())?;
            if named.in_first_version()? != words.with_subwords(None)? {
                words = named;
            }
        }
        let words = words.with_symbols(&self.symbols()?)?;
        Ok(subwords.map(|subwords| words.followed_by(subwords)))
    }

    /// A tokenizer with only the word stage, of the flags' kind.
    #[doc(hidden)]
    pub fn word_stage(&self, language: &str) -> Result<Tokenizer> {
        self.refuse_unused_word_list(&[self.tokenizer])?;
        self.words(self.tokenizer, language)?.with_symbols(&self.symbols()?)
    }

    /// The symbols that are to stay whole.
    pub(crate) fn symbols(&self) -> Result<Vec<String>> {
        let checked =
            |symbol: &String| check_symbol(symbol.trim()).map(|()| symbol.trim().to_owned());
        self.user_defined_symbols.iter().map(checked).collect()
    }

    /// Whether any flag names a stage.
    pub(crate) fn names_a_stage(&self) -> bool {
        self.tokenizer.is_some() || self.bpe.is_some() || self.files().next().is_some()
    }

    /// Fails if there is a word list, and none of the word stages of these `kinds` reads it.
    pub(crate) fn refuse_unused_word_list(&self, kinds: &[Option<WordKind>]) -> Result<()> {
        if self.word_list.is_some() && !kinds.contains(&Some(WordKind::Newmm)) {
            return Err(InputError::settings(
                "--word-list applies only to newmm",
                "add --tokenizer newmm",
            ));
        }
        Ok(())
    }

    pub(crate) fn words(&self, kind: Option<WordKind>, language: &str) -> Result<Tokenizer> {
        let config = match kind {
            Some(WordKind::Moses) => Some(WordConfig::Moses {
                language: language.to_owned(),
                splits_dashes: !self.moses_no_dash_splits,
                escapes: !self.moses_no_escape,
                own_rules: Prefixes::exist_for(language) && !FIRST_LANGUAGES.contains(&language)
                    || ["ja", "ko"].contains(&language),
            }),
            Some(WordKind::Newmm) => Some(WordConfig::Newmm { words: self.read_word_list()? }),
            Some(WordKind::Space) | None => None,
        };
        Tokenizer::new(config, None)
    }

    fn read_word_list(&self) -> Result<String> {
        let message = "newmm has no words";
        let help = "name a file with a word on each line with --word-list";
        let Some(path) = &self.word_list else { return Err(InputError::settings(message, help)) };
        let words = Lines::open(path)?.read_all()?;
        if words.trim().is_empty() {
            return Err(InputError::new(message, help));
        }
        Ok(words)
    }

    pub(crate) fn add_subword_file(
        &self,
        words: &Tokenizer,
        kind: SubwordKind,
        path: &Path,
    ) -> Result<Tokenizer> {
        let size = path.metadata().map_or(0, |file| file.len());
        if size > MAX_MODEL_BYTES {
            return Err(InputError::new(
                format!(
                    "{} has {size} bytes, and the limit for a subword model is {MAX_MODEL_BYTES}",
                    path.display()
                ),
                "name the .model or the codes, not the text",
            ));
        }
        let model = match kind {
            SubwordKind::Sentencepiece => map_file(path)?.to_vec(),
            SubwordKind::SubwordNmt | SubwordKind::Fastbpe => {
                (Lines::open(path)?.read_all()? + "\n").into_bytes()
            }
        };
        let is_fastbpe =
            kind == SubwordKind::SubwordNmt && has_counts(&String::from_utf8_lossy(&model));
        let kind = if is_fastbpe { SubwordKind::Fastbpe } else { kind };
        self.add_subwords(words, kind, &model).map_err(|error| error.within(path.display()))
    }

    pub(crate) fn add_subwords(
        &self,
        words: &Tokenizer,
        kind: SubwordKind,
        model: &[u8],
    ) -> Result<Tokenizer> {
        words.with_subwords(Some(SubwordConfig::new(
            kind,
            model,
            self.bpe_separator.as_deref().unwrap_or("@@"),
        )))
    }
}
