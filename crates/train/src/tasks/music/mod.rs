//! MusicBERT's tasks.

mod classes;
mod classification;
mod labelled;
mod masked_lm;
mod midi_corpus;
mod registration;

pub use classes::Classes;
pub(crate) use registration::register;
