//! Beam search and sampling over any [`Seq2Seq`] model.

mod choosing;
mod ensemble;
mod options;
mod pretrained;
mod request;
mod sentence;
mod seq2seq;

pub use ensemble::Ensemble;
pub use options::SearchOptions;
pub use request::{Hypothesis, Request};
pub use seq2seq::{Decoder, DecoderStep, Prefix, Seq2Seq, Sources};
