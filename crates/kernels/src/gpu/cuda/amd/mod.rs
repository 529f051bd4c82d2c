//! AMD's cards. ROCm fills the table: HIP stands for the driver, rocBLAS for cuBLAS and RCCL for
//! NCCL. In place of a module's PTX, hipRTC compiles its source.

mod api;
mod blas;
mod cache;
mod cards;
mod compiler;
mod driver;
#[cfg(test)]
mod headers;
mod libraries;
mod locations;
mod memory;
mod modules;
mod pool;
mod report;
mod setup;
mod sources;
mod stand_in;
mod status;
mod tensile;

pub(super) use blas::create_blas;
pub(super) use cards::{cards, hip_version};
pub(super) use libraries::{libraries, load_rccl};
pub(super) use modules::load_module;
pub use report::compile_for_amd;
pub(super) use setup::{init, prepare};
