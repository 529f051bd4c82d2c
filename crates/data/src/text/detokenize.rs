//! Joining subwords back into words.

/// The way in which subwords are marked: the value of `--remove-bpe`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum SubwordMarks {
    /// A piece that ends in @@ continues in the next
    #[value(name = "subword_nmt", alias = "@@ ")]
    SubwordNmt,
    /// Each @@ is deleted, and the space after it kept
    #[value(name = "@@", hide = true)]
    BareMark,
    /// U+2581 starts a word
    Sentencepiece,
    /// An underscore starts a word
    Wordpiece,
    /// A vertical bar ends a word
    Letter,
    /// _EOW ends a word
    #[value(name = "_EOW")]
    EndOfWord,
    /// The text stays as it is
    None,
}

impl SubwordMarks {
    /// The words that the space-separated `subwords` spell.
    pub fn remove(self, subwords: &str) -> String {
        let delete = |mark| format!("{subwords} ").replace(mark, "").trim_end().to_owned();
        let split_at = |mark| subwords.replace(' ', "").replace(mark, " ").trim().to_owned();
        match self {
            Self::SubwordNmt => delete("@@ "),
            Self::BareMark => delete("@@"),
            Self::Sentencepiece => split_at("\u{2581}"),
            Self::Wordpiece => split_at("_"),
            Self::Letter => split_at("|"),
            Self::EndOfWord => split_at("_EOW"),
            Self::None => subwords.to_owned(),
        }
    }

    /// The text that `tokenizer` makes of `subwords`. One that has subwords removes its own marks.
    pub fn plain_text(self, subwords: &str, tokenizer: Option<&crate::Tokenizer>) -> String {
        match tokenizer {
            Some(tokenizer) if tokenizer.has_subwords() => tokenizer.decode(subwords),
            Some(tokenizer) => tokenizer.decode(&self.remove(subwords)),
            None => self.remove(subwords),
        }
    }
}

#[test]
fn marks_are_removed_at_the_ends_too() {
    assert_eq!(SubwordMarks::SubwordNmt.remove("un@@ done a@@"), "undone a");
    assert_eq!(SubwordMarks::Sentencepiece.remove("▁un done ▁a ▁"), "undone a");
}
