//! The commands for MIDI files and MusicBERT.

mod arrays;
mod classify;
mod embed;
mod fill;
mod inputs;
mod midi;

pub use classify::{Classify, ClassifyMusic};
pub use embed::Pooling;
pub(crate) use embed::SongVectors;
pub use fill::{Fill, FillMusic};
pub use inputs::LoadedMusic;
pub(crate) use inputs::MusicInputs;
pub use midi::{Midi, save_notes};
