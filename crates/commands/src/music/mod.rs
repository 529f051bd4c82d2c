//! The commands for MIDI files and MusicBERT.

mod inference;
mod midi;

pub use inference::{Classify, Embed, Fill};
pub use midi::Midi;
