//! Embedding as a gather. Its backward pass is a segmented sum over the rows sorted by id.

use rayon::prelude::*;

use super::dropout::Mask;
use super::rows::map_blocks;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::Dropout;
use crate::tables::lookup::Buckets;

/// For each row of the output, the row `ids[row]` of `table`.
#[derive(Clone, Copy)]
pub(crate) struct Gather<'a> {
    pub(crate) table: Matrix<'a>,
    pub(crate) ids: &'a [u32],
}

pub(crate) fn forward(
    Gather { table, ids }: Gather<'_>,
    scale: f32,
    positions: Option<Gather<'_>>,
    dropout: Option<&Dropout<'_>>,
    output: MatrixMut<'_>,
) {
    let width = output.columns;
    map_blocks([output.rows, width], output, |rows, mut output| {
        let mut mask = Mask::new(dropout, rows.clone(), width);
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let token = table.row(ids[row] as usize);
            let position = positions.map(|Gather { table, ids }| table.row(ids[row] as usize));
            let output = output.row(local);
            let factors = mask.row(local);
            each_vector!(simd, width, |at| {
                let mut value = at.load(token) * scale;
                if let Some(position) = position {
                    value += at.load(position);
                }
                at.store(output, at.masked(value, factors));
            });
        });
    });
}

pub(crate) fn backward(gradient: Matrix<'_>, buckets: &Buckets, scale: f32, table: MatrixMut<'_>) {
    buckets.ids.par_iter().zip(buckets.starts.par_windows(2)).with_min_len(32).for_each(
        |(&id, span)| {
            let id = id as usize;
            // SAFETY: each id has one bucket, so no other task has this row.
            let target = unsafe { table.claim(id..id + 1, 0..table.columns) }.into_row(0);
            vectorized!(simd => for &row in &buckets.rows[span[0] as usize..span[1] as usize] {
                add_scaled(simd, target, gradient.row(row as usize), scale);
            });
        },
    );
}
