//! AV-HuBERT's sound: the log filter banks of python_speech_features, stacked to the video's rate.

use super::audio::standardize;
use super::spectrum::Spectrum;

/// The only sample rate that they are defined for.
pub const FILTER_BANK_RATE: u32 = 16_000;
/// The values of one frame.
pub const FILTERS: usize = 26;

const FRAME: usize = 400;
const HOP: usize = 160;
const FFT_SIZE: usize = 512;
/// Filter `j` rises from edge `j` to the next, and falls to the one after. They are bins.
const EDGES: [usize; FILTERS + 2] = [
    0, 2, 4, 7, 10, 13, 16, 20, 24, 29, 34, 40, 46, 53, 60, 68, 77, 87, 97, 109, 122, 136, 152,
    169, 188, 209, 231, 256,
];

/// How frames of 10 ms become a model's rows.
#[derive(Debug, Clone, Copy)]
pub struct StackedFilterBanks {
    /// The frames in a row.
    pub stack: usize,
    /// Whether each row is brought to mean 0 and variance 1.
    pub normalize: bool,
}

impl StackedFilterBanks {
    /// The values in a row.
    pub fn width(&self) -> usize {
        self.stack * FILTERS
    }

    /// Those of `samples` within 1 of 0. Given a video's number of `rows`, they are cut or filled to that.
    pub fn of(&self, samples: &[f32], rows: Option<usize>) -> Vec<f32> {
        let frames = 1 + samples.len().saturating_sub(FRAME).div_ceil(HOP);
        let rows = rows.unwrap_or(frames.div_ceil(self.stack));
        // The original takes 16-bit integers as they are.
        let sample = |index: usize| f64::from(samples[index]) * 32768.0;
        let emphasized = |index: usize| match index {
            0 => sample(0),
            _ => sample(index) - 0.97 * sample(index - 1),
        };
        let mut spectrum = Spectrum::new(FFT_SIZE);
        let mut values = vec![0.0; rows * self.width()];
        for (frame, banks) in values.chunks_exact_mut(FILTERS).take(frames).enumerate() {
            let start = frame * HOP;
            let power = spectrum.power((start..samples.len().min(start + FRAME)).map(emphasized));
            for (bank, edges) in banks.iter_mut().zip(EDGES.windows(3)) {
                let energy = triangle(power, [edges[0], edges[1], edges[2]]) / FFT_SIZE as f64;
                *bank = if energy == 0.0 { f64::EPSILON } else { energy }.ln() as f32;
            }
        }
        if self.normalize {
            values.chunks_exact_mut(self.width()).for_each(standardize);
        }
        values
    }
}

fn triangle(power: &[f64], [low, peak, high]: [usize; 3]) -> f64 {
    let rising = (low..peak).map(|bin| power[bin] * (bin - low) as f64 / (peak - low) as f64);
    let falling = (peak..high).map(|bin| power[bin] * (high - bin) as f64 / (high - peak) as f64);
    rising.chain(falling).sum()
}
