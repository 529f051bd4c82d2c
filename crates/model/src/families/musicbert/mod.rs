//! MusicBERT: an encoder over octuples, with a masked-token head and a classification head.

mod batch;
mod classifying;
mod config;
mod family;
mod heads;
mod inference;
mod infilling;
mod model;
mod predicting;
mod vectors;

pub use batch::{OctupleBatch, Targets};
pub use config::MusicBertConfig;
pub use family::MusicBertFamily;
pub use inference::MusicBertInference;
pub use infilling::Infill;
pub use model::{EncoderTape, MusicBert};
pub use vectors::{VectorFile, save_vectors};
