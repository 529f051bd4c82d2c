//! The classes that a sampled softmax sets a batch's targets against: those targets themselves
//! (Jean et al., 2015), and others that are drawn uniformly.

use crate::random::Draws;

/// The classes of one batch's softmax.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidates {
    /// Their ids in the dictionary, in ascending order.
    pub classes: Vec<u32>,
    /// Each target's index among them.
    pub targets: Vec<u32>,
    /// What is added to each one's logit: minus the logarithm of its chance to be a candidate. The
    /// model then learns the logits of the whole softmax.
    pub offsets: Vec<f32>,
}

/// Draws the candidates of batches.
#[derive(Debug, Clone)]
pub struct CandidateSampler {
    /// Each class's share of the targets.
    frequencies: Vec<f64>,
    draws: usize,
}

impl CandidateSampler {
    /// With so many `draws` from the `classes`, for targets like those of these `sentences`.
    pub fn new(classes: usize, draws: usize, sentences: impl Iterator<Item = Vec<u32>>) -> Self {
        let mut counts = vec![0u64; classes];
        for id in sentences.flatten() {
            counts[id as usize] += 1;
        }
        let total = counts.iter().sum::<u64>().max(1) as f64;
        Self { frequencies: counts.iter().map(|&count| count as f64 / total).collect(), draws }
    }

    /// The same `key` and `targets` give the same result.
    pub fn sample(&self, targets: &[u32], key: [u32; 3]) -> Candidates {
        let count = self.frequencies.len();
        let mut draws = Draws::keyed(key);
        let mut classes: Vec<u32> = (0..self.draws).map(|_| draws.below(count) as u32).collect();
        classes.extend(targets);
        classes.sort_unstable();
        classes.dedup();
        let offset = |&class: &u32| {
            // How often a class comes up, as a draw or as a target, is nearly Poisson.
            let mean = self.draws as f64 / count as f64
                + targets.len() as f64 * self.frequencies[class as usize];
            -(-(-mean).exp_m1()).ln() as f32
        };
        let index = |target: &u32| classes.partition_point(|class| class < target) as u32;
        Candidates {
            offsets: classes.iter().map(offset).collect(),
            targets: targets.iter().map(index).collect(),
            classes,
        }
    }
}

#[test]
fn the_offsets_make_up_for_the_classes_that_are_left_out() {
    const CLASSES: usize = 200;
    const BATCHES: u32 = 20_000;
    // Low ids are the commoner, and the upper half are never targets.
    let mut draws = Draws::new(1);
    let mut sentence = || (0..60).map(|_| (draws.uniform().powi(3) * 100.0) as u32).collect();
    let batches: Vec<Vec<u32>> = (0..BATCHES).map(|_| sentence()).collect();
    let sampler = CandidateSampler::new(CLASSES, 50, batches.iter().cloned());

    let mut weights = [0.0; CLASSES];
    for (batch, targets) in (0..).zip(&batches) {
        let candidates = sampler.sample(targets, [1, 1, batch]);
        let found = candidates.targets.iter().map(|&index| candidates.classes[index as usize]);
        assert_eq!(found.collect::<Vec<_>>(), *targets);
        for (&class, offset) in candidates.classes.iter().zip(candidates.offsets) {
            weights[class as usize] += f64::from(offset).exp() / f64::from(BATCHES);
        }
    }
    assert!(weights.iter().all(|weight| (weight - 1.0).abs() < 0.06), "{weights:?}");
}
