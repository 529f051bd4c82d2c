//! The commands on plain text.

mod score;
mod tokenizer;

pub use score::Score;
pub use tokenizer::Tokenizer;
