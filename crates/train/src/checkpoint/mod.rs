//! Saving a run, and finding and restoring the file that it starts from.

mod checkpointer;
mod finding;
mod names;
mod restore;
mod save_folder;

pub(crate) use checkpointer::Checkpointer;
pub(crate) use finding::{Start, starting_file};
pub use names::{Series, select_checkpoints};
pub(crate) use restore::fresh_state;
pub(crate) use save_folder::{SaveReason, limit};
