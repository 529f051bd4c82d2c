//! The commands that translate.

mod decoding;
mod generate;
mod interactive;
mod translate;

pub use decoding::DecodingOptions;
pub use generate::Generate;
pub use interactive::Interactive;
pub use translate::{Direction, Translate};
pub(crate) use translate::{LineOptions, note_missing_tokenizer};
