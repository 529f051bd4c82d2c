//! `doctor`.

mod examination;
mod refusal;
mod registers;

pub(crate) use examination::Doctor;
