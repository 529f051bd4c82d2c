//! The commands for MIDI files and MusicBERT.

mod arrays;
mod classify;
mod embed;
mod fill;
mod inputs;
mod midi;

pub use classify::Classify;
pub use embed::Embed;
pub use fill::Fill;
pub use midi::Midi;
