//! A folder that Hugging Face Transformers loads with one of its own classes.

mod class;
mod configuration;
mod folder;
mod order;
mod tokenizer;
mod weights;

pub(super) use folder::write;
