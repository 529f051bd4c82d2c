//! The kinds of model, and what can be done with a stored model of any kind.

mod average;
mod describe;
mod export;
mod family;
pub(crate) mod hubert;
pub(crate) mod musicbert;
mod set;
pub(crate) mod transformer;
mod transformers_folder;
mod unnamed;

pub use average::average;
pub use export::export;
pub use family::{Export, Family};
pub use set::Families;
