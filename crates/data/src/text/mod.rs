//! Text: its lines and words, dictionaries, and tokenizers.

mod detokenize;
mod dictionary;
mod encoding;
mod languages;
mod lines;
mod normal_form;
mod sentences;
mod tokenize;
mod words;

pub use detokenize::SubwordMarks;
pub(crate) use dictionary::Selection;
pub use dictionary::{BOS, Dictionary, EOS, PAD, UNK};
pub use languages::{language_pairs, split_typed_tag, unknown_language};
pub use lines::Lines;
pub(crate) use lines::find;
pub use lines::without_line_ends;
pub use normal_form::NormalForms;
pub use sentences::{SentenceSplitter, append_sentence};
pub(crate) use tokenize::{Editor, TokenCounts, check_symbol};
pub use tokenize::{
    PretrainedTokenizer, SubwordKind, SubwordLearningOptions, SubwordSampler, SubwordSampling,
    TOKENIZER_FILES, Tokenizer, TokenizerClass, TokenizerOptions, WordKind, read_json,
};
pub use words::words;
