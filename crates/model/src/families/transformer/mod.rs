//! fairseq's encoder-decoder transformer.

mod build;
mod config;
mod decoding;
mod export;
mod family;
mod hf;
mod model;

pub use config::TransformerConfig;
pub use family::TransformerFamily;
pub use model::{PairBatch, Transformer, TransformerTape};
