//! The families, tasks, criteria and optimisers that a program has, built in or added.

mod added_flags;
mod builtin;
mod command_line;
mod entries;
mod model;
mod recorded;
mod tasks;

pub use added_flags::usage_error;
pub(crate) use entries::FamilyEntry;
pub use entries::{Registry, TaskRequest};
pub use model::DeclaredModel;
pub(crate) use recorded::Recorded;
pub use tasks::StoredTask;
