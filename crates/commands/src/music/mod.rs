//! The commands for MIDI files and MusicBERT.

mod arrays;
mod classify;
mod embed;
mod fill;
mod inputs;
mod midi;

pub use classify::{Classify, ClassifyMusic};
pub use embed::{Embed, Pooling};
pub use fill::{Fill, FillMusic};
pub use inputs::LoadedMusic;
pub use midi::{Midi, save_notes};
