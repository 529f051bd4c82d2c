//! The BLIS-style micro-kernel of the GEMM: a tile of the output is accumulated in registers, by
//! one rank-1 update for each step along K.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::Matrix;
use super::pack::tile_vectors;
use super::simd::*;

/// MR in BLIS.
pub(super) const TILE_ROWS: usize = 6;
/// The steps along K in one iteration of the loop, which share a prefetch.
const UNROLLED: usize = 4;

/// The matrix that a tile's result is added to: the output itself, or a bias with stride 0.
#[derive(Clone, Copy)]
pub(super) struct InitialValues {
    pub(super) start: *const f32,
    pub(super) stride: usize,
}

impl InitialValues {
    #[inline(always)]
    pub(super) fn at(self, row: usize, column: usize) -> Self {
        Self { start: self.start.wrapping_add(row * self.stride + column), ..self }
    }
}

/// A part of the output small enough to be summed in registers.
pub(super) struct Tile<'a> {
    pub(super) lhs: Matrix<'a>,
    pub(super) panel: *const f32,
    pub(super) panel_stride: usize,
    /// Where to prefetch a sixteenth of the next panel from. The address need not be valid.
    pub(super) upcoming: *const f32,
    pub(super) columns: usize,
    pub(super) addend: Option<InitialValues>,
    pub(super) output: *mut f32,
    pub(super) output_stride: usize,
}

impl Tile<'_> {
    /// # Safety
    /// The addend and the output must be valid for `lhs.rows` by `columns` elements, and the
    /// panel for `lhs.columns` rows of `columns` elements rounded up to whole vectors. Only an
    /// output that is also the addend need be initialised.
    #[inline(always)]
    pub(super) unsafe fn run<S: Simd>(&self, simd: S) {
        macro_rules! for_shapes {
            ($($rows:literal)*) => {
                match (self.lhs.rows, self.columns.div_ceil(lanes(simd))) {
                    $(($rows, 1) => self.run_shape::<S, $rows, 1>(simd),
                    ($rows, 2) => self.run_shape::<S, $rows, 2>(simd),
                    ($rows, 3) if const { tile_vectors::<S>() >= 3 } => self.run_shape::<S, $rows, 3>(simd),
                    ($rows, 4) if const { tile_vectors::<S>() >= 4 } => self.run_shape::<S, $rows, 4>(simd),)*
                    shape => unreachable!("a tile cannot be {shape:?}"),
                }
            };
        }
        // SAFETY: the caller vouches for the pointers, and each arm has the tile's own shape.
        unsafe { for_shapes!(1 2 3 4 5 6) }
    }

    /// Each shape is a function of its own: inlined into the loops around it, it would have to
    /// share the registers, and would keep its addresses on the stack.
    ///
    /// # Safety
    /// As for `run`; the tile must be `ROWS` by `VECTORS`.
    #[inline(never)]
    unsafe fn run_shape<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: the caller vouches for the tile. These are the strides of `lhs`, since a
            // matrix whose column stride is not 1 has a row stride of 1.
            || unsafe {
                match self.lhs.column_stride {
                    1 => self.sum::<S, ROWS, VECTORS>(simd, [self.lhs.row_stride, 1]),
                    stride => self.sum::<S, ROWS, VECTORS>(simd, [1, stride]),
                }
            },
        );
    }

    /// # Safety
    /// As for `run_shape`, with the strides of `lhs`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn sum<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        strides: [usize; 2],
    ) {
        let k = self.lhs.columns;
        let lanes = lanes(simd);
        let mut sums = [[splat(simd, 0.0); VECTORS]; ROWS];
        for row in 0..ROWS {
            for column in (0..VECTORS * lanes).step_by(MAX_LANES) {
                prefetch(self.output.wrapping_add(row * self.output_stride + column));
            }
        }
        // SAFETY: each step is less than K.
        unsafe {
            for first in (0..k / UNROLLED).map(|turn| turn * UNROLLED) {
                prefetch(self.upcoming.wrapping_add(first * VECTORS * lanes / MAX_LANES));
                for step in 0..UNROLLED {
                    self.add_step(simd, &mut sums, strides, first + step);
                }
            }
            for step in k - k % UNROLLED..k {
                self.add_step(simd, &mut sums, strides, step);
            }
        }

        if self.columns == VECTORS * lanes {
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let mut sum = sums[row][vector];
                    // SAFETY: the vector is within the tile, and the addend's slice is gone
                    // before the output's is made.
                    unsafe {
                        if let Some(InitialValues { start, stride }) = self.addend {
                            let start = start.add(row * stride + vector * lanes);
                            sum += S::f32s::from_slice(simd, from_raw_parts(start, lanes));
                        }
                        let start = self.output.add(row * self.output_stride + vector * lanes);
                        sum.store_slice(from_raw_parts_mut(start, lanes));
                    }
                }
            }
        } else {
            let mut spilled = [[0.0; 4 * MAX_LANES]; ROWS];
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].store_slice(&mut spilled[row][vector * lanes..][..lanes]);
                }
            }
            // SAFETY: the caller vouches for the pointers, and `spilled` has the tile's rows.
            unsafe { self.store_ragged(&spilled) };
        }
    }

    /// # Safety
    /// As for `sum`, with `step` less than K.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn add_step<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::f32s; VECTORS]; ROWS],
        [row_stride, column_stride]: [usize; 2],
        step: usize,
    ) {
        let lanes = lanes(simd);
        let mut rhs = [splat(simd, 0.0); VECTORS];
        for vector in 0..VECTORS {
            let offset = step * self.panel_stride + vector * lanes;
            // SAFETY: the panel has whole vectors in each of its rows.
            let values = unsafe { from_raw_parts(self.panel.add(offset), lanes) };
            rhs[vector] = S::f32s::from_slice(simd, values);
        }
        for row in 0..ROWS {
            // SAFETY: `lhs` has `ROWS` rows, and a column for each step.
            let scalar = unsafe { *self.lhs.start.add(row * row_stride + step * column_stride) };
            for vector in 0..VECTORS {
                sums[row][vector] = splat(simd, scalar).mul_add(rhs[vector], sums[row][vector]);
            }
        }
    }

    /// # Safety
    /// As for `run`, with one of `sums` for each row.
    #[inline(never)]
    unsafe fn store_ragged(&self, sums: &[[f32; 4 * MAX_LANES]]) {
        for (row, sums) in sums.iter().enumerate() {
            for (column, sum) in sums[..self.columns].iter().enumerate() {
                // SAFETY: the element is within the tile.
                unsafe {
                    let added = self.addend.map_or(0.0, |InitialValues { start, stride }| {
                        *start.add(row * stride + column)
                    });
                    *self.output.add(row * self.output_stride + column) = sum + added;
                }
            }
        }
    }
}
