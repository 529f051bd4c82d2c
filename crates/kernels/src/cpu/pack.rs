//! Packing B, the rhs of a GEMM, into BLIS-style panels that the micro-kernel reads in order.

use rayon::prelude::*;

use super::Matrix;
use super::matrix::Scratch;
use super::simd::*;

/// How many vectors wide a tile is (NR in BLIS): as many as leave registers for six rows.
pub(super) const fn tile_vectors<S: Simd>() -> usize {
    if S::f32s::LEN == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// The floats in a vector and in a row of a full panel, for the instructions in use.
struct Widths {
    vector: usize,
    panel: usize,
}

#[inline(always)]
fn widths<S: Simd>(simd: S) -> Widths {
    Widths { vector: lanes(simd), panel: lanes(simd) * tile_vectors::<S>() }
}

/// The rows of one panel, from some row on.
pub(super) struct Panel {
    pub(super) start: *const f32,
    pub(super) width: usize,
}

/// A `[k, columns]` matrix as panels one tile wide, each stored row after row. The last panel
/// may be narrower, and is filled with zeros up to a whole vector.
#[derive(Debug, Default)]
pub(crate) struct PackedB {
    values: Scratch,
    pub(super) k: usize,
    pub(super) columns: usize,
    pub(super) panel_width: usize,
    lanes: usize,
}

impl PackedB {
    /// Packs `matrix` on all threads.
    pub(crate) fn new(matrix: Matrix<'_>) -> Self {
        const TASK_ROWS: usize = 256;
        let length = matrix.rows * matrix.columns.next_multiple_of(MAX_LANES);
        let mut packed = Self { values: Scratch::zeroed(length), ..Self::default() };
        let mut tasks = Vec::new();
        for (source, panel) in packed.resize_for(matrix) {
            let width = panel.len() / matrix.rows;
            for (index, part) in panel.chunks_mut(TASK_ROWS * width).enumerate() {
                let first = index * TASK_ROWS;
                tasks.push((source.row_range(first..first + part.len() / width), part));
            }
        }
        tasks.into_par_iter().for_each(|(source, panel)| pack(source, panel));
        packed
    }

    /// Packs a small `matrix` on this thread, reusing the memory.
    pub(super) fn refill(&mut self, matrix: Matrix<'_>) {
        self.resize_for(matrix).for_each(|(source, panel)| pack(source, panel));
    }

    /// Takes the shape of `matrix`, and gives each panel's columns of it with the panel's memory.
    fn resize_for<'a>(
        &mut self,
        matrix: Matrix<'a>,
    ) -> impl Iterator<Item = (Matrix<'a>, &mut [f32])> {
        let Widths { vector: lanes, panel: width } = vectorized!(simd => widths(simd));
        let k = matrix.rows;
        let columns = matrix.columns;
        self.k = k;
        self.columns = columns;
        self.panel_width = width;
        self.lanes = lanes;
        let length = k * self.padded(columns);
        let panels = self.values.take(length).chunks_mut(k * width);
        panels.enumerate().map(move |(index, panel)| {
            (matrix.block(0..k, index * width..columns.min((index + 1) * width)), panel)
        })
    }

    /// One `column` of the matrix that was packed.
    pub(crate) fn read_column(&self, column: usize, values: &mut [f32]) {
        let first = column - column % self.panel_width;
        let panel = &self.values.as_slice()[first * self.k + column - first..];
        for (value, packed) in
            values.iter_mut().zip(panel.iter().step_by(self.panel(first, 0).width))
        {
            *value = *packed;
        }
    }

    /// `columns` rounded up to whole vectors.
    #[inline(always)]
    pub(super) fn padded(&self, columns: usize) -> usize {
        (columns + self.lanes - 1) & !(self.lanes - 1)
    }

    /// The panel that starts at `column`, from row `k` on.
    #[inline(always)]
    pub(super) fn panel(&self, column: usize, k: usize) -> Panel {
        let width = self.panel_width.min(self.padded(self.columns) - column);
        Panel { start: self.values.as_ptr().wrapping_add(column * self.k + k * width), width }
    }
}

