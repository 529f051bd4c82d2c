//! A folder of Hugging Face Transformers, brought to fairseq's names and ids.

mod configuration;
mod reading;
mod tensors;
mod tokens;

pub(super) use configuration::check;
pub(crate) use configuration::{CONFIG, GENERATION_CONFIG, ModelType};
pub(super) use reading::{Wanted, read};
pub(super) use tensors::{WEIGHT_FILES, shards};
pub(crate) use tokens::{GENERATION, USUAL_TARGET, with_ids};
