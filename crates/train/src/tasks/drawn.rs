//! What a task whose masks come from the run's generator is told, and answers.

use std::any::Any;

/// One pass over a split.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct Visiting<'a> {
    pub(crate) split: &'a str,
    pub(crate) epoch: u32,
    pub(crate) is_training: bool,
}

/// What a task has drawn for a whole batch. Each of its micro-batches gets that.
#[doc(hidden)]
pub struct Drawn {
    pub(crate) plan: Box<dyn Any>,
    /// The layers that LayerDrop leaves out.
    pub(crate) skipped_modules: Vec<String>,
}
