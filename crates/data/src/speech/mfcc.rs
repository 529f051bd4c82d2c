//! Kaldi's MFCCs with their first and second differences, from which the first round's labels are made.

use std::f64::consts::PI;

use super::spectrum::Spectrum;

/// Frames a second.
pub const MFCC_RATE: u32 = 100;
/// The values of one.
pub const MFCC_WIDTH: usize = 3 * CEPSTRA;

const CEPSTRA: usize = 13;
const MEL_BANKS: usize = 23;
const LOWEST_HZ: f64 = 20.0;

fn mel(hertz: f64) -> f64 {
    1127.0 * (1.0 + hertz / 700.0).ln()
}

/// Each triangle's first bin, and its weights from there on.
fn mel_banks(rate: f64, fft_size: usize) -> Vec<(usize, Vec<f64>)> {
    let step = (mel(rate / 2.0) - mel(LOWEST_HZ)) / (MEL_BANKS + 1) as f64;
    let bank = |index: usize| {
        let peak = mel(LOWEST_HZ) + (index + 1) as f64 * step;
        let weight =
            |bin: usize| 1.0 - (mel(bin as f64 * rate / fft_size as f64) - peak).abs() / step;
        let first = (0..fft_size / 2).find(|&bin| weight(bin) > 0.0).unwrap_or(0);
        (first, (first..fft_size / 2).map(weight).take_while(|&weight| weight > 0.0).collect())
    };
    (0..MEL_BANKS).map(bank).collect()
}

/// The orthonormal DCT-II, with each row times its lifter.
fn liftered_dct() -> [[f64; MEL_BANKS]; CEPSTRA] {
    std::array::from_fn(|order| {
        let norm = (if order == 0 { 1.0 } else { 2.0 } / MEL_BANKS as f64).sqrt();
        let lifter = 1.0 + 11.0 * (PI * order as f64 / 22.0).sin();
        let angle = PI * order as f64 / MEL_BANKS as f64;
        std::array::from_fn(|bank| lifter * norm * (angle * (bank as f64 + 0.5)).cos())
    })
}

/// A row for each whole frame of 25 ms in `samples`, whose `rate` must be a multiple of 100.
pub fn mfccs(samples: &[f32], rate: u32) -> Vec<f32> {
    let length = rate as usize / 40;
    let hop = (rate / MFCC_RATE) as usize;
    let fft_size = length.next_power_of_two();
    let povey = |index: usize| {
        (0.5 - 0.5 * (2.0 * PI * index as f64 / (length - 1) as f64).cos()).powf(0.85)
    };
    let window: Vec<f64> = (0..length).map(povey).collect();
    let banks = mel_banks(rate.into(), fft_size);
    let dct = liftered_dct();
    let mut spectrum = Spectrum::new(fft_size);
    let of_frame = |frame: &[f32]| {
        let mean = frame.iter().map(|&sample| f64::from(sample)).sum::<f64>() / length as f64;
        let centred = |index: usize| f64::from(frame[index]) - mean;
        let emphasized = |index: usize| centred(index) - 0.97 * centred(index.saturating_sub(1));
        let power = spectrum.power((0..length).map(|index| emphasized(index) * window[index]));
        let energies: [f64; MEL_BANKS] = std::array::from_fn(|bank| {
            let (first, weights) = &banks[bank];
            dot(weights, &power[*first..]).max(f32::EPSILON.into()).ln()
        });
        dct.map(|row| dot(&row, &energies))
    };
    let cepstra: Vec<_> = samples.windows(length).step_by(hop).map(of_frame).collect();
    let first = differences(&cepstra);
    let second = differences(&first);
    let rows = (0..cepstra.len()).flat_map(|frame| [cepstra[frame], first[frame], second[frame]]);
    rows.flatten().map(|value| value as f32).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// The slope over five frames. The first and the last are repeated beyond the ends.
fn differences(frames: &[[f64; CEPSTRA]]) -> Vec<[f64; CEPSTRA]> {
    let at = |frame: usize| {
        let across = |distance: usize, order: usize| {
            frames[(frame + distance).min(frames.len() - 1)][order]
                - frames[frame.saturating_sub(distance)][order]
        };
        std::array::from_fn(|order| (across(1, order) + 2.0 * across(2, order)) / 10.0)
    };
    (0..frames.len()).map(at).collect()
}
