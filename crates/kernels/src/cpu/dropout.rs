//! Inverted dropout, with masks drawn from Philox4x32-10 at 16 bits an element.

use std::ops::Range;

use super::MatrixMut;
use super::matrix::Scratch;
use super::rows::map_blocks;
use crate::mask::{Dropout, GROUP};
use crate::mask_key::MaskKey;
use crate::philox::philox;
use crate::tables::sequences::RowPosition;

/// For a block of rows, what dropout multiplies each element by: 0, or 1 / (1 - rate).
#[derive(Default)]
pub(super) struct Mask {
    factors: Scratch,
    /// 0 when there is no dropout.
    stride: usize,
    rows: usize,
}

impl Mask {
    pub(super) fn new(dropout: Option<&Dropout<'_>>, rows: Range<usize>, width: usize) -> Self {
        let mut mask = Self::default();
        mask.redraw(dropout, 0, rows, 0..width);
        mask
    }

    /// Draws the factors of another block. `columns` must start at a multiple of [`GROUP`].
    pub(super) fn redraw(
        &mut self,
        dropout: Option<&Dropout<'_>>,
        head: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let Some(dropout) = dropout else {
            self.stride = 0;
            return;
        };
        let groups = columns.len().div_ceil(GROUP);
        self.stride = groups * GROUP;
        self.rows = rows.len();
        let factors = self.factors.take((self.rows * self.stride).next_multiple_of(CALLS * GROUP));
        let row_positions = &dropout.sequences.row_positions()[rows];
        let key = dropout.key().for_head(head);
        vectorized!(_ => draw(key, row_positions, (columns.start / GROUP) as u32, groups as u32, factors));
    }

    /// The factors of a row of the block.
    #[inline(always)]
    pub(super) fn row(&mut self, row: usize) -> Option<&[f32]> {
        if self.stride == 0 {
            return None;
        }
        Some(&self.factors.take(self.rows * self.stride)[row * self.stride..][..self.stride])
    }
}

/// Philox is called this many times at once, in a loop that the compiler vectorises.
const CALLS: usize = 32;

#[inline(always)]
fn draw(
    key: MaskKey,
    row_positions: &[RowPosition],
    first_group: u32,
    groups: u32,
    factors: &mut [f32],
) {
    let mut row = 0;
    let mut group = 0;
    let mut counters = [[0; CALLS]; 3];
    for factors in factors.as_chunks_mut::<{ CALLS * GROUP }>().0 {
        let mut call = 0;
        while call < CALLS && row < row_positions.len() {
            let run = (CALLS - call).min((groups - group) as usize);
            for offset in 0..run {
                counters[0][call + offset] = first_group + group + offset as u32;
                counters[1][call + offset] = row_positions[row].position;
                counters[2][call + offset] = row_positions[row].sentence_id;
            }
            call += run;
            group += run as u32;
            if group == groups {
                row += 1;
                group = 0;
            }
        }
        let mut words = [[0u32; 4]; CALLS];
        for (call, words) in words.iter_mut().enumerate() {
            let counter = [counters[0][call], counters[1][call], counters[2][call], key.site];
            *words = philox(counter, [key.seed, key.update]).map(u32::to_le);
        }
        let draws: &[u16] = bytemuck::cast_slice(&words);
        for (factor, &draw) in factors.iter_mut().zip(draws) {
            *factor = if u32::from(u16::from_le(draw)) < key.threshold { 0.0 } else { key.scale };
        }
    }
}

pub(crate) fn apply(values: MatrixMut<'_>, dropout: &Dropout<'_>) {
    let rows = values.rows;
    let width = values.columns;
    map_blocks([rows, width], values, |rows, mut block| {
        let mut mask = Mask::new(Some(dropout), rows, width);
        vectorized!(simd => for row in 0..block.rows {
            let values = block.row(row);
            let factors = mask.row(row);
            each_vector!(simd, width, |at| at.store(values, at.masked(at.load(values), factors)));
        });
    });
}
