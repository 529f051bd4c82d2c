//! HuBERT and AV-HuBERT: a convolutional front end, and an encoder that predicts the cluster of each
//! masked frame.

mod audio_visual;
mod batch;
mod config;
mod conv_layers;
mod convolution;
mod encoder;
mod export;
mod family;
mod head;
mod inference;
mod input;
mod kmeans;
mod model;
mod resnet;
mod row_mask;
mod stored_keys;
mod waveform;

pub use batch::{Predictions, SpeechBatch};
pub use config::{HubertConfig, HubertKind, RECOGNIZERS, label_names, refuse_recognition};
pub use head::PredictionSums;
pub use inference::HubertInference;
pub use input::SpeechInput;
pub use kmeans::{Centres, KMeans};
pub use model::{Hubert, Objective};
