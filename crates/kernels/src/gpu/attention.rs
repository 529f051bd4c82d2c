//! Which kernels run an attention, and the shapes of their launches.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::{AttentionArgument, Gpu, GradientsArgument, Launch};
use crate::descriptors::Qkv;
use crate::{Attention, Sequences};

// These agree with cuda/attention.cuh and cuda/tensor_cores.
const THREADS: usize = 128;
const WARPS: usize = 4;
const PLAIN_ROWS: usize = 16;
const PLAIN_COLUMNS: usize = 64;
const LONGEST_SHORT: usize = 64;
const FORWARD_ROWS: usize = 128;
/// Within a tile, the kernels for tensor cores count elements in 32 bits.
const WIDEST_STRIDE: usize = 1 << 24;

/// Whether each row of a matrix of halves starts at a multiple of 16 bytes.
pub(crate) fn is_aligned(matrix: &Tensor) -> bool {
    let stride = matrix.stride()[0];
    matrix.layout().start_offset().is_multiple_of(8)
        && stride.is_multiple_of(8)
        && stride <= WIDEST_STRIDE
}

/// How one attention is spread over a GPU.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    dtype: DType,
    heads: usize,
    head_dim: usize,
    sentences: usize,
    pub(crate) on_tensor_cores: bool,
    /// The sentences for the tiled kernels. On tensor cores, those from the first long one to the
    /// last, and the kernels for short sentences have the rest.
    pub(crate) tiled: Range<usize>,
    /// The most queries and keys that one of them has, and all their queries.
    longest_queries: usize,
    longest_keys: usize,
    query_rows: usize,
}

impl Plan {
    pub(crate) fn new(
        gpu: Gpu<'_>,
        attention: &Attention<'_>,
        inputs: &Qkv<Tensor>,
    ) -> Result<Self> {
        let Attention { queries, keys, heads, .. } = *attention;
        let dtype = inputs.queries.dtype();
        let head_dim = inputs.queries.dim(1)? / heads;
        let on_tensor_cores = dtype != DType::F32
            && gpu.capability()? >= [8, 0]
            && [32, 64].contains(&head_dim)
            && [&inputs.queries, &inputs.keys, &inputs.values].into_iter().all(is_aligned);

        let is_tiled = |&sentence: &usize| {
            let longer = queries.rows(sentence).len().max(keys.rows(sentence).len());
            !on_tensor_cores || longer > LONGEST_SHORT
        };
        let all = 0..queries.count();
        let tiled = match (all.clone().find(is_tiled), all.clone().rfind(is_tiled)) {
            (Some(first), Some(last)) => first..last + 1,
            _ => 0..0,
        };
        let lengths = |side: &Sequences| -> Vec<usize> {
            tiled.clone().map(|sentence| side.rows(sentence).len()).collect()
        };
        let query_lengths = lengths(queries);
        Ok(Self {
            dtype,
            heads,
            head_dim,
            sentences: all.len(),
            on_tensor_cores,
            longest_queries: query_lengths.iter().copied().max().unwrap_or(0),
            longest_keys: lengths(keys).into_iter().max().unwrap_or(0),
            query_rows: query_lengths.iter().sum(),
            tiled,
        })
    }

    pub(crate) fn short_count(&self) -> usize {
        self.sentences - self.tiled.len()
    }

    /// The rows that a block owns in the backward pass for long sentences.
    fn backward_rows(&self) -> usize {
        64 * 64 / self.head_dim
    }

    /// The rows and columns of the words in which long sentences keep their dropout mask, if any do.
    pub(crate) fn keep_bits_shape(&self) -> Option<[usize; 2]> {
        let words = self.longest_keys.next_multiple_of(FORWARD_ROWS) / 32;
        (self.on_tensor_cores && words > 0).then_some([self.heads * words, self.query_rows])
    }

    /// On tensor cores, how many rows of partial sums the queries' gradient gets, and the keys'.
    pub(crate) fn partial_rows(&self) -> [usize; 2] {
        [self.longest_queries, self.longest_keys].map(|longest| {
            self.short_count() + self.tiled.len() * longest.div_ceil(self.backward_rows())
        })
    }

    fn launch(&self, blocks: [usize; 3]) -> Launch {
        let head_dim = self.on_tensor_cores.then_some(self.head_dim);
        Launch { dtype: self.dtype, head_dim, blocks, threads: THREADS }
    }

    /// A warp for each head of each short sentence.
    fn short_launch(&self) -> Launch {
        self.launch([(self.short_count() * self.heads).div_ceil(WARPS), 1, 1])
    }

    /// A block for each sentence, tile of rows, head, and part of a head.
    fn tiled_launch(&self, longest: usize, tile_rows: usize) -> Launch {
        let parts = self.head_dim.div_ceil(PLAIN_COLUMNS);
        self.launch([self.tiled.len(), longest.div_ceil(tile_rows), self.heads * parts])
    }

    /// # Safety
    /// `attention` must describe matrices and tables that fit the attention that this was made for.
    pub(crate) unsafe fn forward(&self, gpu: Gpu<'_>, attention: &AttentionArgument) -> Result<()> {
        // SAFETY: the caller vouches for the argument, and each launch covers its own sentences.
        unsafe {
            if !self.on_tensor_cores {
                return gpu.attend(self.tiled_launch(self.longest_queries, PLAIN_ROWS), attention);
            }
            if !self.tiled.is_empty() {
                gpu.attend_long(self.tiled_launch(self.longest_queries, FORWARD_ROWS), attention)?;
            }
            if self.short_count() > 0 {
                gpu.attend_short(self.short_launch(), attention)?;
            }
        }
        Ok(())
    }

    /// A pass for the queries leaves the deltas that the one for the keys needs.
    ///
    /// # Safety
    /// As for `forward`. Each gradient must have its input's shape, and the partials `partial_rows`.
    pub(crate) unsafe fn backward(
        &self,
        gpu: Gpu<'_>,
        attention: &AttentionArgument,
        gradients: &GradientsArgument,
    ) -> Result<()> {
        let rows = if self.on_tensor_cores { self.backward_rows() } else { PLAIN_ROWS };
        let for_queries = self.tiled_launch(self.longest_queries, rows);
        let for_keys = self.tiled_launch(self.longest_keys, rows);
        // SAFETY: the caller vouches for the arguments, and each launch covers its own sentences.
        unsafe {
            if !self.on_tensor_cores {
                gpu.attend_backward(for_queries, attention, gradients, false)?;
                return gpu.attend_backward(for_keys, attention, gradients, true);
            }
            if !self.tiled.is_empty() {
                gpu.attend_long_backward_for_queries(for_queries, attention, gradients)?;
                gpu.attend_long_backward_for_keys(for_keys, attention, gradients)?;
            }
            if self.short_count() > 0 {
                gpu.attend_short_backward(self.short_launch(), attention, gradients)?;
            }
        }
        Ok(())
    }
}
