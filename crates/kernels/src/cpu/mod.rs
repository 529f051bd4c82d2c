//! The CPU kernels. Work is cut into blocks whose results do not depend on which thread runs
//! them, or on how many threads there are.

#[macro_use]
mod simd;

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod cached_attention;
pub(crate) mod channel_norm;
pub(crate) mod convolution;
pub(crate) mod dropout;
pub(crate) mod embedding;
pub(crate) mod gemm;
pub(crate) mod int8;
pub(crate) mod loss;
mod matrix;
mod microkernel;
pub(crate) mod muon;
pub(crate) mod norm;
pub(crate) mod optimizer;
mod pack;
pub(crate) mod pointwise;
pub(crate) mod pooling;
pub(crate) mod ranking;
pub(crate) mod rows;
mod short_attention;
mod sparse;

pub(crate) use matrix::{Matrix, MatrixMut};
pub(crate) use pack::PackedB;
