//! Inverted dropout, with masks drawn from Philox4x32-10 at 16 bits an element.

use std::ops::Range;

use super::MatrixMut;
use super::matrix::Scratch;
use super::rows::map_blocks;
use super::simd::*;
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
        vectorized!(simd => draw(simd, key, row_positions, (columns.start / GROUP) as u32, groups as u32, factors));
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

/// Philox is called this many times at once.
const CALLS: usize = 32;

#[inline(always)]
fn draw<S: Simd>(
    simd: S,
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
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx2().is_some() {
            // SAFETY: the processor has AVX2.
            unsafe { avx2::factors_of(key, &counters, factors) };
            continue;
        }
        let _ = simd;
        factors_of(key, &counters, factors);
    }
}

#[inline(always)]
fn factors_of(key: MaskKey, counters: &[[u32; CALLS]; 3], factors: &mut [f32; CALLS * GROUP]) {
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

/// Left to the compiler, most of the time goes into moving the halves of products between lanes.
/// Here a word stays in the low half of a 64-bit lane, and whatever is in the high half is ignored.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{CALLS, GROUP, MaskKey};
    use crate::philox::{KEY_STEPS, MULTIPLIERS, ROUNDS};

    /// Two vectors of four calls hide each other's latency.
    const VECTORS: usize = 2;

    #[target_feature(enable = "avx2")]
    pub(super) fn factors_of(
        key: MaskKey,
        counters: &[[u32; CALLS]; 3],
        factors: &mut [f32; CALLS * GROUP],
    ) {
        let splat = |word: u32| _mm256_set1_epi32(word.cast_signed());
        let [first_multiplier, second_multiplier] = MULTIPLIERS.map(splat);
        let keys: [[__m256i; 2]; ROUNDS] = std::array::from_fn(|round| {
            let stepped =
                |start: u32, step: u32| splat(start.wrapping_add(step.wrapping_mul(round as u32)));
            [stepped(key.seed, KEY_STEPS[0]), stepped(key.update, KEY_STEPS[1])]
        });
        let threshold = splat(key.threshold);
        let scale = splat(key.scale.to_bits());
        let (calls, _) = factors.as_chunks_mut::<GROUP>();
        for (turn, calls) in calls.chunks_exact_mut(4 * VECTORS).enumerate() {
            let mut states = [[splat(key.site); 4]; VECTORS];
            for (vector, state) in states.iter_mut().enumerate() {
                for (word, counters) in state.iter_mut().zip(counters) {
                    *word = _mm256_cvtepu32_epi64(cast(
                        counters.as_chunks::<4>().0[turn * VECTORS + vector],
                    ));
                }
            }
            for [first_key, second_key] in keys {
                for state in &mut states {
                    let first = _mm256_mul_epu32(state[0], first_multiplier);
                    let second = _mm256_mul_epu32(state[2], second_multiplier);
                    let mixed = |product, word, key| {
                        _mm256_xor_si256(
                            _mm256_srli_epi64::<32>(product),
                            _mm256_xor_si256(word, key),
                        )
                    };
                    *state = [
                        mixed(second, state[1], first_key),
                        second,
                        mixed(first, state[3], second_key),
                        first,
                    ];
                }
            }
            for ([a, b, c, d], calls) in states.into_iter().zip(calls.chunks_exact_mut(4)) {
                let joined =
                    |low, high| _mm256_blend_epi32::<0xAA>(low, _mm256_slli_epi64::<32>(high));
                let even: [__m128i; 2] = cast(_mm256_unpacklo_epi64(joined(a, b), joined(c, d)));
                let odd: [__m128i; 2] = cast(_mm256_unpackhi_epi64(joined(a, b), joined(c, d)));
                for (factors, draws) in calls.iter_mut().zip([even[0], odd[0], even[1], odd[1]]) {
                    let is_dropped = _mm256_cmpgt_epi32(threshold, _mm256_cvtepu16_epi32(draws));
                    *factors = cast(_mm256_andnot_si256(is_dropped, scale));
                }
            }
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
