//! Noticing text whose accents are encoded otherwise than in the training text.

use unicode_normalization::UnicodeNormalization;

use crate::{Dictionary, Tokenizer, UNK, words};

/// A count of the lines that a dictionary would know better in the other Unicode normal form.
#[derive(Debug, Clone, Copy, Default)]
pub struct NormalForms {
    should_be_composed: usize,
    should_be_decomposed: usize,
}

impl NormalForms {
    /// The count for one `line` of plain text.
    pub fn of(line: &str, tokenizer: Option<&Tokenizer>, dictionary: &Dictionary) -> Self {
        if line.is_ascii() {
            return Self::default();
        }
        let cost = |line: &str| {
            let tokens =
                tokenizer.map_or_else(|| line.to_owned(), |tokenizer| tokenizer.encode(line));
            // Bytes are what a SentencePiece model may spell an unknown character with.
            let is_unknown = |token: &&str| dictionary.id(token) == UNK || token.starts_with("<0x");
            (words(&tokens).filter(is_unknown).count(), words(&tokens).count())
        };
        let is_better = |other: &str| other != line && cost(other) < cost(line);
        let should_be_composed = is_better(&line.nfc().collect::<String>());
        let should_be_decomposed =
            !should_be_composed && is_better(&line.nfd().collect::<String>());
        Self {
            should_be_composed: should_be_composed.into(),
            should_be_decomposed: should_be_decomposed.into(),
        }
    }

    /// Adds another's counts.
    pub fn add(&mut self, other: Self) {
        self.should_be_composed += other.should_be_composed;
        self.should_be_decomposed += other.should_be_decomposed;
    }

    /// Warns if any lines of `source` have been counted.
    pub fn warn(self, source: impl std::fmt::Display) {
        for (count, form) in [(self.should_be_composed, "NFC"), (self.should_be_decomposed, "NFD")]
        {
            if count > 0 {
                log::warn!(
                    "{count} lines of {source} are in another Unicode normal form than the training text, so their accented letters are not recognised; convert it to {form}, as with `uconv -x any-{}`",
                    form.to_lowercase()
                );
            }
        }
    }
}
