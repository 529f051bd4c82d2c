//! The small index tables that describe a batch. Each is checked on the host, so kernels trust it.

pub(crate) mod class_ranges;
pub(crate) mod key_lists;
pub(crate) mod lookup;
pub(crate) mod sequences;
pub(crate) mod spans;
pub(crate) mod sum_tree;
pub(crate) mod upload;
