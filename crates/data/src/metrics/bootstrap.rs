//! Paired bootstrap resampling (Koehn, 2004), with sacreBLEU's random numbers and so its results.

use rand_pcg::Pcg64;
use rand_pcg::rand_core::Rng;

use super::{BleuTokens, Chrf, SacreBleu};

/// A score that is a function of counts which add up over sentences.
#[derive(Debug, Clone, Copy)]
pub enum Metric {
    /// sacreBLEU's BLEU.
    Bleu(BleuTokens),
    /// chrF with word n-grams up to this size.
    Chrf(usize),
}

impl Metric {
    /// As sacreBLEU calls it.
    pub fn name(self) -> String {
        match self {
            Self::Bleu(_) => "BLEU".to_owned(),
            Self::Chrf(order) => format!("chrF2{}", "+".repeat(order)),
        }
    }

    /// Those of one sentence.
    pub fn counts(self, references: &[&str], hypothesis: &str) -> Vec<u64> {
        match self {
            Self::Bleu(tokens) => {
                let mut bleu = SacreBleu::new(tokens);
                bleu.add_with_references(references, hypothesis);
                bleu.counts().to_vec()
            }
            Self::Chrf(order) => {
                let mut chrf = Chrf::new(order);
                chrf.add_with_references(references, hypothesis);
                chrf.counts().to_vec()
            }
        }
    }

    /// The score of sentences whose counts have these `sums`.
    pub fn score(self, sums: &[u64]) -> f64 {
        match self {
            Self::Bleu(tokens) => {
                let mut bleu = SacreBleu::new(tokens);
                bleu.add_counts(sums.iter().copied());
                bleu.score()
            }
            Self::Chrf(order) => {
                let mut chrf = Chrf::new(order);
                chrf.add_counts(sums.iter().copied());
                chrf.score()
            }
        }
    }
}

/// What resampling says of one system.
#[derive(Debug, Clone, Copy)]
pub struct Resampled {
    /// Its score on the sentences as they are.
    pub score: f64,
    /// Its mean score on the samples.
    pub mean: f64,
    /// Half the width of the interval that holds 95% of those.
    pub half_width: f64,
    /// How likely chance alone is to set it so far from the baseline, which has none.
    pub p_value: Option<f64>,
}

/// `numpy.random.default_rng(seed)`: PCG64, whose state is the seed as `SeedSequence` mixes it.
fn generator(seed: u32) -> Pcg64 {
    let hasher = |mut constant: u32, factor: u32| {
        move |value: u32| {
            let value = value ^ constant;
            constant = constant.wrapping_mul(factor);
            let value = value.wrapping_mul(constant);
            value ^ (value >> 16)
        }
    };
    let mut hash = hasher(0x43B0_D7E5, 0x931E_8875);
    let mut pool = [seed, 0, 0, 0].map(&mut hash);
    for from in 0..pool.len() {
        for to in (0..pool.len()).filter(|&to| to != from) {
            let mixed = pool[to]
                .wrapping_mul(0xCA01_F9DD)
                .wrapping_sub(hash(pool[from]).wrapping_mul(0x4973_F715));
            pool[to] = mixed ^ (mixed >> 16);
        }
    }
    let mut hash = hasher(0x8B51_F9DD, 0x58F3_8DED);
    let mut number = || {
        let [a, b, c, d] = pool.map(|word| u128::from(hash(word)));
        (a | b << 32) << 64 | c | d << 32
    };
    Pcg64::new(number(), number())
}

/// Numbers below `limit`, by Lemire's method on each half of each output.
fn indices(seed: u32, limit: u32) -> impl Iterator<Item = usize> {
    let mut generator = generator(seed);
    let halves = std::iter::repeat_with(move || generator.next_u64())
        .flat_map(|both| [both as u32, (both >> 32) as u32]);
    let threshold = limit.wrapping_neg() % limit;
    let products = halves.map(move |half| u64::from(half) * u64::from(limit));
    products
        .filter(move |&product| product as u32 >= threshold)
        .map(|product| (product >> 32) as usize)
}

/// Compares each of the `systems` with the first. A system has a metric's counts for each sentence, of
/// which there is at least one, and `score` turns their sums into a score.
pub fn paired_bootstrap(
    systems: &[Vec<Vec<u64>>],
    score: impl Fn(&[u64]) -> f64,
    samples: usize,
    seed: u32,
) -> Vec<Resampled> {
    let score_of = |system: &[Vec<u64>], sentences: &mut dyn Iterator<Item = usize>| {
        let mut sums = vec![0; system[0].len()];
        for sentence in sentences {
            super::ngrams::add_to(&mut sums, system[sentence].iter().copied());
        }
        score(&sums)
    };
    let count = systems[0].len();
    let resample = |system: &Vec<Vec<u64>>| {
        let mut drawn = indices(seed, count as u32);
        let scores = (0..samples).map(|_| score_of(system, &mut drawn.by_ref().take(count)));
        (score_of(system, &mut (0..count)), scores.collect::<Vec<f64>>())
    };
    let all: Vec<_> = systems.iter().map(resample).collect();
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let (baseline, of_baseline) = &all[0];
    let summarize = |(index, (score, scores)): (usize, &(f64, Vec<f64>))| {
        let gaps: Vec<_> = scores.iter().zip(of_baseline).map(|(a, b)| (a - b).abs()).collect();
        let usual = mean(&gaps);
        let wider = gaps.iter().filter(|&gap| gap - usual > (score - baseline).abs()).count();
        let mut sorted = scores.clone();
        sorted.sort_by(f64::total_cmp);
        // sacreBLEU finds a system that equals the baseline significantly different from it.
        let is_same = score == baseline && usual == 0.0;
        let p_value = if is_same { 1.0 } else { (wider + 1) as f64 / (samples + 1) as f64 };
        Resampled {
            score: *score,
            mean: mean(scores),
            half_width: (sorted[samples - 1 - samples / 40] - sorted[samples / 40]) / 2.0,
            p_value: (index > 0).then_some(p_value),
        }
    };
    all.iter().enumerate().map(summarize).collect()
}

#[test]
fn the_draws_are_numpys() {
    assert_eq!(indices(12345, 1000).take(6).collect::<Vec<_>>(), [699, 227, 788, 316, 204, 797]);
}
