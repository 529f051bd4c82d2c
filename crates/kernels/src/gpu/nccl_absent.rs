//! The communicator of a build without CUDA, which can never be made.

use candle_core::{Device, Result, Tensor, bail};

use super::GpuUnavailable;

/// This process's NCCL communicator, one for each GPU. It needs the `cuda` feature.
#[derive(Debug)]
pub struct Communicator(std::convert::Infallible);

impl Communicator {
    /// Loads NCCL, which nothing else does.
    pub fn load() -> std::result::Result<(), GpuUnavailable> {
        Err(GpuUnavailable::NotBuilt)
    }

    /// NCCL's unique id, which rank 0 makes and sends to the other ranks.
    pub fn unique_id() -> Result<Vec<u8>> {
        bail!("this build has no NCCL")
    }

    /// Waits for all ranks to join.
    pub fn join(
        _device: &Device,
        _unique_id: &[u8],
        _rank: usize,
        _ranks: usize,
        _overlaps: bool,
    ) -> Result<Self> {
        bail!("this build has no NCCL")
    }

    /// Starts replacing an f32 vector with its sum over the ranks.
    pub fn start_all_reduce(&self, _buffer: &Tensor) -> Result<()> {
        match self.0 {}
    }

    /// Makes the work submitted from now on come after the all-reduces.
    pub fn finish(&self) -> Result<()> {
        match self.0 {}
    }

    /// Waits for the work submitted so far, unless the caller gives up.
    pub fn wait(&self, _gives_up: impl Fn() -> bool) -> Result<()> {
        match self.0 {}
    }
}
