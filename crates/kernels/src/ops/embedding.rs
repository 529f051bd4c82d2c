//! Embedding, scale, position and dropout in one pass.

use candle_core::{DType, Result, Tensor, bail};

use super::copy::{copy_as, copy_rows};
use super::dropout::{mask_argument, row_positions};
use super::sums::uninit_partials;
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::cpu::embedding::Gather;
use crate::gpu::Launch;
use crate::memory::uninit;
use crate::tables::lookup::{Buckets, GpuSums, Lookup};
use crate::{Dropout, Parameter, cpu};

/// `dropout(scale * tokens + positions)` in `dtype`, where each is rows of an f32 table.
pub fn embed(
    (table, ids): (&Tensor, &Lookup),
    scale: f32,
    positions: Option<(&Tensor, &Lookup)>,
    dropout: Option<Dropout<'_>>,
    dtype: DType,
) -> Result<Tensor> {
    let rows = ids.ids().len();
    let width = table.dim(1)?;
    let checked = |table: &Tensor, ids: &Lookup| {
        expect("an embedding table", table, DType::F32, &[table.dim(0)?, width])?;
        ids.checked(rows, table.dim(0)?).cloned()
    };
    let token_ids = checked(table, ids)?;
    let position_ids = positions.map(|(table, ids)| checked(table, ids)).transpose()?;
    let dropout = dropout.as_ref();
    // SAFETY: both kernels store every column of every row, and neither reads the output.
    let output = unsafe { uninit(rows, width, dtype, table.device())? };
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
                let tokens = Gather { table: table.matrix(), ids: ids.ids() };
                let positions = positions
                    .map(|(_, ids)| Gather { table: position_table.matrix(), ids: ids.ids() });
                cpu::embedding::forward(tokens, scale, positions, dropout, output.into_matrix());
                return Ok(());
            };
            let launch = Launch::groups(dtype, rows, width);
            let mask = mask_argument(dropout, &row_positions);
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
    let MatrixShape { rows, width, .. } = matrix_shape("an embedding's gradient", gradient)?;
    let Some(total) = table.wanted_gradient()? else { return Ok(()) };
    expect("an embedding table", total, DType::F32, &[total.dim(0)?, width])?;
    ids.checked(rows, total.dim(0)?)?;
    if gradient.device().is_cpu() {
        return with_views([Some(gradient)], [Some(total)], |_, [gradient], [total]| {
            let buckets = Buckets::new(ids);
            cpu::embedding::backward(gradient.matrix(), &buckets, scale, total.into_matrix());
            Ok(())
        });
    }
    let made = if ids.sums.is_none() { GpuSums::new(ids)? } else { None };
    ids.sums.as_ref().or(made.as_ref()).map_or(Ok(()), |sums| add_up(sums, gradient, scale, total))
}

/// A launch for each level of the tree.
fn add_up(sums: &GpuSums, gradient: &Tensor, scale: f32, total: &Tensor) -> Result<()> {
    let width = gradient.dim(1)?;
    // SAFETY: a level reads only the partial sums that the one before has written.
    let partials = unsafe { uninit_partials(gradient, sums.partial_rows.max(1), width)? };
    let all = sums.segments.reshape(((), 3))?;
    for level in &sums.levels {
        let segments = all.narrow(0, level.start, level.len())?;
        let reads = [(level.start == 0).then_some(gradient), Some(&sums.members), Some(&segments)];
        with_views(reads, [partials.as_ref(), Some(total)], |gpu, reads, [partials, total]| {
            let Some(gpu) = gpu else { bail!("there are no kernels for {:?}", gradient.device()) };
            let launch = Launch::groups(gradient.dtype(), level.len(), width);
            let [rows, members, segments] = &reads;
            // SAFETY: the segments hold rows of the gradient or of the partials, and each has its
            // own row of the partials or of the table.
            unsafe {
                gpu.embed_backward(
                    launch,
                    rows,
                    members,
                    segments,
                    level.len(),
                    &partials,
                    scale,
                    &total,
                    width,
                )
            }
        })?;
    }
    Ok(())
}

/// The rows of `matrix` that `rows` lists.
pub fn gather_rows(matrix: &Tensor, rows: &Lookup) -> Result<Tensor> {
    let count = rows.ids().len();
    let ids = rows.checked(count, matrix.dim(0)?)?;
    if matrix.device().is_cpu() {
        return matrix.index_select(ids, 0);
    }
    // SAFETY: the copy overwrites every row.
    let gathered = unsafe { uninit(count, matrix.dims2()?.1, matrix.dtype(), matrix.device())? };
    copy_rows(matrix, Some(ids), &gathered, false)?;
    Ok(gathered)
}

/// The gradient of a matrix of `count` rows, given that of [`gather_rows`]. It is summed in f32.
pub fn gather_rows_backward(gradient: &Tensor, rows: &Lookup, count: usize) -> Result<Tensor> {
    let sums = Tensor::zeros((count, gradient.dim(1)?), DType::F32, gradient.device())?;
    // A gather is an embedding lookup, whose backward pass reads only the table's gradient.
    let table = Parameter::trainable(sums.clone(), None, sums.clone());
    embed_backward((&table, rows), 1.0, gradient)?;
    if gradient.dtype() == DType::F32 { Ok(sums) } else { copy_as(&sums, gradient.dtype()) }
}
