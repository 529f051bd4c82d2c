//! Batched beam search and sampling, with fairseq's rules.
//!
//! The device scores the live hypotheses and sends back each one's few likeliest tokens; the rules
//! are applied on the host. A finished sentence has no hypotheses, and so costs nothing further.

use std::ops::Range;
use std::sync::Mutex;

use candle_core::{Device, Tensor};
use ferroseq_data::{Sides, check_cancelled};
use ferroseq_kernels::{KeyLists, send_together};
use rand_mt::Mt;
use rayon::prelude::*;

use super::choosing::advance;
use super::sentence::{Rules, SentenceSearch};
use super::{DecoderStep, Hypothesis, Prefix, Request, SearchOptions, Seq2Seq, Sources};
use crate::layers::{Packed, Sentences};
use crate::{Error, Parameters, Result};

/// The CPU searches a batch in groups of so many hypotheses, a group to a thread: enough to pay for
/// reading the weights, and few enough that their logits stay in the cache.
const CPU_GROUP_ROWS: usize = 240;

/// One or more models with the same vocabularies, whose probabilities are averaged.
#[derive(Debug)]
pub struct Ensemble<'a> {
    models: Vec<(&'a dyn Seq2Seq, &'a Parameters)>,
}

impl<'a> Ensemble<'a> {
    /// The models may differ in family and in shape.
    pub fn of(models: Vec<(&'a dyn Seq2Seq, &'a Parameters)>) -> Result<Self> {
        let vocabularies: Vec<[usize; 2]> =
            models.iter().map(|(model, _)| model.vocabulary_sizes().into()).collect();
        if vocabularies.is_empty() || vocabularies.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(Error::input(
                format!(
                    "an ensemble needs models with the same vocabularies, not {vocabularies:?}"
                ),
                "use models that were trained with the same dictionaries",
            ));
        }
        if models.windows(2).any(|pair| pair[0].0.start_token() != pair[1].0.start_token()) {
            return Err(Error::input(
                "an ensemble needs models whose decoders start with the same token",
                "translate with each model alone",
            ));
        }
        Ok(Self { models })
    }

    /// The longest source and target sentences that all the models take.
    pub fn max_positions(&self) -> [usize; 2] {
        self.max_lengths().into()
    }

    pub(crate) fn max_lengths(&self) -> Sides<usize> {
        let limits = self.models.iter().map(|(model, _)| model.max_lengths());
        limits.reduce(|a, b| a.zip(b).map(|(a, b)| a.min(b))).expect("there is a model")
    }

    /// The best translations of each request, best first.
    pub fn translate(
        &self,
        requests: &[Request],
        options: &SearchOptions,
        seed: u32,
    ) -> Result<Vec<Vec<Hypothesis>>> {
        options.check()?;
        let longest_source = requests.iter().map(|request| request.source.len()).max();
        let rules = self.rules(options, longest_source.unwrap_or(0))?;
        if !self.device().is_cpu() {
            return self.search(requests, &rules, seed);
        }
        let groups = requests.chunks((CPU_GROUP_ROWS / rules.width).max(1));
        let found = map_in_turns(groups, |group| self.search(group, &rules, seed));
        Ok(found.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// For each token of a `translation`, the attention that the models give each token of its source.
    pub(crate) fn attention(&self, source: &[u32], translation: &[u32]) -> Result<Vec<Vec<f32>>> {
        let each = self
            .models
            .iter()
            .map(|(model, parameters)| model.attention(parameters, source, translation));
        let each = each.collect::<Result<Vec<_>>>()?;
        Ok(Tensor::stack(&each, 0)?.mean(0)?.to_vec2()?)
    }

    fn device(&self) -> &Device {
        &self.models[0].1.compute().device
    }

    fn search(
        &self,
        requests: &[Request],
        rules: &Rules<'_>,
        seed: u32,
    ) -> Result<Vec<Vec<Hypothesis>>> {
        check_cancelled()?;
        let device = self.device();
        let options = rules.options;
        let sentences: Vec<_> = requests.iter().map(|request| &request.source).collect();
        let mut packed = Packed::new(requests.iter().map(|request| request.id), &sentences)?;
        send_together(&mut [&mut packed], device)?;
        let sources = Sources { requests, packed };
        let decoders =
            self.models.iter().map(|(model, parameters)| model.encode(parameters, &sources));
        let mut decoders = decoders.collect::<Result<Vec<_>>>()?;
        let mut searches: Vec<_> = (requests.iter().enumerate())
            .map(|(index, request)| {
                let rows = sources.packed.rows.rows(index);
                let generator =
                    options.sampling.then(|| Box::new(Mt::new_with_key([seed, request.id])));
                SentenceSearch::new(index, rows.start as u32..rows.end as u32, request, generator)
            })
            .collect();

        let mut last_slots = 0..0;
        for position in 0..=rules.last_position {
            let mut live: Vec<_> =
                searches.iter_mut().filter(|search| !search.beams.is_empty()).collect();
            if live.is_empty() {
                break;
            }
            check_cancelled()?;
            let step =
                next_step(&mut live, self.models[0].0.start_token(), position, last_slots, device)?;
            last_slots = step.slots.clone();
            let logits = decoders
                .iter_mut()
                .map(|decoder| decoder.step(&step))
                .collect::<Result<Vec<_>>>()?;
            self.check_shapes(&logits, step.prefixes.len())?;
            advance(&mut live, rules, position, logits)?;
        }

        let best: Vec<_> =
            searches.into_iter().map(|search| search.into_best(options.nbest.into())).collect();
        if let Some(failed) = best.iter().position(Vec::is_empty) {
            return Err(Error::input(
                format!("sentence {} has no translation with a finite score", requests[failed].id),
                "the model's output is not finite, or the flags ban every token; in f16 try --bf16 or neither",
            ));
        }
        Ok(best)
    }

    fn check_shapes(&self, logits: &[Tensor], rows: usize) -> Result<()> {
        let expected = [rows, self.models[0].0.vocabulary_sizes().target];
        match logits.iter().find(|logits| logits.dims() != expected) {
            Some(odd) => Err(Error::settings(
                format!("a decoder's logits are {:?}, not {expected:?}", odd.dims()),
                "`Decoder::step` returns a row for each prefix, and a column for each target symbol",
            )),
            None => Ok(()),
        }
    }

    fn rules<'o>(&self, options: &'o SearchOptions, longest_source: usize) -> Result<Rules<'o>> {
        let asked = options.max_len_a * longest_source as f64 + options.max_len_b as f64;
        let last_position = self.max_lengths().target - 1;
        let last_step = (asked as usize).min(last_position);
        if options.min_len > last_step {
            return Err(Error::settings(
                format!(
                    "--min-len {} is more than the greatest length, {last_step}",
                    options.min_len
                ),
                "lower it, or raise --max-len-a or --max-len-b",
            ));
        }
        let width = options.beam().min(self.models[0].0.vocabulary_sizes().target - 1);
        Ok(Rules { options, width, last_step, last_position })
    }
}

