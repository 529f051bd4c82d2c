//! The tokenizers of Transformers' pre-trained translation models.
//!
//! NLLB, mBART-50 and BART have a `tokenizer.json`, which Hugging Face's own crate runs. Marian and
//! M2M100 have SentencePiece models and a `vocab.json`.

mod added_tokens;
mod class;
mod conversion;
mod editing;
mod files;
mod folder;
mod learning;
mod spelling;
mod splitter;
mod tokenizer;

pub use class::TokenizerClass;
pub(crate) use editing::Editor;
pub use folder::{TOKENIZER_FILES, read_json};
pub(crate) use learning::TokenCounts;
pub(super) use tokenizer::PretrainedConfig;
pub use tokenizer::PretrainedTokenizer;
