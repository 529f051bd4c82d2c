//! Attention for decoding. Each query lists the rows of a cache that it sees, so a beam that
//! continues another inherits a list, and no key or value is ever moved.

use candle_core::{Device, Result, Tensor, bail};

use crate::access::{expect, matrix_shape, with_views};
use crate::cpu;
use crate::gpu::{BLOCK_WARPS, Launch};
use crate::memory::blank_like;
use crate::tables::{Table, Tables, upload};

/// For each query, the rows of a cache that it attends to.
#[derive(Debug)]
pub struct KeyLists {
    /// Where each query's list starts in `slots`, and its length.
    spans: Vec<[u32; 2]>,
    slots: Vec<u32>,
    rows_needed: usize,
    tables: [Tensor; 2],
}

impl KeyLists {
    /// Takes one list for each query. None may be empty.
    pub fn new<List: IntoIterator<Item = u32>>(
        lists: impl IntoIterator<Item = List>,
        device: &Device,
    ) -> Result<Self> {
        let (mut spans, mut slots) = (Vec::new(), Vec::new());
        for list in lists {
            let start = slots.len();
            slots.extend(list);
            if slots.len() == start {
                bail!("a query has no key to attend to")
            }
            spans.push([start as u32, u32::try_from(slots.len())? - start as u32]);
        }
        let rows_needed = slots.iter().max().map_or(0, |&last| last as usize + 1);
        let tables = upload([spans.as_flattened(), &slots], device)?;
        Ok(Self { spans, slots, rows_needed, tables })
    }

    pub(crate) fn slots_of(&self, query: usize) -> &[u32] {
        let [start, length] = self.spans[query];
        &self.slots[start as usize..][..length as usize]
    }
}

impl Tables for KeyLists {
    fn tables(&mut self) -> Vec<Table<'_>> {
        self.tables.iter_mut().map(Table).collect()
    }
}

/// Attention of `[rows, width]` queries to a `[slots, 2 * width]` cache of keys and values.
pub fn attend_to_cache(
    queries: &Tensor,
    cache: &Tensor,
    lists: &KeyLists,
    heads: usize,
) -> Result<Tensor> {
    let (dtype, rows, width) = matrix_shape("the queries", queries)?;
    expect("the cache", cache, dtype, &[cache.dim(0)?.max(lists.rows_needed), 2 * width])?;
    if lists.spans.len() != rows || heads == 0 || !width.is_multiple_of(heads) {
        bail!(
            "{} lists and {heads} heads do not fit queries of [{rows}, {width}]",
            lists.spans.len()
        )
    }
    let output = blank_like(queries)?;
    let reads = [queries, cache, &lists.tables[0], &lists.tables[1]].map(Some);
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
        launch.blocks[1] = head_dim.div_ceil(64);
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
                (head_dim as f32).powf(-0.5),
            )
        }
    })?;
    Ok(output)
}
