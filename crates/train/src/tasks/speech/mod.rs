//! Pre-training HuBERT and AV-HuBERT.

mod collate;
mod corpus;
mod flags;
mod loader;
mod losses;
mod options;
mod plan;
mod read_ahead;
mod registration;
mod task;

pub(crate) use registration::register;