/// Maps `items` in order, with at most one under way on each thread. A parallel iterator would let a
/// thread that waits within one item start another, and hold the memory of both.
fn map_in_turns<Item, Output: Send>(
    items: impl ExactSizeIterator<Item = Item> + Send,
    task: impl Fn(Item) -> Output + Sync,
) -> Vec<Output> {
    let workers = items.len().min(rayon::current_num_threads());
    let queue = Mutex::new(items.enumerate());
    let next = || queue.lock().ok()?.next();
    let work = |_| std::iter::from_fn(next).map(|(index, item)| (index, task(item)));
    let mut outputs: Vec<_> = (0..workers).into_par_iter().flat_map_iter(work).collect();
    outputs.sort_by_key(|&(index, _)| index);
    outputs.into_iter().map(|(_, output)| output).collect()
}

/// Gives each live hypothesis a row, and a slot in the caches for its latest token.
fn next_step<'a>(
    live: &'a mut [&mut SentenceSearch<'_>],
    start_token: u32,
    position: usize,
    last_slots: Range<usize>,
    device: &Device,
) -> Result<DecoderStep<'a>> {
    let first_slot = last_slots.end;
    let mut tokens = Vec::new();
    for search in live.iter_mut() {
        let start_token = search.request.start.unwrap_or(start_token);
        for beam in &mut search.beams {
            beam.slots.push((first_slot + tokens.len()) as u32);
            tokens.push(beam.tokens.last().copied().unwrap_or(start_token));
        }
    }
    let rows = tokens.len();
    let live = &*live;
    let beams =
        || live.iter().flat_map(|search| search.beams.iter().map(move |beam| (search, beam)));
    let mut tokens = Sentences::new(tokens, std::iter::repeat_n(position as u32, rows))?;
    let mut history =
        KeyLists::new(beams().map(|(_, beam)| beam.slots.iter().copied()), &Device::Cpu)?;
    let mut source =
        KeyLists::new(beams().map(|(search, _)| search.source_rows.clone()), &Device::Cpu)?;
    send_together(&mut [&mut tokens, &mut history, &mut source], device)?;
    let prefixes = beams()
        .map(|(search, beam)| Prefix {
            sentence: search.index,
            tokens: &beam.tokens,
            parent: match beam.slots[..] {
                [.., parent, _] => parent as usize - last_slots.start,
                _ => search.index,
            },
        })
        .collect();
    Ok(DecoderStep { prefixes, tokens, slots: first_slot..first_slot + rows, history, source })
}
