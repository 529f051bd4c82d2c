//! Drawing an epoch from several corpora, as fairseq's `SampledMultiDataset` does.

use crate::random::Draws;

/// fairseq's key has a hash of that class's name, and a seed that `--seed` does not reach.
const KEY: [u32; 2] = [0x73E3_5844, 2];
/// Without a size of its own, an epoch has at most this many times the pairs that there are.
const MOST_GROWTH: f64 = 1.5;

/// Corpora that lie end to end, and each one's share of an epoch.
#[derive(Debug, Clone)]
pub struct Mixture {
    sizes: Vec<usize>,
    shares: Vec<f64>,
    epoch_size: usize,
}

/// In NumPy's order, since a last bit may decide a count.
fn sum(values: &[f64]) -> f64 {
    const LANES: usize = 8;
    if values.len() > 128 {
        let (first, second) = values.split_at(values.len() / 2 / LANES * LANES);
        return sum(first) + sum(second);
    }
    let (blocks, rest) = values.as_chunks::<LANES>();
    let [a, b, c, d, e, f, g, h] =
        std::array::from_fn(|lane| blocks.iter().map(|block| block[lane]).sum::<f64>());
    rest.iter().fold(((a + b) + (c + d)) + ((e + f) + (g + h)), |sum, value| sum + value)
}

impl Mixture {
    /// The weights of temperature sampling, for corpora of these `sizes`.
    pub fn weights(sizes: &[usize], temperature: f64) -> Vec<f64> {
        let total = sizes.iter().sum::<usize>() as f64;
        sizes.iter().map(|&size| (size as f64 / total).powf(1.0 / temperature)).collect()
    }

    /// Without an `epoch_size`, an epoch has the largest corpus about once. No corpus may be empty.
    pub fn new(sizes: Vec<usize>, weights: &[f64], epoch_size: Option<usize>) -> Self {
        let largest = (0..sizes.len()).rev().max_by_key(|&index| sizes[index]).unwrap_or(0);
        let scaled = weights.iter().map(|weight| weight / weights[largest] * sizes[largest] as f64);
        let usual = scaled.sum::<f64>().min(sizes.iter().sum::<usize>() as f64 * MOST_GROWTH);
        let total = sum(weights);
        let shares = weights.iter().map(|weight| weight / total).collect();
        Self { sizes, shares, epoch_size: epoch_size.unwrap_or(usual as usize) }
    }

    /// About how many pairs an epoch has of each corpus.
    pub fn counts(&self) -> Vec<usize> {
        self.shares.iter().map(|share| (self.epoch_size as f64 * share) as usize).collect()
    }

    /// The pairs of an `epoch`. A corpus repeats a pair only if it has too few.
    pub fn draw(&self, epoch: u32) -> Vec<u32> {
        let mut draws = Draws::keyed([KEY[0], KEY[1], epoch]);
        let mut counts = self.counts();
        let mut reached = 0.0;
        let bounds: Vec<f64> = self
            .shares
            .iter()
            .map(|share| {
                reached += share;
                reached
            })
            .collect();
        for _ in counts.iter().sum()..self.epoch_size {
            let draw = draws.uniform();
            counts[bounds.partition_point(|bound| bound / reached <= draw)] += 1;
        }
        let mut pairs = Vec::with_capacity(self.epoch_size);
        let mut first = 0;
        for (&size, count) in self.sizes.iter().zip(counts) {
            if count > size {
                pairs.extend((0..count).map(|_| (first + draws.below(size)) as u32));
            } else {
                let mut all: Vec<u32> = (first as u32..(first + size) as u32).collect();
                draws.shuffle(&mut all);
                pairs.extend(&all[..count]);
            }
            first += size;
        }
        pairs
    }
}
