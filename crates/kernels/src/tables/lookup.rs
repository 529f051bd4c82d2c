//! Row indices into an embedding table or any other matrix.

use std::ops::Range;

use bytemuck::cast_slice;
use candle_core::{DType, Device, Result, Tensor, bail};

use super::sum_tree::SumTree;
use super::upload::{Table, Tables, upload};
use crate::access::expect;

/// For each row of a batch, a row of some table: a token, a position or a target class.
#[derive(Debug, Clone)]
pub struct Lookup {
    ids: Vec<u32>,
    table: Tensor,
    padding_index: Option<u32>,
    pub(crate) sums: Option<GpuSums>,
}

impl Lookup {
    /// Sends `ids` to the device.
    pub fn new(ids: Vec<u32>, device: &Device) -> Result<Self> {
        let [table] = upload([&ids], device)?;
        Ok(Self { ids, table, padding_index: None, sums: None })
    }

    /// Sends no gradient to the row `id`, like `padding_idx` in PyTorch's `nn.Embedding`.
    #[must_use]
    pub fn with_padding_index(self, id: u32) -> Self {
        Self { padding_index: Some(id), sums: None, ..self }
    }

    /// For a GPU, sorts the rows by id and uploads the result now, so that
    /// [`embed_backward`](crate::embed_backward) need not do so in the middle of a step.
    pub fn prepare_backward(&mut self) -> Result<()> {
        self.sums = GpuSums::new(self)?;
        Ok(())
    }

    /// The ids, one for each row.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The ids on the device, after checking that there are `rows` of them, all below `limit`.
    pub(crate) fn checked(&self, rows: usize, limit: usize) -> Result<&Tensor> {
        if let Some(id) = self.ids.iter().find(|&&id| id as usize >= limit) {
            bail!("id {id} is beyond a table of {limit} rows")
        }
        expect("the ids", &self.table, DType::U32, &[rows])?;
        Ok(&self.table)
    }
}

impl Tables for Lookup {
    fn tables(&mut self) -> Vec<Table<'_>> {
        let mut tables = vec![Table(&mut self.table)];
        if let Some(GpuSums { segments, members, .. }) = &mut self.sums {
            tables.extend([segments, members].map(Table));
        }
        tables
    }
}

/// The rows of a batch grouped by id, so that each id's gradient is summed in one order.
#[derive(Debug, Clone)]
pub(crate) struct Buckets {
    pub(crate) ids: Vec<u32>,
    /// Bucket `i` is `rows[starts[i]..starts[i + 1]]`.
    pub(crate) starts: Vec<u32>,
    pub(crate) rows: Vec<u32>,
}

impl Buckets {
    pub(crate) fn new(lookup: &Lookup) -> Self {
        let mut sorted: Vec<(u32, u32)> = lookup.ids.iter().copied().zip(0..).collect();
        sorted.retain(|&(id, _)| Some(id) != lookup.padding_index);
        sorted.sort_unstable();
        let mut ids = Vec::new();
        let mut starts = vec![0];
        let mut rows = Vec::new();
        for bucket in sorted.chunk_by(|a, b| a.0 == b.0) {
            ids.push(bucket[0].0);
            rows.extend(bucket.iter().map(|&(_, row)| row));
            starts.push(rows.len() as u32);
        }
        Self { ids, starts, rows }
    }
}

/// The same for a GPU: the tables of a [`SumTree`].
#[derive(Debug, Clone)]
pub(crate) struct GpuSums {
    pub(crate) segments: Tensor,
    /// The rows, sorted by id.
    pub(crate) members: Tensor,
    pub(crate) levels: Vec<Range<usize>>,
    pub(crate) partial_rows: usize,
}

impl GpuSums {
    /// `None` if every row is padding.
    pub(crate) fn new(lookup: &Lookup) -> Result<Option<Self>> {
        let Buckets { ids, starts, rows } = Buckets::new(lookup);
        if ids.is_empty() {
            return Ok(None);
        }
        let SumTree { segments, levels, partial_rows } = SumTree::new(&ids, &starts);
        let [segments, members] = upload([cast_slice(&segments), &rows], lookup.table.device())?;
        Ok(Some(Self { segments, members, levels, partial_rows }))
    }
}
