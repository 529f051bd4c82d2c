//! Each fused operation beside its plain version in candle's autograd, on the CPU and, in a CUDA
//! build, in each type on the GPU.

mod attention;
mod channel_norms;
mod convolutions;
mod copies;
mod decoding;
mod dropout;
mod harness;
mod layers;
mod losses;
mod muon;
mod optimizer;
