//! The real binary, driven as a user would.

mod bad_input;
mod changes;
mod checkpoints;
mod decoding;
mod demo;
mod exports;
mod gpu;
mod large;
mod midi;
mod midi_corpus;
mod model_files;
mod musicbert;
mod mutations;
mod new_words;
mod parity;
mod preprocess;
mod ranks;
mod raw_text;
mod recipes;
mod release;
mod simulator;
mod stopping;
mod support;
mod tokenizers;
mod watching;
