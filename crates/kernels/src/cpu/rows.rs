//! Running a kernel over blocks of rows on all threads, and two-stage column sums: a partial sum
//! for each block, then the partial sums in order.

use std::ops::Range;

use rayon::prelude::*;

use super::simd::*;
use super::{Matrix, MatrixMut};

/// A task is about this large: worth handing to a thread, yet within the first-level cache.
const BLOCK_ELEMENTS: usize = 1 << 12;

/// Outputs that can be cut into blocks of rows together.
pub(super) trait Outputs: Sized + Send {
    fn cut(self, rows: usize) -> impl Iterator<Item = Self>;
}

impl Outputs for () {
    fn cut(self, _: usize) -> impl Iterator<Item = Self> {
        std::iter::repeat(())
    }
}

impl Outputs for MatrixMut<'_> {
    fn cut(self, rows: usize) -> impl Iterator<Item = Self> {
        self.into_blocks(rows, usize::MAX).into_iter().map(|block| block.matrix)
    }
}

impl<T: Outputs> Outputs for Option<T> {
    fn cut(self, rows: usize) -> impl Iterator<Item = Self> {
        let mut blocks = self.map(|outputs| outputs.cut(rows));
        std::iter::repeat_with(move || blocks.as_mut().and_then(Iterator::next))
    }
}

impl<A: Outputs, B: Outputs> Outputs for (A, B) {
    fn cut(self, rows: usize) -> impl Iterator<Item = Self> {
        self.0.cut(rows).zip(self.1.cut(rows))
    }
}

/// Calls `task` with each block's rows and those rows of `outputs`; `width` is the work in a row,
/// in elements. Returns the results in order.
pub(super) fn map_blocks<O: Outputs, T: Send>(
    [rows, width]: [usize; 2],
    outputs: O,
    task: impl Fn(Range<usize>, O) -> T + Sync,
) -> Vec<T> {
    // With fewer rows, a block's sums down its columns would cost as much as its work.
    map_blocks_of((BLOCK_ELEMENTS / width).max(8), rows, outputs, task)
}

/// [`map_blocks`] for kernels without column sums, whose blocks may be as small as one row.
pub(super) fn for_each_block<O: Outputs>(
    [rows, width]: [usize; 2],
    outputs: O,
    task: impl Fn(Range<usize>, O) + Sync,
) {
    map_blocks_of(BLOCK_ELEMENTS.div_ceil(width), rows, outputs, task);
}

fn map_blocks_of<O: Outputs, T: Send>(
    block_rows: usize,
    rows: usize,
    outputs: O,
    task: impl Fn(Range<usize>, O) -> T + Sync,
) -> Vec<T> {
    let ranges = (0..rows).step_by(block_rows).map(|start| start..rows.min(start + block_rows));
    let blocks: Vec<_> = ranges.zip(outputs.cut(block_rows)).collect();
    blocks.into_par_iter().map(|(rows, outputs)| task(rows, outputs)).collect()
}

/// Adds `partial[offset..]` of each block to `total`, in the blocks' order.
pub(super) fn add_partials(partials: &[Vec<f32>], offset: usize, total: Option<&mut [f32]>) {
    let Some(total) = total else { return };
    total.par_chunks_mut(512).enumerate().for_each(|(index, total)| {
        let mut sum = vec![0.0; total.len()];
        vectorized!(simd => {
            for partial in partials {
                add_scaled(simd, &mut sum, &partial[offset + 512 * index..], 1.0);
            }
            add_scaled(simd, total, &sum, 1.0);
        });
    });
}

pub(crate) fn add_column_sums(matrix: Matrix<'_>, sums: Option<&mut [f32]>) {
    let partials = map_blocks([matrix.rows, matrix.columns], (), |rows, ()| {
        let mut partial = vec![0.0; matrix.columns];
        vectorized!(simd => for row in rows {
            add_scaled(simd, &mut partial, matrix.row(row), 1.0);
        });
        partial
    });
    add_partials(&partials, 0, sums);
}

/// With `add`, the source is added to the target.
pub(crate) fn copy(source: Matrix<'_>, mut target: MatrixMut<'_>, add: bool) {
    for row in 0..target.rows {
        let target = target.row(row);
        if add {
            vectorized!(simd => add_scaled(simd, target, source.row(row), 1.0));
        } else {
            target.copy_from_slice(source.row(row));
        }
    }
}
