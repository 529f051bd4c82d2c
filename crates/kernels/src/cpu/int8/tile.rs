//! The micro-kernel, written once over an instruction set's dot products of bytes.

use super::quantize::Range8;
use crate::cpu::MatrixMut;
use crate::cpu::simd::prefetch;

/// The columns of K that a lane of a vector multiplies at once.
pub(super) const QUAD: usize = 4;
const MOST_ROWS: usize = 6;
pub(super) const WIDEST_PANEL: usize = 64;
/// Sums become floats so many at a time, and a panel's width is a multiple of it.
const RUN: usize = 16;

/// Dot products of unsigned and signed bytes, into vectors of i32. Each step takes `QUADS` vectors.
///
/// # Safety
/// Every method needs the processor to have the implementation's instructions.
pub(super) trait Dot<const QUADS: usize> {
    type Vector: Copy;
    const LANES: usize;

    unsafe fn splat(quad: i32) -> Self::Vector;
    /// `source` must be valid for four bytes to a lane.
    unsafe fn load(source: *const i8) -> Self::Vector;
    /// `target` must be valid for the lanes.
    unsafe fn store(target: *mut i32, sums: Self::Vector);
    unsafe fn add_products(
        sums: Self::Vector,
        inputs: [Self::Vector; QUADS],
        weights: [Self::Vector; QUADS],
    ) -> Self::Vector;
}

/// In plain Rust, for any processor.
pub(super) struct Plain<const LANES: usize>;

impl<const LANES: usize, const QUADS: usize> Dot<QUADS> for Plain<LANES> {
    type Vector = [i32; LANES];
    const LANES: usize = LANES;

    #[inline(always)]
    unsafe fn splat(quad: i32) -> Self::Vector {
        [quad; LANES]
    }

