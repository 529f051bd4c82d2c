//! Embedding, scale, position and dropout in one pass.

use candle_core::{DType, Device, Result, Tensor, bail};

use super::dropout::{mask_argument, row_positions};
use crate::access::{expect, matrix_shape, with_views};
use crate::gpu::Launch;
use crate::memory::blank;
use crate::tables::{Table, Tables, upload};
use crate::{Dropout, Parameter, cpu};

/// For each row of a batch, a row of some table: a token, a position or a target class.
#[derive(Debug, Clone)]
pub struct Lookup {
    ids: Vec<u32>,
    table: Tensor,
    padding_index: Option<u32>,
    buckets: Option<Buckets>,
}

impl Lookup {
    /// Sends `ids` to the device.
    pub fn new(ids: Vec<u32>, device: &Device) -> Result<Self> {
        let [table] = upload([&ids], device)?;
        Ok(Self { ids, table, padding_index: None, buckets: None })
    }

    /// Sends no gradient to the row `id`, like `padding_idx` in PyTorch's `nn.Embedding`.
    #[must_use]
    pub fn with_padding_index(self, id: u32) -> Self {
        Self { padding_index: Some(id), buckets: None, ..self }
    }

    /// Does now what [`embed_backward`] would otherwise have to do, and send, in the midst of a step.
    pub fn prepare_backward(&mut self) -> Result<()> {
        self.buckets = Some(Buckets::new(self)?);
        Ok(())
    }

    /// The ids, one for each row.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The ids on the device, once it is sure that there are `rows` of them, all below `limit`.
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
        [&mut self.table]
            .into_iter()
            .chain(self.buckets.iter_mut().flat_map(|buckets| &mut buckets.tables))
            .map(Table)
            .collect()
    }
}

/// The rows of a batch grouped by id, so that each id's gradient is summed in one order.
#[derive(Debug, Clone)]
pub(crate) struct Buckets {
    pub(crate) ids: Vec<u32>,
    /// Bucket `i` is `rows[starts[i]..starts[i + 1]]`.
    pub(crate) starts: Vec<u32>,
    pub(crate) rows: Vec<u32>,
    /// Those three on the device.
    tables: [Tensor; 3],
}

impl Buckets {
    fn new(lookup: &Lookup) -> Result<Self> {
        let mut sorted: Vec<(u32, u32)> = lookup.ids.iter().copied().zip(0..).collect();
        sorted.retain(|&(id, _)| Some(id) != lookup.padding_index);
        sorted.sort_unstable();
        let (mut ids, mut starts, mut rows) = (Vec::new(), vec![0], Vec::new());
        for bucket in sorted.chunk_by(|a, b| a.0 == b.0) {
            ids.push(bucket[0].0);
            rows.extend(bucket.iter().map(|&(_, row)| row));
            starts.push(rows.len() as u32);
        }
        let tables = upload([&ids, &starts, &rows], lookup.table.device())?;
        Ok(Self { ids, starts, rows, tables })
    }
}

/// `dropout(scale * tokens + positions)` in `dtype`, where each is rows of an f32 table.
pub fn embed(
    (table, ids): (&Tensor, &Lookup),
    scale: f32,
    positions: Option<(&Tensor, &Lookup)>,
    dropout: Option<Dropout<'_>>,
    dtype: DType,
) -> Result<Tensor> {
    let (rows, width) = (ids.ids.len(), table.dim(1)?);
    let checked = |table: &Tensor, ids: &Lookup| {
        expect("an embedding table", table, DType::F32, &[table.dim(0)?, width])?;
        ids.checked(rows, table.dim(0)?).cloned()
    };
    let token_ids = checked(table, ids)?;
    let position_ids = positions.map(|(table, ids)| checked(table, ids)).transpose()?;
    let dropout = dropout.as_ref();
    let output = blank(rows, width, dtype, table.device())?;
    let position_table = positions.map(|(table, _)| table);
    let reads = [
        Some(table),
        Some(&token_ids),
        position_table,
        position_ids.as_ref(),
        row_positions(dropout, rows)?,
    ];
    with_views(
        reads,
        [Some(&output)],
        |gpu, [table, token_ids, position_table, position_ids, row_positions], [output]| {
            let Some(gpu) = gpu else {
                let positions = position_table.optional().zip(positions.map(|(_, ids)| ids.ids()));
                cpu::embedding::forward(
                    (table.matrix(), ids.ids()),
                    scale,
                    positions,
                    dropout,
                    output.into_matrix(),
                );
                return Ok(());
            };
            let (launch, mask) =
                (Launch::groups(dtype, rows, width), mask_argument(dropout, &row_positions));
            // SAFETY: the tables are `width` wide, and each row has ids within them and a position.
            unsafe {
                gpu.embed(
                    launch,
                    &table,
                    &token_ids,
                    scale,
                    &position_table,
                    &position_ids,
                    &output,
                    rows,
                    width,
                    mask,
                )
            }
        },
    )?;
    Ok(output)
}

/// Adds `scale` times each row of `gradient` to the gradient of the row of `table` that it came
/// from. If [`embed`] had dropout, pass the gradient through [`dropout`](crate::dropout) first.
pub fn embed_backward(
    (table, ids): (&Parameter, &Lookup),
    scale: f32,
    gradient: &Tensor,
) -> Result<()> {
    let (dtype, rows, width) = matrix_shape("an embedding's gradient", gradient)?;
    let total = table.gradient()?;
    expect("an embedding table", total, DType::F32, &[total.dim(0)?, width])?;
    ids.checked(rows, total.dim(0)?)?;
    let buckets = match &ids.buckets {
        Some(buckets) => buckets,
        None => &Buckets::new(ids)?,
    };
    if buckets.ids.is_empty() {
        return Ok(());
    }
    let [ids, starts, members] = &buckets.tables;
    let reads = [gradient, ids, starts, members].map(Some);
    with_views(reads, [Some(total)], |gpu, [gradient, ids, starts, members], [total]| {
        let Some(gpu) = gpu else {
            cpu::embedding::backward(gradient.matrix(), buckets, scale, total.into_matrix());
            return Ok(());
        };
        let count = buckets.ids.len();
        // SAFETY: the buckets hold rows of the gradient and distinct ids within the table.
        unsafe {
            gpu.embed_backward(
                Launch::groups(dtype, count, width),
                &gradient,
                &ids,
                &starts,
                &members,
                scale,
                &total,
                count,
                width,
            )
        }
    })
}

/// The rows of `matrix` that `rows` lists.
pub fn gather_rows(matrix: &Tensor, rows: &Lookup) -> Result<Tensor> {
    matrix.index_select(rows.checked(rows.ids.len(), matrix.dim(0)?)?, 0)
}

/// The gradient of a matrix of `count` rows, given that of [`gather_rows`]. It is summed in f32.
pub fn gather_rows_backward(gradient: &Tensor, rows: &Lookup, count: usize) -> Result<Tensor> {
    let sums = Tensor::zeros((count, gradient.dim(1)?), DType::F32, gradient.device())?;
    embed_backward((&Parameter::trainable(sums.clone(), None, sums.clone()), rows), 1.0, gradient)?;
    sums.to_dtype(gradient.dtype())
}
