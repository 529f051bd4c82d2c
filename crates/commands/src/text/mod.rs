//! The commands on plain text.

mod preprocess;
mod score;
mod tokenizer;

pub use preprocess::Preprocess;
pub use score::{Score, Scores};
pub use tokenizer::Tokenizer;
