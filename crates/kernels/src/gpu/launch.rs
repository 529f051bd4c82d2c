//! What a backend needs to launch a kernel or a GEMM.

use candle_core::{CudaDevice, DType, Device};

use crate::mask::MaskKey;
use crate::view::View;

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
pub(crate) const BLOCK_THREADS: usize = 256;
pub(crate) const BLOCK_WARPS: usize = BLOCK_THREADS / 32;
/// The rows of a block in the kernels that sum down columns.
pub(crate) const STRIP_ROWS: usize = 32;
/// The columns of such a block.
pub(crate) const STRIP_COLUMNS: usize = 256;

/// The storage type that a kernel runs in, and the shape of its launch.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) struct Launch {
    pub(crate) dtype: DType,
    pub(crate) blocks: [usize; 3],
    pub(crate) threads: usize,
}

impl Launch {
    pub(crate) fn blocks(dtype: DType, blocks: usize) -> Self {
        Self { dtype, blocks: [blocks, 1, 1], threads: BLOCK_THREADS }
    }

    /// A thread for each group of eight elements in a row.
    pub(crate) fn groups(dtype: DType, rows: usize, width: usize) -> Self {
        Self::blocks(dtype, (rows * width.div_ceil(8)).div_ceil(BLOCK_THREADS))
    }

    /// A block for each strip of rows and columns.
    pub(crate) fn strips(dtype: DType, rows: usize, width: usize) -> Self {
        let blocks = [rows.div_ceil(STRIP_ROWS), width.div_ceil(STRIP_COLUMNS), 1];
        Self { dtype, blocks, threads: BLOCK_THREADS }
    }
}

/// The lhs or the rhs of a GEMM.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(crate) view: View<'a>,
    pub(crate) transposed: bool,
}

/// The twin of `Mask` in cuda/dropout.cuh.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct MaskArgument {
    /// The address of the rows' positions and sentence ids, or 0 for no dropout.
    pub(crate) positions: u64,
    pub(crate) key: MaskKey,
}

#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(super) enum Argument {
    Wide(u64),
    Count(u32),
    Float(f32),
    Mask(MaskArgument),
}
