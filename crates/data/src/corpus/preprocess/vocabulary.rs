//! A trained model's dictionaries and tokenizers, and fitting them to the user's languages.

use std::path::{Path, PathBuf};

use crate::text::{Editor, TokenCounts, check_symbol};
use crate::{
    Dictionary, InputError, PretrainedTokenizer, Result, Sides, Tokenizer, unknown_language,
};

/// What turns one language's text into ids.
#[derive(Debug, Clone)]
pub struct Vocabulary {
    /// The symbols.
    pub dictionary: Dictionary,
    /// Without one, the text is already split.
    pub tokenizer: Option<Tokenizer>,
}

/// The flags that change the vocabulary of a model of Transformers.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "A trained model's vocabulary")]
pub struct VocabularyEdits {
    /// Add a language's tag, which starts from a related one's, as in nod_Thai=tha_Thai
    #[arg(long, value_name = "NEW[=RELATED]", value_delimiter = ',', requires = "vocab_from")]
    add_language: Vec<String>,
    /// Add the characters that the tokenizer lacks, and up to N pieces learned from the training text
    #[arg(long, value_name = "N", requires = "vocab_from", value_parser = clap::value_parser!(u32).range(..=100_000))]
    add_pieces: Option<u32>,
    /// Keep only the pieces of the training text, and of these further files of text
    #[arg(long, value_name = "FILE", num_args = 0.., requires = "vocab_from")]
    trim_vocab: Option<Vec<PathBuf>>,
}

/// The training text of each side.
pub(super) type Texts<'a> = Sides<Vec<&'a Path>>;

fn pretrained(tokenizers: &Sides<Tokenizer>) -> Sides<&PretrainedTokenizer> {
    tokenizers.as_ref().map(|tokenizer| tokenizer.pretrained().expect("only such ones are edited"))
}

/// The text that each distinct tokenizer has to split.
fn shares<'a, 'b>(
    tokenizers: &'a Sides<Tokenizer>,
    texts: &Texts<'b>,
) -> Vec<(&'a PretrainedTokenizer, Vec<&'b Path>)> {
    let own = pretrained(tokenizers);
    if tokenizers.source == tokenizers.target {
        return vec![(own.source, [&texts.source[..], &texts.target].concat())];
    }
    own.zip(texts.clone()).into_iter().collect()
}

impl VocabularyEdits {
    fn is_any(&self) -> bool {
        !self.add_language.is_empty() || self.add_pieces.is_some() || self.trim_vocab.is_some()
    }

