//! The values of `--tokenizer` and `--bpe`.

/// A way to split text into words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WordKind {
    /// The rules of Moses, for languages that are written with spaces
    Moses,
    /// Thai, by the longest matches in --word-list
    Newmm,
    /// At white space only
    Space,
}

/// A way to split words into subwords.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SubwordKind {
    /// Google's SentencePiece
    Sentencepiece,
    /// Byte-pair encoding, as subword-nmt does it
    #[value(alias = "subword-nmt")]
    SubwordNmt,
    /// The same with fastBPE's codes
    Fastbpe,
}

impl SubwordKind {
    /// fastBPE's codes are stored as subword-nmt's.
    pub(crate) fn stored(self) -> Self {
        if self == Self::Fastbpe { Self::SubwordNmt } else { self }
    }
}
