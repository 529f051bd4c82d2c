//! Text: its lines and words, dictionaries, and tokenizers.

mod detokenize;
mod dictionary;
mod encoding;
mod lines;
mod normal_form;
mod sentences;
mod tokenize;
mod words;

pub use detokenize::SubwordMarks;
pub(crate) use dictionary::Selection;
pub use dictionary::{BOS, Dictionary, EOS, PAD, UNK};
pub use lines::Lines;
pub(crate) use lines::{find, without_line_ends};
pub use normal_form::NormalForms;
pub use sentences::{SentenceSplitter, append_sentence};
pub use tokenize::{
    SubwordKind, SubwordLearningOptions, SubwordSampler, SubwordSampling, Tokenizer,
    TokenizerOptions, WordKind,
};
pub use words::words;
