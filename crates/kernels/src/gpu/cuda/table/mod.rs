//! Reaching a GPU's libraries at run time, so that one binary starts on any machine.
//!
//! candle has cudarc link NVIDIA's. But `imports` and the hooks define each function that is called,
//! so the linker finds no use for the libraries and leaves them out.

pub(super) mod files;
pub(super) mod imports;
pub(super) mod stub;
