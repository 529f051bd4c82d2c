//! What a backend needs to launch a kernel or a GEMM.

use candle_core::{CudaDevice, DType, Device};

use super::{AttentionArgument, ChannelNormArgument, GradientsArgument, MaskArgument, SumList};
use crate::view::Region;
use crate::window::{Filter, Patches};

/// The device on which a kernel's tensors lie.
#[derive(Clone, Copy)]
pub(crate) struct Gpu<'a>(
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))] pub(super) &'a CudaDevice,
);

impl<'a> Gpu<'a> {
    pub(crate) fn of(device: &'a Device) -> Option<Self> {
        match device {
            Device::Cuda(device) => Some(Self(device)),
            _ => None,
        }
    }
}

// These agree with cuda/common.cuh and cuda/sums.cuh.
pub(crate) const WARP: usize = 32;
pub(crate) const BLOCK_THREADS: usize = 256;
pub(crate) const BLOCK_WARPS: usize = BLOCK_THREADS / WARP;
/// The rows of a block in the kernels that sum down columns.
pub(crate) const STRIP_ROWS: usize = 32;
/// The columns of such a block.
pub(crate) const STRIP_COLUMNS: usize = 256;

/// How many adjacent threads share a row of `width`, eight elements to each: a power of two.
pub(crate) fn team_size(width: usize, most: usize) -> usize {
    width.div_ceil(8).next_power_of_two().min(most)
}

/// The storage type that a kernel runs in, and the shape of its launch.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) struct Launch {
    pub(crate) dtype: DType,
    /// For attention on tensor cores, which is compiled for each.
    pub(crate) head_dim: Option<usize>,
    pub(crate) blocks: [usize; 3],
    pub(crate) threads: usize,
}

impl Launch {
    pub(crate) fn blocks(dtype: DType, blocks: usize) -> Self {
        Self { dtype, head_dim: None, blocks: [blocks, 1, 1], threads: BLOCK_THREADS }
    }

    /// A thread for each group of eight elements in a row.
    pub(crate) fn groups(dtype: DType, rows: usize, width: usize) -> Self {
        Self::blocks(dtype, (rows * width.div_ceil(8)).div_ceil(BLOCK_THREADS))
    }

    /// A block for each strip of rows and columns.
    pub(crate) fn strips(dtype: DType, rows: usize, width: usize) -> Self {
        let blocks = [rows.div_ceil(STRIP_ROWS), width.div_ceil(STRIP_COLUMNS), 1];
        Self { blocks, ..Self::blocks(dtype, 1) }
    }
}

/// The lhs or the rhs of a GEMM.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub(crate) region: Region,
    pub(crate) transposed: bool,
}

/// Makes several GEMMs of one. The operands and the output of each lie so many elements after
/// those of the one before.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) struct Batches {
    pub(crate) count: usize,
    pub(crate) lhs_step: usize,
    pub(crate) rhs_step: usize,
    pub(crate) output_step: usize,
}

/// `output = lhs × rhs`, or with `add`, `output += lhs × rhs`.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) struct Gemm {
    pub(crate) lhs: Operand,
    pub(crate) rhs: Operand,
    pub(crate) output: Region,
    pub(crate) add: bool,
    pub(crate) batches: Option<Batches>,
}

#[cfg(feature = "cuda")]
impl Gemm {
    pub(crate) fn k(&self) -> usize {
        if self.lhs.transposed { self.lhs.region.rows } else { self.lhs.region.columns }
    }
}

#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(super) enum Argument<'a> {
    Wide(u64),
    Count(u32),
    Float(f32),
    Mask(MaskArgument),
    Attention(&'a AttentionArgument),
    Gradients(&'a GradientsArgument),
    Sums(&'a SumList),
    Patches(&'a Patches),
    Filter(&'a Filter),
    ChannelNorm(&'a ChannelNormArgument),
}
