//! Attention for decoding. Each query lists the rows of a cache that it sees, so a beam that
//! continues another inherits a list, and no key or value is ever moved.

use candle_core::{Result, Tensor, bail};

use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::cpu;
use crate::gpu::{BLOCK_WARPS, Launch, WARP, team_size};
use crate::memory::uninit_like;
use crate::tables::key_lists::KeyLists;

/// Attention of `[rows, width]` queries to a `[slots, 2 * width]` cache of keys and values.
pub fn attend_to_cache(
    queries: &Tensor,
    cache: &Tensor,
    lists: &KeyLists,
    heads: usize,
) -> Result<Tensor> {
    let MatrixShape { dtype, rows, width } = matrix_shape("the queries", queries)?;
    expect("the cache", cache, dtype, &[cache.dim(0)?.max(lists.rows_needed), 2 * width])?;
    if lists.queries() != rows || heads == 0 || !width.is_multiple_of(heads) {
        bail!("{} lists and {heads} heads do not fit queries of [{rows}, {width}]", lists.queries())
    }
    // SAFETY: each row has a list and the heads divide the width, so both kernels store every
    // element. Neither reads the output.
    let output = unsafe { uninit_like(queries)? };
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
