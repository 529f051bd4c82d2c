//! Subword sampling: each epoch has the training pairs in new splits, and so in new batches.

use std::cell::RefCell;

use ferroseq_data::{Batches, ParallelCorpus, Sides, SubwordSampler, SubwordSampling};
use ferroseq_model::{DICTIONARY_ROLES, Resolver};
use rayon::prelude::*;

use super::SentencePairs;
use crate::{Error, Job, Result, SplitPlan};

/// The flags, before there is a tokenizer to apply them to.
pub(super) struct SamplingFlags {
    ways: Vec<SubwordSampling>,
    sides: Sides<bool>,
}

impl SamplingFlags {
    /// `None` if they ask for no sampling.
    pub(super) fn read(reader: &mut Resolver) -> Result<Option<Self>> {
        let mut ways = Vec::new();
        if let Some(rate) = reader.optional::<f64>("bpe_dropout")?
            && reader.rate("bpe_dropout", rate)? > 0.0
        {
            ways.push(SubwordSampling::BpeDropout(rate));
        }
        if let Some(alpha) = reader.optional::<f64>("unigram_alpha")? {
            if !(0.0..=100.0).contains(&alpha) {
                return Err(Resolver::invalid("unigram_alpha", alpha, "give from 0 to 100"));
            }
            ways.push(SubwordSampling::Unigram(alpha));
        }
        if ways.is_empty() {
            return Ok(None);
        }
        let sides = [("source", [true, false]), ("target", [false, true]), ("both", [true, true])];
        Ok(Some(Self {
            ways,
            sides: reader.choice("subword_sampling_side", "both", &sides)?.into(),
        }))
    }
}

/// The draws of one epoch.
#[derive(Clone, Copy)]
struct Draw {
    seed: u32,
    epoch: u32,
    /// A sentence that comes out longer stays as it is stored.
    max_lengths: Sides<usize>,
}

/// Only lengths are kept. A batch's sentences are drawn again, to the same result, when it is run.
struct SampledEpoch {
    draw: Draw,
    lengths: Vec<[u32; 2]>,
}

pub(super) struct SampledSplit {
    pub(super) name: String,
    samplers: Sides<Option<SubwordSampler>>,
    current: RefCell<Option<SampledEpoch>>,
}

impl SampledSplit {
    /// For the split called `name`, which `data` has loaded.
    pub(super) fn new(flags: &SamplingFlags, data: &SentencePairs, name: &str) -> Result<Self> {
        let corpus = data.corpus(name);
        let mut samplers = [None, None];
        for (side, is_sampled) in flags.sides.into_iter().enumerate() {
            if !is_sampled {
                continue;
            }
            let role = DICTIONARY_ROLES[side];
            let within = |error| Error::from(error).within(format_args!("the {role} side"));
            let tokenizer = data.text.tokenizers.get(role);
            let sampler = SubwordSampler::new(tokenizer, data.text.dictionary(role)?, &flags.ways)
                .map_err(within)?;
            let pairs = (0..corpus.count() as u32).step_by(corpus.count().div_ceil(1000).max(1));
            let usable = pairs.filter(|&pair| {
                Sides::from(corpus.lengths(pair))
                    .zip(data.max_lengths)
                    .into_iter()
                    .all(|(a, b)| a <= b)
            });
            sampler.check(usable.map(|pair| stored(corpus, pair, side))).map_err(within)?;
            samplers[side] = Some(sampler);
        }
        for way in &flags.ways {
            if !samplers.iter().flatten().any(|sampler| sampler.way() == *way) {
                log::warn!("{} has no effect with these tokenizers", way.flag());
            }
        }
        Ok(Self { name: name.to_owned(), samplers: samplers.into(), current: RefCell::default() })
    }

    /// Draws an `epoch`, which the other methods then speak of.
    pub(super) fn batches(
        &self,
        data: &SentencePairs,
        plan: &SplitPlan<'_>,
        epoch: u32,
    ) -> Batches {
        let corpus = data.corpus(&self.name);
        let max_lengths = data.max_lengths.map(|limit| limit.min(plan.longest_example()));
        let draw = Draw { seed: plan.seed, epoch, max_lengths };
        let fits = |[source, target]: [usize; 2]| {
            source <= max_lengths.source && target <= max_lengths.target
        };
        let samplers = &self.samplers;
        let measure = |pair| {
            let stored = corpus.lengths(pair);
            let sampled = || draw.pair(samplers, corpus, pair).map(|ids| ids.len());
            (if fits(stored) { sampled() } else { stored }).map(|length| length as u32)
        };
        let lengths: Vec<_> = (0..corpus.count() as u32).into_par_iter().map(measure).collect();
        let batches = corpus.batches_by(
            data.examples(corpus, plan, epoch),
            plan.limits,
            plan.seed.wrapping_add(epoch),
            |pair| {
                Some(lengths[pair as usize].map(|length| length as usize))
                    .filter(|&pair| fits(pair))
            },
        );
        self.current.replace(Some(SampledEpoch { draw, lengths }));
        batches
    }

    pub(super) fn lengths(&self, pair: u32) -> Sides<usize> {
        let current = self.current.borrow();
        let lengths =
            current.as_ref().expect("an epoch is drawn at loading").lengths[pair as usize];
        lengths.map(|length| length as usize).into()
    }

    pub(super) fn target(&self, data: &SentencePairs, pair: u32) -> Vec<u32> {
        let [_, target] = self.draw().pair(&self.samplers, data.corpus(&self.name), pair);
        target
    }

    pub(super) fn sentences(&self, data: &SentencePairs, job: &Job<'_>) -> Sides<Vec<Vec<u32>>> {
        // A task that wraps this one may never ask for new batches.
        let draw = Draw { epoch: job.epoch, ..self.draw() };
        let corpus = data.corpus(&self.name);
        let samplers = &self.samplers;
        let sampled = job.examples.par_iter().map(|&pair| draw.pair(samplers, corpus, pair));
        let (source, target) = sampled.map(|[source, target]| (source, target)).unzip();
        Sides { source, target }
    }

    fn draw(&self) -> Draw {
        self.current.borrow().as_ref().expect("an epoch is drawn at loading").draw
    }
}

fn stored(corpus: &ParallelCorpus, pair: u32, side: usize) -> Vec<u32> {
    if side == 0 { corpus.source(pair) } else { corpus.target(pair).unwrap_or_default() }
}

impl Draw {
    fn pair(
        self,
        samplers: &Sides<Option<SubwordSampler>>,
        corpus: &ParallelCorpus,
        pair: u32,
    ) -> [Vec<u32>; 2] {
        let samplers = [&samplers.source, &samplers.target];
        let limits = [self.max_lengths.source, self.max_lengths.target];
        [0, 1].map(|side| {
            let stored = stored(corpus, pair, side);
            let key = [self.seed, self.epoch, pair, side as u32];
            let sampled = samplers[side].as_ref().map(|sampler| sampler.sample(&stored, key));
            sampled.filter(|ids| ids.len() <= limits[side]).unwrap_or(stored)
        })
    }
}
