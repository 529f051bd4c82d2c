//! Saving a run, and finding and restoring the file that it starts from.

mod checkpointer;
mod earlier;
mod finding;
mod names;
mod restore;
mod save_folder;

pub(crate) use checkpointer::Checkpointer;
pub(crate) use finding::{Start, is_last_checkpoint, names_a_model};
pub use names::{Series, select_checkpoints};
pub(crate) use restore::{check_same_model, fresh_state};
pub(crate) use save_folder::{SaveReason, checkpoint_path, limit};
