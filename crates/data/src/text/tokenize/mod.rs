//! From raw text to the tokens that a model is trained on, and back.
//!
//! There are two stages, and either may be absent: splitting into words (Moses, newmm), then
//! splitting those into subwords (SentencePiece, subword-nmt, or a pre-trained model's tokenizer).

mod bpe_dropout;
mod kinds;
mod learn_merges;
mod learning;
mod merges;
mod moses;
mod moses_join;
mod newmm;
mod options;
mod prefixes;
mod sampling;
mod sentencepiece;
mod symbols;
mod tokenizer;
mod transformers;

pub use kinds::{SubwordKind, WordKind};
pub use learning::SubwordLearningOptions;
pub(super) use moses_join::is_cjk;
pub use options::TokenizerOptions;
pub(super) use prefixes::Prefixes;
pub use sampling::{SubwordSampler, SubwordSampling};
pub(crate) use symbols::check_symbol;
pub use tokenizer::Tokenizer;
pub(crate) use transformers::{Editor, TokenCounts};
pub use transformers::{PretrainedTokenizer, TOKENIZER_FILES, TokenizerClass, read_json};
