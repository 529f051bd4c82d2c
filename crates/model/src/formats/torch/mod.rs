//! torch's `.pt` files.

mod archive;
mod numpy;
mod pickle;
mod reading;
mod settings;
mod value;
mod writing;

pub(super) use archive::recognizes;
pub(super) use reading::{read, read_state_dictionary};
pub(super) use writing::is_ours;
pub(crate) use writing::{BATCH_COUNTER, Configuration, write};
