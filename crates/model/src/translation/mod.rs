//! Translating with stored models.

mod batching;
mod plain_text;
mod scoring;
mod shortfalls;
mod translator;
mod unknown_words;

pub use batching::{Input, LongLines, Shard, TranslateOptions, Translation};
pub use plain_text::PlainTextOptions;
pub use shortfalls::Shortfalls;
pub use translator::{SharedModels, Translator};
pub use unknown_words::{Glossary, UnknownWordOptions};
