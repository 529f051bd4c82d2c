//! fairseq's indexed datasets: sentences of ids in a `.bin`, and their lengths in an `.idx`.

mod dataset;
mod element;
mod index;
mod writer;

pub use dataset::Dataset;
pub(super) use writer::{DatasetWriter, Encoding, IndexFormat};

#[cfg(test)]
mod tests;
