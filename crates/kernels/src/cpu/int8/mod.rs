//! GEMM in 8-bit integers, for decoding. A weight's row is signed and has a scale. An input's row is
//! unsigned, from its least value to its greatest. The sums are exact, so every processor gives the
//! same results.

mod gemm;
mod quantize;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use gemm::PackedInt8;
pub use quantize::QuantizedRows;
