//! Attention for decoding. Each query lists the rows of a cache that it sees, so a beam that
//! continues another inherits a list, and no key or value is ever moved.

use candle_core::{Result, Tensor, bail};

use super::copy::copy_into;
use super::linear::linear_into;
use crate::access::{expect, matrix_shape, with_views};
use crate::gpu::{BLOCK_WARPS, Launch, WARP, team_size};
use crate::memory::uninit;
use crate::tables::key_lists::KeyLists;
use crate::{Parameter, cpu};

/// The keys and values of a decoder's tokens so far, a row for each, in the order in which they came.
#[derive(Debug, Default)]
pub struct KeyValueCache {
    /// Only its first `filled` rows have been written, and only they are ever shown.
    buffer: Option<Tensor>,
    filled: usize,
}

impl KeyValueCache {
    /// Appends the rows of `keys_and_values`, and returns all that there are.
    pub fn append(&mut self, keys_and_values: &Tensor) -> Result<Tensor> {
        let (_, width) = keys_and_values.dims2()?;
        self.extend(keys_and_values, width, |room| copy_into(keys_and_values, room))
    }

    /// The same for what a linear layer makes of `input`, which saves a copy.
    pub fn append_linear(
        &mut self,
        input: &Tensor,
        weight: &Parameter,
        bias: &Parameter,
    ) -> Result<Tensor> {
        self.extend(input, weight.value().dim(0)?, |room| {
            linear_into(input, weight, Some(bias), room)
        })
    }

    /// `write` overwrites a row of `width` for each of the `input`'s.
    fn extend(
        &mut self,
        input: &Tensor,
        width: usize,
        write: impl FnOnce(&Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        /// It starts with room for so many steps like the first, which has one hypothesis for each sentence.
        const FIRST_STEPS: usize = 96;
        let rows = input.dim(0)?;
        let end = self.filled + rows;
        let buffer = match self.buffer.take() {
            Some(buffer) if buffer.dim(0)? >= end => buffer,
            old => {
                let capacity = if old.is_some() { end * 3 / 2 } else { FIRST_STEPS * rows };
                // SAFETY: no row is read, or leaves this struct, before it has been written.
                let larger = unsafe { uninit(capacity, width, input.dtype(), input.device())? };
                if let Some(old) = old {
                    copy_into(&old.narrow(0, 0, self.filled)?, &larger.narrow(0, 0, self.filled)?)?;
                }
                larger
            }
        };
        let filled = std::mem::take(&mut self.filled);
        write(&buffer.narrow(0, filled, rows)?)?;
        self.filled = end;
        self.buffer.insert(buffer).narrow(0, 0, end)
    }
}

/// Attention of `[rows, width]` queries to a `[slots, 2 * width]` cache of keys and values. On the
/// CPU, the queries' rows need not be adjacent.
pub fn attend_to_cache(
    queries: &Tensor,
    cache: &Tensor,
    lists: &KeyLists,
    heads: usize,
) -> Result<Tensor> {
    let (rows, width) = queries.dims2()?;
    let dtype = queries.dtype();
    if !queries.device().is_cpu() {
        matrix_shape("the queries", queries)?;
    }
    expect("the cache", cache, dtype, &[cache.dim(0)?.max(lists.rows_needed), 2 * width])?;
    if lists.queries() != rows || heads == 0 || !width.is_multiple_of(heads) {
        bail!("{} lists and {heads} heads do not fit queries of [{rows}, {width}]", lists.queries())
    }
    // SAFETY: each row has a list and the heads divide the width, so both kernels store every
    // element. Neither reads the output.
    let output = unsafe { uninit(rows, width, dtype, queries.device())? };
    let reads = [queries, cache, &lists.span_table, &lists.slot_table].map(Some);
    with_views(reads, [Some(&output)], |gpu, [queries, cache, spans, slots], [output]| {
        let Some(gpu) = gpu else {
            cpu::cached_attention::attend(
                queries.matrix(),
                cache.matrix(),
                lists,
                heads,
                output.into_matrix(),
            );
            return Ok(());
        };
        let head_dim = width / heads;
        let mut launch = Launch::blocks(dtype, (rows * heads).div_ceil(BLOCK_WARPS));
        let team = team_size(head_dim, WARP);
        launch.blocks[1] = head_dim.div_ceil(8 * team);
        // SAFETY: each query has a list, and every slot is a row of the cache.
        unsafe {
            gpu.attend_to_cache(
                launch,
                &queries,
                &cache,
                &spans,
                &slots,
                &output,
                rows,
                heads,
                head_dim,
                team,
                (head_dim as f32).powf(-0.5),
            )
        }
    })?;
    Ok(output)
}
