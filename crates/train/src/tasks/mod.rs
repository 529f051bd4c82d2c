//! What the loop needs of a task, and the built-in tasks.

mod criterion;
mod drawn;
mod job;
pub(crate) mod music;
mod outcome;
mod rdrop;
pub(crate) mod speech;
mod task;
pub(crate) mod translation;

pub use criterion::{Criterion, Decoded};
pub use drawn::{Drawn, Visiting};
pub use job::{Job, Prepared};
pub use outcome::{Counts, Outcome, Totals};
pub use task::{Size, SplitPlan, Task};
