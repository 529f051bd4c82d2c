//! MusicBERT: an encoder over octuples, with a masked-token head and a head that labels songs or notes.

mod batch;
mod classifying;
mod config;
mod export;
mod family;
mod heads;
mod inference;
mod infilling;
mod model;
mod predicting;
mod structured_init;

pub use batch::{OctupleBatch, Targets};
pub use config::{HeadType, MusicBertConfig, TargetScale};
pub use family::MusicBertFamily;
pub use inference::MusicBertInference;
pub use infilling::Infill;
pub use model::{EncoderTape, MusicBert};
