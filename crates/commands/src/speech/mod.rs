//! The commands for HuBERT and AV-HuBERT: the steps from clips to labels, and `embed`'s part.

mod clip;
mod features;
mod kmeans;
mod labels;
mod manifest;
mod source;
mod steps;

pub use clip::LoadedSpeech;
pub(crate) use clip::SpeechClip;
pub use steps::Speech;
