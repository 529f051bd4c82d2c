//! The BLIS-style micro-kernel of the GEMM: a tile of the output is accumulated in registers, by
//! one rank-1 update for each step along K.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::pack::tile_vectors;
use super::simd::*;
use super::{Matrix, MatrixMut};

/// MR in BLIS.
pub(super) const TILE_ROWS: usize = 6;
/// The steps along K in one iteration of the loop, which share a prefetch.
const UNROLLED: usize = 4;
/// K is cut into steps of this length, so that both operands' parts stay in the cache.
pub(super) const KC: usize = 256;

/// The beta of `C = A × B + beta × C`, or a bias in C's place.
#[derive(Clone, Copy)]
pub(crate) enum Beta<'a> {
    /// The output is overwritten, and need not be initialised.
    Zero,
    /// The output is added to.
    One,
    /// As `Zero`, with this added to each row.
    Bias(&'a [f32]),
}

impl Beta<'_> {
    /// What the `output` is added to, if that starts at this `column` of the whole.
    pub(super) fn addend(self, column: usize, output: &MatrixMut<'_>) -> Option<InitialValues> {
        match self {
            Self::Zero => None,
            Self::One => Some(InitialValues { start: output.start, stride: output.stride }),
            Self::Bias(bias) => {
                Some(InitialValues { start: bias[column..][..output.columns].as_ptr(), stride: 0 })
            }
        }
    }
}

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
    /// How many such tiles there are, each below the last, and how far apart their parts of the lhs lie.
    pub(super) count: usize,
    pub(super) lhs_step: usize,
}

impl Tile<'_> {
    /// # Safety
    /// The addend and the output must be valid for `lhs.rows` by `columns` elements, and the
    /// panel for `lhs.columns` rows of `columns` elements rounded up to whole vectors. Only an
    /// output that is also the addend need be initialised. All that holds for each of the tiles.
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
                    1 => {
                        for index in 0..self.count {
                            self.sum::<S, ROWS, VECTORS>(simd, index, [self.lhs.row_stride, 1]);
                        }
                    }
                    stride => {
                        for index in 0..self.count {
                            self.sum::<S, ROWS, VECTORS>(simd, index, [1, stride]);
                        }
                    }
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
        index: usize,
        strides: [usize; 2],
    ) {
        let first_row = index * ROWS;
        let k = self.lhs.columns;
        let lanes = lanes(simd);
        let mut sums = [[splat(simd, 0.0); VECTORS]; ROWS];
        for row in 0..ROWS {
            for column in (0..VECTORS * lanes).step_by(MAX_LANES) {
                prefetch(self.output.wrapping_add((first_row + row) * self.output_stride + column));
            }
        }
        let mut lhs = self.lhs.start.wrapping_add(index * self.lhs_step);
        let mut panel = self.panel;
        let mut upcoming = self.upcoming.wrapping_add(index * k * VECTORS * lanes / MAX_LANES);
        // SAFETY: each pointer takes K steps.
        unsafe {
            for _ in 0..k / UNROLLED {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(UNROLLED * VECTORS * lanes / MAX_LANES);
                for _ in 0..UNROLLED {
                    add_step(simd, &mut sums, &mut lhs, strides, &mut panel, self.panel_stride);
                }
            }
            for _ in 0..k % UNROLLED {
                add_step(simd, &mut sums, &mut lhs, strides, &mut panel, self.panel_stride);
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
                            let start = start.add((first_row + row) * stride + vector * lanes);
                            sum += S::f32s::from_slice(simd, from_raw_parts(start, lanes));
                        }
                        let start = self
                            .output
                            .add((first_row + row) * self.output_stride + vector * lanes);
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
            unsafe { self.store_ragged(first_row, &spilled) };
        }
    }

    /// # Safety
    /// As for `run`, with one of `sums` for each row.
    #[inline(never)]
    unsafe fn store_ragged(&self, first_row: usize, sums: &[[f32; 4 * MAX_LANES]]) {
        for (row, sums) in (first_row..).zip(sums) {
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

/// One rank-1 update, after which `lhs` and `panel` point at the next.
///
/// # Safety
/// `lhs` must point at a column of `ROWS` elements, and `panel` at a row of `VECTORS` vectors.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn add_step<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::f32s; VECTORS]; ROWS],
    lhs: &mut *const f32,
    [row_stride, column_stride]: [usize; 2],
    panel: &mut *const f32,
    panel_stride: usize,
) {
    let lanes = lanes(simd);
    let mut rhs = [splat(simd, 0.0); VECTORS];
    for vector in 0..VECTORS {
        // SAFETY: the caller vouches for the row.
        let values = unsafe { from_raw_parts(panel.add(vector * lanes), lanes) };
        rhs[vector] = S::f32s::from_slice(simd, values);
    }
    for row in 0..ROWS {
        // SAFETY: the caller vouches for the column.
        let scalar = unsafe { *lhs.add(row * row_stride) };
        for vector in 0..VECTORS {
            sums[row][vector] = splat(simd, scalar).mul_add(rhs[vector], sums[row][vector]);
        }
    }
    *lhs = lhs.wrapping_add(column_stride);
    *panel = panel.wrapping_add(panel_stride);
}
