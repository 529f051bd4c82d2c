//! What a program that outlives its calls, such as Python, needs of the long ones: that they can be
//! cancelled, and say how far they are. Most commands have no caller; all simply end on a signal.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::{ErrorKind, InputError, Result};

/// Whoever a pool of threads works for.
pub trait Caller: Send + Sync {
    /// Whether the work is no longer wanted.
    fn is_cancelled(&self) -> bool;

    /// Called when work on a `total` of some `unit`, such as "batch", begins.
    fn start_progress(&self, total: usize, unit: &'static str);

    /// Called when so many more of them are done.
    fn advance_progress(&self, count: usize);
}

thread_local!(static CALLER: OnceCell<Arc<dyn Caller>> = const { OnceCell::new() });

/// Makes this thread work for `caller`, for as long as it lives.
pub fn set_caller(caller: Arc<dyn Caller>) {
    CALLER.with(|own| _ = own.set(caller));
}

fn ask<T: Default>(question: impl FnOnce(&Arc<dyn Caller>) -> T) -> T {
    CALLER.with(|caller| caller.get().map(question).unwrap_or_default())
}

/// The same number on all threads of one caller, and 0 where there is none.
pub(crate) fn caller_id() -> usize {
    ask(|caller| Arc::as_ptr(caller).addr())
}

/// Whether someone is told of this thread's progress.
pub fn has_caller() -> bool {
    ask(|_| true)
}

/// Fails if the caller has cancelled the work.
pub fn check_cancelled() -> Result<()> {
    if ask(|caller| caller.is_cancelled()) {
        let error = InputError::new("the call was cancelled", "files written earlier are whole");
        return Err(error.with_kind(ErrorKind::Interrupted));
    }
    Ok(())
}

/// See [`Caller::start_progress`].
pub fn start_progress(total: usize, unit: &'static str) {
    ask(|caller| caller.start_progress(total, unit));
}

/// See [`Caller::advance_progress`].
pub fn advance_progress(count: usize) {
    ask(|caller| caller.advance_progress(count));
}
