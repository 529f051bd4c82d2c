//! MusicBERT's tasks.

mod classes;
mod classification;
mod head_loss;
mod labelled_lines;
mod labelled_notes;
mod labelled_songs;
mod masked_lm;
mod midi_corpus;
mod note_prediction;
mod registration;
mod song_scores;

pub use classes::Classes;
pub use midi_corpus::split_of;
pub(crate) use registration::register;
