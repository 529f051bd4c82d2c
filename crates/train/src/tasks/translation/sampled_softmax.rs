//! `--sampled-softmax`: in training, each batch has a softmax over classes of its own.

use ferroseq_data::{Batches, CandidateSampler, Candidates};
use ferroseq_kernels::SampledSoftmax;

use super::SentencePairs;
use super::sampling::SampledSplit;
use crate::{Job, Result, SplitPlan};

/// The targets' frequencies are counted in about so many sentences.
const COUNTED_SENTENCES: usize = 200_000;

pub(super) struct SoftmaxSampler {
    candidates: CandidateSampler,
    seed: u32,
}

impl SoftmaxSampler {
    /// For the `batches` of the training split, whose subwords may be `sampled`. There is none if
    /// the dictionary is too small to sample from.
    pub(super) fn new(
        draws: usize,
        data: &SentencePairs,
        sampled: Option<&SampledSplit>,
        plan: &SplitPlan<'_>,
        batches: &Batches,
    ) -> Result<Option<Self>> {
        let classes = data.text.dictionary("target")?.size();
        if draws >= classes {
            log::info!(
                "the softmax is whole: there are only {classes} target symbols for --sampled-softmax {draws}"
            );
            return Ok(None);
        }
        let corpus = data.corpus(plan.name);
        // Only the ids of the pairs in batches have been checked.
        let pairs = batches.iter().flatten();
        let targets =
            pairs.step_by(corpus.count().div_ceil(COUNTED_SENTENCES).max(1)).map(|&pair| {
                match sampled {
                    Some(sampled) => sampled.target(data, pair),
                    None => corpus.target(pair).unwrap_or_default(),
                }
            });
        let candidates = CandidateSampler::new(classes, draws, targets);
        Ok(Some(Self { candidates, seed: plan.seed }))
    }

    pub(super) fn sample(&self, job: &Job<'_>, targets: &[Vec<u32>]) -> Result<SampledSoftmax> {
        // No other batch of the epoch has this example.
        let key = [self.seed, job.epoch, job.examples[0]];
        let Candidates { classes, targets, offsets } =
            self.candidates.sample(&targets.concat(), key);
        Ok(SampledSoftmax::new(classes, targets, &offsets, job.device())?)
    }
}
