//! A recurrent translation model. `model.rs` and `task.rs` train it; `search.rs` lets it translate.

mod model;
mod search;
mod task;

pub(crate) use model::{GruFamily, GruFlags};
pub(crate) use task::GruTask;
