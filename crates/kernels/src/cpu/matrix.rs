//! Borrowed f32 matrices that threads can divide among themselves.

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use super::simd::{MAX_LANES, prefetch};

/// A matrix to read. Either its rows or, once transposed, its columns are contiguous.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub(super) start: *const f32,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    pub(super) column_stride: usize,
    borrow: PhantomData<&'a [f32]>,
}

/// A matrix to write, with contiguous rows.
#[derive(Debug)]
pub(crate) struct MatrixMut<'a> {
    pub(super) start: *mut f32,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

/// A part of a matrix, with the row and the column at which it starts.
pub(super) struct Block<'a> {
    pub(super) row: usize,
    pub(super) column: usize,
    pub(super) matrix: MatrixMut<'a>,
}

// SAFETY: it is a shared borrow of floats.
unsafe impl Send for Matrix<'_> {}
// SAFETY: it only reads, like `&[f32]`.
unsafe impl Sync for Matrix<'_> {}
// SAFETY: it is a unique borrow of floats.
unsafe impl Send for MatrixMut<'_> {}
// SAFETY: the only way to write through a shared reference is `claim`, which is unsafe.
unsafe impl Sync for MatrixMut<'_> {}

fn assert_within(range: &Range<usize>, length: usize) {
    assert!(range.start <= range.end && range.end <= length, "{range:?} is beyond {length}");
}

impl<'a> Matrix<'a> {
    /// # Safety
    /// The elements must be readable, and written by no one, during `'a`.
    pub(crate) unsafe fn from_raw(
        start: *const f32,
        rows: usize,
        columns: usize,
        stride: usize,
    ) -> Self {
        Self { start, rows, columns, row_stride: stride, column_stride: 1, borrow: PhantomData }
    }

    pub(crate) fn transposed(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, .. } = self;
        Self {
            rows: columns,
            columns: rows,
            row_stride: column_stride,
            column_stride: row_stride,
            ..self
        }
    }

    #[inline(always)]
    pub(super) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert_within(&rows, self.rows);
        assert_within(&columns, self.columns);
        let offset = rows.start * self.row_stride + columns.start * self.column_stride;
        Self {
            start: self.start.wrapping_add(offset),
            rows: rows.len(),
            columns: columns.len(),
            ..self
        }
    }

    /// Asks for as many rows again, below these, which need not exist.
    #[inline(always)]
    pub(super) fn prefetch_below(self) {
        for row in self.rows..2 * self.rows {
            for column in (0..self.columns).step_by(MAX_LANES) {
                prefetch(self.start.wrapping_add(row * self.row_stride + column));
            }
        }
    }

    #[inline(always)]
    pub(super) fn row_range(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.columns)
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &'a [f32] {
        assert!(row < self.rows && self.column_stride == 1);
        // SAFETY: the row is in the matrix and its elements are adjacent.
        unsafe { std::slice::from_raw_parts(self.start.add(row * self.row_stride), self.columns) }
    }
}

impl<'a> MatrixMut<'a> {
    /// # Safety
    /// The elements must be writable, and used by no one else, during `'a`; `stride >= columns`.
    pub(crate) unsafe fn from_raw(
        start: *mut f32,
        rows: usize,
        columns: usize,
        stride: usize,
    ) -> Self {
        Self { start, rows, columns, stride, borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn from_slice(values: &'a mut [f32], rows: usize, columns: usize) -> Self {
        let values = &mut values[..rows * columns];
        // SAFETY: the slice is borrowed uniquely and holds every row.
        unsafe { Self::from_raw(values.as_mut_ptr(), rows, columns, columns) }
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> Matrix<'_> {
        // SAFETY: nothing can write while `self` is borrowed.
        unsafe { Matrix::from_raw(self.start, self.rows, self.columns, self.stride) }
    }

    pub(super) fn into_shared(self) -> Matrix<'a> {
        // SAFETY: the only way to write is given up.
        unsafe { Matrix::from_raw(self.start, self.rows, self.columns, self.stride) }
    }

    /// A block for one task to write while others write theirs.
    ///
    /// # Safety
    /// Nothing else may read or write the block's elements while it lives.
    #[inline(always)]
    pub(super) unsafe fn claim(&self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        let block = self.shared().block(rows, columns);
        // SAFETY: the block is within `self`, and the caller has it alone.
        unsafe {
            MatrixMut::from_raw(block.start.cast_mut(), block.rows, block.columns, self.stride)
        }
    }

    #[inline(always)]
    pub(super) fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        // SAFETY: `self` is borrowed uniquely for as long as the block lives.
        unsafe { self.claim(rows, columns) }
    }

    /// Cuts the matrix into blocks of at most `rows` by `columns`, row after row.
    pub(super) fn into_blocks(self, rows: usize, columns: usize) -> Vec<Block<'a>> {
        let mut blocks = Vec::new();
        for row in (0..self.rows).step_by(rows) {
            for column in (0..self.columns).step_by(columns) {
                let matrix = Self {
                    start: self.start.wrapping_add(row * self.stride + column),
                    rows: rows.min(self.rows - row),
                    columns: columns.min(self.columns - column),
                    ..self
                };
                blocks.push(Block { row, column, matrix });
            }
        }
        blocks
    }

    #[inline(always)]
    pub(crate) fn into_row(self, row: usize) -> &'a mut [f32] {
        assert!(row < self.rows);
        // SAFETY: the row is in the matrix, which is consumed.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), self.columns) }
    }

    #[inline(always)]
    pub(super) fn row(&mut self, row: usize) -> &mut [f32] {
        self.block(0..self.rows, 0..self.columns).into_row(row)
    }
}

/// Floats that start at a cache line, so that no vector straddles two. They start within a spare first
/// line, since glibc cannot give a freed block to the next aligned request of its size.
#[derive(Debug, Default)]
pub(super) struct Scratch(Vec<[f32; LINE]>);

/// The floats in a cache line.
const LINE: usize = 16;

impl Scratch {
    /// Room for `length` floats, cleared on all threads.
    pub(super) fn zeroed(length: usize) -> Self {
        let lines = (0..length.div_ceil(LINE) + 1).into_par_iter().with_min_len(1 << 11);
        Self(lines.map(|_| [0.0; LINE]).collect())
    }

    #[inline(always)]
    fn start(&self) -> usize {
        (self.0.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE
    }

    /// `length` floats, with whatever they last held unless they are more than ever.
    #[inline(always)]
    pub(super) fn take(&mut self, length: usize) -> &mut [f32] {
        let lines = length.div_ceil(LINE) + 1;
        if self.0.len() < lines {
            self.0.resize(lines, [0.0; LINE]);
        }
        let start = self.start();
        &mut self.0.as_flattened_mut()[start..][..length]
    }

    #[inline(always)]
    pub(super) fn matrix(&mut self, rows: usize, columns: usize) -> MatrixMut<'_> {
        MatrixMut::from_slice(self.take(rows * columns), rows, columns)
    }

    pub(super) fn as_slice(&self) -> &[f32] {
        let Some(lines) = self.0.len().checked_sub(1) else { return &[] };
        &self.0.as_flattened()[self.start()..][..lines * LINE]
    }

    #[inline(always)]
    pub(super) fn as_ptr(&self) -> *const f32 {
        self.0.as_ptr().cast::<f32>().wrapping_add(self.start())
    }
}