/// Fills `panel` with the rows of `source`, each rounded up to whole vectors.
fn pack(source: Matrix<'_>, panel: &mut [f32]) {
    vectorized!(simd => if source.column_stride == 1 {
        copy_rows(simd, source, panel)
    } else {
        transpose_rows(simd, source.transposed(), panel)
    });
}

#[inline(always)]
fn copy_rows<S: Simd>(simd: S, source: Matrix<'_>, panel: &mut [f32]) {
    let width = source.columns.next_multiple_of(lanes(simd));
    for (index, packed) in panel.chunks_exact_mut(width).enumerate() {
        let row = source.row(index);
        // The next panel, which lies beside this one, may be as far from the cache as this was.
        for column in (width..2 * width).step_by(MAX_LANES) {
            prefetch(row.as_ptr().wrapping_add(column));
        }
        each_vector!(simd, row.len(), |at| at
            .load(row)
            .store_slice(&mut packed[at.start..][..lanes(simd)]));
    }
}

/// Each row of `source` becomes a column of the panel.
#[inline(always)]
pub(super) fn transpose_rows<S: Simd>(simd: S, source: Matrix<'_>, panel: &mut [f32]) {
    let lanes = lanes(simd);
    let width = source.rows.next_multiple_of(lanes);
    #[cfg(target_arch = "x86_64")]
    if lanes == 8 && source.columns.is_multiple_of(8) {
        // SAFETY: only AVX2 has eight lanes.
        return unsafe { transpose_with_avx(source, panel) };
    }
    for first in (0..source.rows).step_by(lanes) {
        each_vector!(simd, source.columns, |at| {
            let mut square = [splat(simd, 0.0); MAX_LANES];
            for (lane, vector) in square[..lanes].iter_mut().enumerate() {
                if first + lane < source.rows {
                    *vector = at.load(source.row(first + lane));
                }
            }
            // log2(lanes) perfect shuffles transpose the square.
            for _ in 0..lanes.ilog2() {
                let before = square;
                for pair in 0..lanes / 2 {
                    (square[2 * pair], square[2 * pair + 1]) =
                        before[pair].interleave(before[pair + lanes / 2]);
                }
            }
            for (k, vector) in square[..at.count].iter().enumerate() {
                vector.store_slice(&mut panel[(at.start + k) * width + first..][..lanes]);
            }
        });
    }
}

/// A perfect shuffle crosses the halves of AVX's vectors, which is slow. Loading halves does that for free.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn transpose_with_avx(source: Matrix<'_>, panel: &mut [f32]) {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    let vectors = source.rows.div_ceil(8);
    let quads = source.columns / 4;
    let (panel, _) = panel.as_chunks_mut::<8>();
    for vector in 0..vectors {
        let count = (source.rows - 8 * vector).min(8);
        let rows: [&[[f32; 4]]; 8] = std::array::from_fn(|row| {
            &source.row(8 * vector + row.min(count - 1)).as_chunks().0[..quads]
        });
        let is_row: __m256 = cast(std::array::from_fn::<i32, 8, _>(|row| -i32::from(row < count)));
        for (quad, targets) in (0..quads).zip(panel.chunks_exact_mut(4 * vectors)) {
            let halves =
                |row: usize| _mm256_set_m128(cast(rows[row + 4][quad]), cast(rows[row][quad]));
            let [a, b, c, d] = [halves(0), halves(1), halves(2), halves(3)];
            let low = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
            let high = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
            for (pair, [first, second]) in [low, high].into_iter().enumerate() {
                let columns = [
                    _mm256_shuffle_ps::<0x44>(first, second),
                    _mm256_shuffle_ps::<0xEE>(first, second),
                ];
                for (index, column) in columns.into_iter().enumerate() {
                    targets[(2 * pair + index) * vectors + vector] =
                        cast(_mm256_and_ps(column, is_row));
                }
            }
        }
    }
}
