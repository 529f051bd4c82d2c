//! Rounding weights and inputs to 8 bits.
//!
//! Without VNNI, x86 multiplies bytes into 16-bit sums, which saturate. Our kernel gathers four
//! products in one: of every eight columns, those of 0, 1, 4 and 5, and those of the others. An input
//! is at most 255, so a row's scale is chosen to keep each such four's positive weights, and its
//! negative ones, within 128 together. That leaves a weight about seven bits.

use candle_core::{Result, bail};
use rayon::prelude::*;

use crate::cpu::simd::*;

/// The columns whose products are gathered in two 16-bit sums.
pub(super) const OCTET: usize = 8;
const MOST_OF_FOUR: i32 = 128;
/// The longest row whose sum of products fits 32 bits.
const WIDEST: usize = i32::MAX as usize / (255 * MOST_OF_FOUR as usize) * 4;

/// A matrix of 8-bit weights, with a scale for each row.
#[derive(Debug, Clone, PartialEq)]
pub struct QuantizedRows {
    pub(super) values: Vec<i8>,
    pub(super) scales: Vec<f32>,
}

/// The most that the positive values, or the negative ones, of a four in this `row` add up to.
#[inline(always)]
fn largest_of_four<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let zero = fearless_simd::f32x4::splat(simd, 0.0);
    let mut largest = zero;
    let (octets, rest) = row.as_chunks::<OCTET>();
    let mut last = [0.0; OCTET];
    last[..rest.len()].copy_from_slice(rest);
    for octet in octets.iter().chain([&last]) {
        let low = fearless_simd::f32x4::from_slice(simd, &octet[..4]);
        let high = fearless_simd::f32x4::from_slice(simd, &octet[4..]);
        let positive = low.max(zero) + high.max(zero);
        let negative = positive - (low + high);
        largest = largest.max(positive.unzip_low(negative) + positive.unzip_high(negative));
    }
    largest.reduce_max()
}

/// Rounds to the nearest integer, and keeps the low byte. Unlike a cast, this is vectorised.
#[inline(always)]
fn low_byte(value: f32) -> u8 {
    const ROUNDER: f32 = 12_582_912.0;
    (value + ROUNDER).to_bits() as u8
}

fn check_shape(length: usize, rows: usize) -> Result<usize> {
    let columns = length.checked_div(rows).unwrap_or(0);
    if columns == 0 || columns * rows != length || columns > WIDEST {
        bail!("{length} values are not {rows} rows of from 1 to {WIDEST}")
    }
    Ok(columns)
}

impl QuantizedRows {
    /// Rounds the finite `weights`, which are so many `rows`.
    pub fn new(weights: &[f32], rows: usize) -> Result<Self> {
        let columns = check_shape(weights.len(), rows)?;
        let mut values = vec![0; weights.len()];
        let of_row = |(values, weights): (&mut [i8], &[f32])| {
            vectorized!(simd => {
                // Rounding may add a half to each of the four.
                let scale = largest_of_four(simd, weights) / (MOST_OF_FOUR - 2) as f32;
                let scale = scale.clamp(f32::MIN_POSITIVE, f32::MAX);
                let inverse = 1.0 / scale;
                for (value, weight) in values.iter_mut().zip(weights) {
                    *value = low_byte(weight * inverse).cast_signed();
                }
                scale
            })
        };
        let rows = values.par_chunks_mut(columns).zip(weights.par_chunks(columns));
        let scales = rows.with_min_len(64).map(of_row).collect();
        Ok(Self { values, scales })
    }

    /// Takes back what [`values`](Self::values) and [`scales`](Self::scales) gave.
    pub fn from_parts(values: Vec<i8>, scales: Vec<f32>) -> Result<Self> {
        let columns = check_shape(values.len(), scales.len())?;
        let could_saturate = |floats: &mut Vec<f32>, row: &[i8]| {
            floats.resize(columns, 0.0);
            vectorized!(simd => {
                for (float, &value) in floats.iter_mut().zip(row) {
                    *float = value.into();
                }
                largest_of_four(simd, floats) > MOST_OF_FOUR as f32
            })
        };
        let rows = values.par_chunks(columns).with_min_len(64);
        if let Some(row) = rows.map_init(Vec::new, could_saturate).position_first(|could| could) {
            bail!("row {row} has four weights that add up to more than {MOST_OF_FOUR}")
        }
        Ok(Self { values, scales })
    }

    /// Appends the rows of a matrix that is as wide.
    pub fn append(&mut self, other: Self) -> Result<()> {
        if self.columns() != other.columns() {
            bail!("rows of {} cannot follow rows of {}", other.columns(), self.columns())
        }
        self.values.extend(other.values);
        self.scales.extend(other.scales);
        Ok(())
    }

    /// The integers, row after row.
    pub fn values(&self) -> &[i8] {
        &self.values
    }

    /// What each row's integers are multiplied by.
    pub fn scales(&self) -> &[f32] {
        &self.scales
    }

    pub(super) fn columns(&self) -> usize {
        self.values.len() / self.scales.len()
    }
}

/// How an input's row is spelt: an element is `least + step * byte`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Range8 {
    pub(super) least: f32,
    pub(super) step: f32,
}

/// If the `row` is not finite, neither is its range, and so neither are its results.
#[inline(always)]
pub(super) fn quantize_input<S: Simd>(simd: S, row: &[f32], bytes: &mut [u8]) -> Range8 {
    let mut least = splat(simd, row[0]);
    let mut greatest = least;
    // The largest magnitude, as bits, among which NaN counts too.
    let mut bits = splat(simd, 0.0).to_bits();
    each_vector!(simd, row.len(), |at| {
        let values = at.load_or(row, row[0]);
        least = least.min(values);
        greatest = greatest.max(values);
        bits = bits.max(values.abs().to_bits());
    });
    let is_finite = f32::from_bits(bits.reduce_max()).is_finite();
    let least = if is_finite { least.reduce_min() } else { f32::NAN };
    let step = ((greatest.reduce_max() - least) / 255.0).max(1e-30);
    let inverse = 1.0 / step;
    for (byte, value) in bytes.iter_mut().zip(row) {
        *byte = low_byte((value - least) * inverse);
    }
    Range8 { least, step }
}
