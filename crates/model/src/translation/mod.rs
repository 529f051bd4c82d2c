//! Translating with stored models.

mod batching;
mod plain_text;
mod translator;

pub use batching::{Input, LongLines, Shard, TranslateOptions, Translation};
pub use translator::Translator;
