//! Mixing noise into a clip's sound, as AV-HuBERT's `noise_*` recipes do.

use std::ops::RangeInclusive;
use std::path::Path;

use rayon::prelude::*;

use super::{AudioSource, FILTER_BANK_RATE};
use crate::{Draws, InputError, Lines, Result};

const FULL_SCALE: f32 = 32768.0;

/// Files of noise, and how they are mixed in.
#[derive(Debug)]
pub struct Noise {
    sources: Vec<AudioSource>,
    probability: f64,
    /// How many are averaged.
    count: usize,
    /// In decibels. If its ends differ, a whole number is drawn.
    ratio: RangeInclusive<f64>,
}

impl Noise {
    /// Reads and checks the files that `list` names, one to a line.
    pub fn open(
        list: &Path,
        probability: f64,
        count: usize,
        ratio: RangeInclusive<f64>,
    ) -> Result<Self> {
        let lines = Lines::open(list)?.collect::<Result<Vec<_>>>()?;
        let source = |(index, line): (usize, &String)| {
            let named = Path::new(line.trim());
            let beside = list.with_file_name("").join(named);
            let source = AudioSource::new(if named.exists() { named } else { &beside });
            let checked =
                source.probe().and_then(|header| source.check_rate(header.rate, FILTER_BANK_RATE));
            checked
                .map(|()| source)
                .map_err(|error| error.within(format!("{}, line {}", list.display(), index + 1)))
        };
        let listed = lines.par_iter().enumerate().filter(|(_, line)| !line.trim().is_empty());
        let sources =
            listed.map(source).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
        if sources.is_empty() {
            return Err(InputError::new(
                format!("{} names no noise", list.display()),
                "give it the path of a WAV file on each line",
            ));
        }
        Ok(Self { sources, probability, count, ratio })
    }

    /// Perhaps adds noise to `samples`, which stay those of a 16-bit file.
    pub fn mix_into(&self, samples: &mut [f32], draws: &mut Draws) -> Result<()> {
        if draws.uniform() >= self.probability {
            return Ok(());
        }
        let read = |_| self.sources[draws.below(self.sources.len())].read_at(FILTER_BANK_RATE);
        let parts = (0..self.count).map(read).collect::<Result<Vec<_>>>()?;
        let shortest = parts.iter().map(Vec::len).min().unwrap_or(0);
        let mean = |index: usize| {
            let sum: f32 = parts.iter().map(|part| part[index] * FULL_SCALE).sum();
            (sum / parts.len() as f32).floor() / FULL_SCALE
        };
        let noise: Vec<f32> = (0..shortest).cycle().take(samples.len()).map(mean).collect();
        let (&low, &high) = (self.ratio.start(), self.ratio.end());
        let decibels = low + draws.below((high - low) as usize + 1) as f64;
        mix(samples, &noise, decibels);
        Ok(())
    }
}

fn root_of_squares(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

fn mix(samples: &mut [f32], noise: &[f32], decibels: f64) {
    let loudness = root_of_squares(noise);
    if loudness == 0.0 {
        return;
    }
    let gain = (root_of_squares(samples) / loudness / 10f64.powf(decibels / 20.0)) as f32;
    samples.iter_mut().zip(noise).for_each(|(sample, noise)| *sample += gain * noise);
    let excess = |&sample: &f32| {
        if sample > 0.0 { sample * FULL_SCALE / (FULL_SCALE - 1.0) } else { -sample }
    };
    let peak = samples.iter().map(excess).fold(1.0, f32::max);
    for sample in samples {
        *sample = (*sample / peak * FULL_SCALE).trunc() / FULL_SCALE;
    }
}

#[test]
fn noise_has_the_ratio_that_is_asked_for_and_never_clips() {
    let wave = |step: f32, size: f32| {
        (0..4000).map(|at| size * (at as f32 * step).sin()).collect::<Vec<_>>()
    };
    let clean = wave(0.05, 0.1);
    let mut noisy = clean.clone();
    mix(&mut noisy, &wave(1.3, 0.7), 20.0);
    let added: Vec<f32> = noisy.iter().zip(&clean).map(|(noisy, clean)| noisy - clean).collect();
    assert!((root_of_squares(&clean) / root_of_squares(&added) - 10.0).abs() < 0.02);

    let mut loud = wave(0.05, 0.9);
    mix(&mut loud, &wave(1.3, 0.7), -5.0);
    let peak = loud.iter().fold(0f32, |peak, sample| peak.max(sample.abs()));
    assert!((0.999..=1.0).contains(&peak), "{peak}");
}
