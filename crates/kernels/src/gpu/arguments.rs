//! The structs that kernels take by value. Each is laid out as its twin in cuda/.

use crate::mask_key::MaskKey;
use crate::view::Region;

/// The twin of `Mask` in cuda/mask.cuh.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct MaskArgument {
    /// The address of the rows' positions and sentence ids, or 0 for no dropout.
    pub(crate) positions: u64,
    pub(crate) key: MaskKey,
}

/// The twin of `Strided` in cuda/attention_head.cuh.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Strided {
    start: u64,
    stride: u32,
}

impl Strided {
    pub(crate) fn of(matrix: &Region) -> Self {
        Self { start: matrix.address, stride: matrix.stride as u32 }
    }
}

/// The twin of `Attention` there.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct AttentionArgument {
    pub(crate) queries: Strided,
    pub(crate) keys: Strided,
    pub(crate) values: Strided,
    pub(crate) output: Strided,
    pub(crate) query_spans: u64,
    pub(crate) key_spans: u64,
    pub(crate) logsumexp: u64,
    pub(crate) keep_bits: u64,
    pub(crate) keep_words: u32,
    pub(crate) keep_rows: u32,
    pub(crate) first_long: u32,
    pub(crate) long_count: u32,
    pub(crate) short_count: u32,
    pub(crate) heads: u32,
    pub(crate) head_dim: u32,
    pub(crate) causal: u32,
    pub(crate) scale: f32,
    pub(crate) mask: MaskArgument,
}

/// The twin of `Gradients` there.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct GradientsArgument {
    pub(crate) output: Strided,
    pub(crate) queries: Strided,
    pub(crate) keys: Strided,
    pub(crate) values: Strided,
    pub(crate) deltas: u64,
    pub(crate) query_partials: u64,
    pub(crate) key_partials: u64,
}

/// The twin of `PartialSums` in cuda/sums.cuh.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct PartialSums {
    pub(crate) partials: u64,
    pub(crate) total: u64,
    pub(crate) rows: u32,
    pub(crate) width: u32,
    pub(crate) stride: u32,
}

/// The twin of `SumList` there.
#[repr(C)]
pub(crate) struct SumList(pub(crate) [PartialSums; SumList::CAPACITY]);

impl SumList {
    pub(crate) const CAPACITY: usize = 120;
}

/// The twin of `ChannelNorm` in cuda/channel_norm.cuh.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct ChannelNormArgument {
    pub(crate) values: u64,
    pub(crate) residual: u64,
    pub(crate) means: u64,
    pub(crate) variances: u64,
    pub(crate) weight: u64,
    pub(crate) bias: u64,
    pub(crate) slopes: u64,
    pub(crate) rows: u32,
    pub(crate) segment_rows: u32,
    pub(crate) width: u32,
    pub(crate) activation: u32,
    pub(crate) epsilon: f32,
}
