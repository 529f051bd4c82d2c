//! The commands that take a stored model of any family.

mod average;
mod export;
mod inspect;
mod validate;

pub use average::Average;
pub use export::Export;
pub use inspect::Inspect;
pub use validate::Validate;
