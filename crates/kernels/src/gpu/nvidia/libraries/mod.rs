//! Loading NVIDIA's libraries at run time, so that one binary starts on any machine.
//!
//! candle has cudarc link them. But `imports` and `hooks` define each function that is called, so the
//! linker finds no use for the libraries and leaves them out. `loading` points those at the real ones.

mod hooks;
mod imports;
mod loading;
mod locations;
mod presence;
mod stub;

pub(super) use loading::Library;
pub use loading::cuda_libraries;
