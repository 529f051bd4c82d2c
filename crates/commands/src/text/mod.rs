//! The commands on plain text.

mod preprocess;
mod score;
mod tokenizer;

pub use preprocess::Preprocess;
pub use score::Score;
pub use tokenizer::Tokenizer;