    /// The further files that it reads.
    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        self.trim_vocab.iter().flatten().map(|path| &**path)
    }

    /// The `model`'s vocabularies with these changes, and with `symbols` that stay whole.
    pub(super) fn apply(
        &self,
        model: Sides<Vocabulary>,
        symbols: &[String],
        texts: &Texts<'_>,
    ) -> Result<Sides<Vocabulary>> {
        let of_transformers =
            |side: &Vocabulary| side.tokenizer.clone().filter(|own| own.pretrained().is_some());
        let (Some(source), Some(target)) =
            (of_transformers(&model.source), of_transformers(&model.target))
        else {
            if self.is_any() {
                return Err(InputError::settings(
                    "--add-language, --add-pieces and --trim-vocab change a tokenizer of Transformers, and the model has another",
                    "leave out --vocab-from too, and make a new vocabulary; `train --finetune-from-model` keeps the rows of the symbols that stay",
                ));
            }
            return Ok(Sides {
                source: model.source.with_symbols(symbols)?,
                target: model.target.with_symbols(symbols)?,
            });
        };
        if !self.is_any() && symbols.is_empty() {
            return Ok(model);
        }
        if texts.source.is_empty() && (self.add_pieces.is_some() || self.trim_vocab.is_some()) {
            return Err(InputError::settings(
                "--add-pieces and --trim-vocab need the training text",
                "give --trainpref",
            ));
        }
        let mut tokenizers = Sides { source, target };
        let mut editor = Editor::new(pretrained(&tokenizers))?;
        self.add_languages(&mut editor, pretrained(&tokenizers).source)?;
        symbols.iter().for_each(|symbol| editor.add_symbol(symbol));
        if !self.add_language.is_empty() || !symbols.is_empty() {
            tokenizers = editor.finish()?;
        }
        if let Some(count) = self.add_pieces {
            tokenizers = add_pieces(&mut editor, &tokenizers, texts, count as usize)?;
        }
        if self.trim_vocab.is_some() {
            let before = pretrained(&tokenizers).source.size();
            let count = |(tokenizer, mut texts): (_, Vec<_>)| {
                texts.extend(self.files());
                TokenCounts::of(tokenizer, &texts)
            };
            editor.trim(
                &shares(&tokenizers, texts).into_iter().map(count).collect::<Result<Vec<_>>>()?,
            );
            tokenizers = editor.finish()?;
            log::info!("kept {} of {before} tokens", pretrained(&tokenizers).source.size());
        }
        Ok(Sides {
            source: Vocabulary::of_pretrained(tokenizers.source)?,
            target: Vocabulary::of_pretrained(tokenizers.target)?,
        })
    }

    fn add_languages(&self, editor: &mut Editor, tokenizer: &PretrainedTokenizer) -> Result<()> {
        let known = tokenizer.languages();
        let class = tokenizer.class();
        for entry in &self.add_language {
            let (new, related) = match entry.split_once('=') {
                Some((new, related)) => (new.trim(), Some(related.trim())),
                None => (entry.trim(), None),
            };
            check_symbol(new)?;
            let Some(tag) = class.tag(new) else {
                return Err(InputError::settings(
                    format!("{} has no language tags", class.name()),
                    "leave out --add-language; --user-defined-symbols adds a symbol that you can put in the text",
                ));
            };
            if tokenizer.symbols(tokenizer.size()).contains(&tag) {
                return Err(InputError::settings(
                    format!("the model already has {tag}"),
                    "leave it out of --add-language, or choose another code",
                ));
            }
            if let Some(related) = related.filter(|related| !known.contains(related)) {
                return Err(unknown_language(related, &known, "--add-language takes NEW=RELATED"));
            }
            editor.add_language(&tag, related.and_then(|related| class.tag(related)));
        }
        Ok(())
    }
}

/// The characters come first, since pieces are made of them.
fn add_pieces(
    editor: &mut Editor,
    tokenizers: &Sides<Tokenizer>,
    texts: &Texts<'_>,
    count: usize,
) -> Result<Sides<Tokenizer>> {
    let mut characters = 0;
    for (tokenizer, texts) in shares(tokenizers, texts) {
        characters += editor.add_characters(tokenizer, &TokenCounts::of(tokenizer, &texts)?);
    }
    let tokenizers = editor.finish()?;
    let shares = shares(&tokenizers, texts);
    let mut pieces = 0;
    for (tokenizer, texts) in &shares {
        pieces +=
            editor.add_pieces(tokenizer, &TokenCounts::of(tokenizer, texts)?, count / shares.len());
    }
    log::info!("added {characters} characters and {pieces} pieces");
    editor.finish()
}

impl Vocabulary {
    fn of_pretrained(tokenizer: Tokenizer) -> Result<Self> {
        let own = tokenizer.pretrained().expect("only such ones are edited");
        Ok(Self { dictionary: own.dictionary(own.size())?, tokenizer: Some(tokenizer) })
    }

    fn with_symbols(mut self, symbols: &[String]) -> Result<Self> {
        symbols.iter().for_each(|symbol| self.dictionary.add_symbol(symbol));
        self.tokenizer =
            self.tokenizer.map(|tokenizer| tokenizer.with_symbols(symbols)).transpose()?;
        Ok(self)
    }

    /// Fails if the model needs a tag for `language` on this side, and has none.
    pub(super) fn check_language(&self, language: &str, is_target: bool) -> Result<()> {
        let Some(tokenizer) = self.tokenizer.as_ref().and_then(Tokenizer::pretrained) else {
            return Ok(());
        };
        let known = tokenizer.languages();
        // Marian's tags name the target, and may also be typed into the text.
        let is_marian = tokenizer.class() == crate::TokenizerClass::Marian;
        if known.is_empty() || known.contains(&language) || is_marian && !is_target {
            return Ok(());
        }
        let error = unknown_language(
            language,
            &known,
            "the files end in the model's codes, and --add-language adds a new one",
        );
        if !is_marian {
            return Err(error);
        }
        log::warn!(
            "{error}, so each source must begin with its own, and `train` needs --encoder-langtok none"
        );
        Ok(())
    }
}
