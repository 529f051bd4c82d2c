//! A folder of Hugging Face Transformers, brought to fairseq's names and ids.

mod configuration;
mod musicbert;
mod reading;
mod tensors;
mod tokens;

pub(crate) use configuration::{CONFIG, GENERATION_CONFIG, ModelType};
pub(crate) use musicbert::{MUSICBERT, MUSICBERT_KEYS, OWN_SETTINGS};
pub(super) use reading::{Wanted, check, read};
pub(super) use tensors::{WEIGHT_FILES, shards};
pub(crate) use tokens::{GENERATION, USUAL_TARGET, with_ids};