    #[inline(always)]
    unsafe fn load(source: *const i8) -> Self::Vector {
        // SAFETY: the caller vouches for the bytes.
        unsafe { source.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(target: *mut i32, sums: Self::Vector) {
        // SAFETY: the caller vouches for the lanes.
        unsafe { target.cast::<Self::Vector>().write_unaligned(sums) }
    }

    #[inline(always)]
    unsafe fn add_products(
        mut sums: Self::Vector,
        inputs: [Self::Vector; QUADS],
        weights: [Self::Vector; QUADS],
    ) -> Self::Vector {
        for (inputs, weights) in inputs.iter().zip(&weights) {
            for (sum, (input, weight)) in sums.iter_mut().zip(inputs.iter().zip(weights)) {
                for byte in 0..QUAD {
                    *sum += (input >> (8 * byte) & 0xFF) * (weight << (24 - 8 * byte) >> 24);
                }
            }
        }
        sums
    }
}

/// The micro-kernel for one instruction set.
#[derive(Debug, Clone, Copy)]
pub(super) struct Kernel {
    pub(super) name: &'static str,
    pub(super) panel_width: usize,
    /// A kernel is only made on a processor that has what this needs.
    pub(super) run: unsafe fn(Product<'_>),
}

/// A block of the output, and all that goes into it.
pub(super) struct Product<'a> {
    /// A row of `k` bytes for each of the output's.
    pub(super) inputs: &'a [u8],
    pub(super) ranges: &'a [Range8],
    /// A multiple of eight.
    pub(super) k: usize,
    /// Whole panels, from the block's first column on.
    pub(super) panels: &'a [i8],
    /// For each column of the panels, its weights' scale, and the sum of its weights with that scale.
    pub(super) scales: &'a [f32],
    pub(super) weight_sums: &'a [f32],
    pub(super) bias: &'a [f32],
    pub(super) output: MatrixMut<'a>,
}

impl Product<'_> {
    /// In tiles of `height` rows, and panels of `VECTORS` vectors.
    ///
    /// # Safety
    /// The processor must have the instructions of `D`.
    #[inline(always)]
    pub(super) unsafe fn run<D: Dot<QUADS>, const QUADS: usize, const VECTORS: usize>(
        mut self,
        height: usize,
    ) {
        let k = self.k;
        let width = VECTORS * D::LANES;
        assert!(
            k.is_multiple_of(QUADS * QUAD) && width <= WIDEST_PANEL && width.is_multiple_of(RUN)
        );
        let mut sums = [[0; WIDEST_PANEL]; MOST_ROWS];
        for column in (0..self.output.columns).step_by(width) {
            let panel = &self.panels[column * k..][..width * k];
            let count = width.min(self.output.columns - column);
            let mut bias = [0.0; WIDEST_PANEL];
            bias[..count].copy_from_slice(&self.bias[column..][..count]);
            let [scales, weight_sums] =
                [&self.scales[column..][..width], &self.weight_sums[column..][..width]];
            for first in (0..self.output.rows).step_by(height) {
                let rows = height.min(self.output.rows - first);
                let inputs = &self.inputs[first * k..][..rows * k];
                for row in first..first + rows {
                    prefetch(self.output.start.wrapping_add(row * self.output.stride + column));
                }
                macro_rules! for_heights {
                    ($($rows:literal)*) => {
                        match rows {
                            $($rows => tile::<D, QUADS, $rows, VECTORS>(inputs, panel, k, &mut sums),)*
                            _ => unreachable!("a tile cannot have {rows} rows"),
                        }
                    };
                }
                // SAFETY: the caller vouches for the instructions, and the slices have just been
                // cut to the tile's size.
                unsafe { for_heights!(1 2 3 4 5 6) };
                for (row, sums) in (first..first + rows).zip(&sums) {
                    let range = self.ranges[row];
                    let output = &mut self.output.row(row)[column..][..count];
                    for at in (0..width).step_by(RUN) {
                        let values = to_floats(
                            run(sums, at),
                            range,
                            run(scales, at),
                            run(weight_sums, at),
                            run(&bias, at),
                        );
                        match output.get_mut(at..at + RUN) {
                            Some(whole) => whole.copy_from_slice(&values),
                            None => output
                                .iter_mut()
                                .skip(at)
                                .zip(values)
                                .for_each(|(to, from)| *to = from),
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn run<T>(values: &[T], start: usize) -> &[T; RUN] {
    values[start..].first_chunk().expect("a panel is whole runs")
}

/// No multiplication is fused with an addition, which not every processor could do fast.
#[inline(always)]
fn to_floats(
    sums: &[i32; RUN],
    Range8 { least, step }: Range8,
    scales: &[f32; RUN],
    weight_sums: &[f32; RUN],
    bias: &[f32; RUN],
) -> [f32; RUN] {
    let mut values = [0.0; RUN];
    for (at, value) in values.iter_mut().enumerate() {
        *value = sums[at] as f32 * step * scales[at] + (least * weight_sums[at] + bias[at]);
    }
    values
}

/// # Safety
/// The processor must have the instructions of `D`. There must be `ROWS` rows of `k` inputs, the
/// panel must have `k` bytes for each lane of its `VECTORS`, and `k` must be whole steps.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<D: Dot<QUADS>, const QUADS: usize, const ROWS: usize, const VECTORS: usize>(
    inputs: &[u8],
    panel: &[i8],
    k: usize,
    results: &mut [[i32; WIDEST_PANEL]; MOST_ROWS],
) {
    // SAFETY: the caller vouches for the instructions and the extents, and each offset is that of a
    // quad before `k`.
    unsafe {
        let mut sums = [[D::splat(0); VECTORS]; ROWS];
        let mut input = inputs.as_ptr();
        let mut weight = panel.as_ptr();
        for _ in 0..k / (QUADS * QUAD) {
            let mut weights = [[D::splat(0); QUADS]; VECTORS];
            for quad in 0..QUADS {
                for vector in 0..VECTORS {
                    weights[vector][quad] = D::load(weight);
                    weight = weight.add(QUAD * D::LANES);
                }
            }
            for row in 0..ROWS {
                let mut quads = [D::splat(0); QUADS];
                for quad in 0..QUADS {
                    quads[quad] =
                        D::splat(input.add(row * k + quad * QUAD).cast::<i32>().read_unaligned());
                }
                for vector in 0..VECTORS {
                    sums[row][vector] = D::add_products(sums[row][vector], quads, weights[vector]);
                }
            }
            input = input.add(QUADS * QUAD);
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                D::store(
                    results[row][vector * D::LANES..][..D::LANES].as_mut_ptr(),
                    sums[row][vector],
                );
            }
        }
    }
}
