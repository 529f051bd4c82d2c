//! The search for one sentence, on the host: which hypotheses go on, and which are finished.

use std::ops::Range;

use ferroseq_data::{EOS, PAD, UNK};
use ferroseq_kernels::Draws;
use rand_mt::Mt;

use super::{Hypothesis, Request, SearchOptions};
use crate::config::Stopping;

/// A token and its log-probability.
pub(super) type Choice = (f32, u32);

/// An unfinished hypothesis.
#[derive(Debug, Clone, Default)]
pub(super) struct Beam {
    pub(super) tokens: Vec<u32>,
    /// The summed log-probability after each token.
    sums: Vec<f32>,
    /// Where the decoder has cached its inputs.
    pub(super) slots: Vec<u32>,
}

impl Beam {
    fn sum(&self) -> f32 {
        self.sums.last().copied().unwrap_or(0.0)
    }

    fn extended(&self, token: u32, sum: f32) -> Self {
        let tokens = [&self.tokens[..], &[token]].concat();
        let sums = [&self.sums[..], &[sum]].concat();
        Self { tokens, sums, slots: self.slots.clone() }
    }

    /// The tokens that would complete an n-gram which the hypothesis already has.
    fn repeats(&self, size: usize) -> Vec<u32> {
        if size == 0 {
            return Vec::new();
        }
        let started = &self.tokens[self.tokens.len().saturating_sub(size - 1)..];
        let ngrams = self.tokens.windows(size).filter(|ngram| ngram[..size - 1] == *started);
        ngrams.map(|ngram| ngram[size - 1]).collect()
    }

    /// The tokens that may not come next.
    fn banned(&self, options: &SearchOptions, step: usize) -> Vec<u32> {
        let mut banned = self.repeats(options.no_repeat_ngram_size);
        banned.push(PAD);
        banned.extend(&options.extra.suppressed);
        banned.extend((step < options.min_len).then_some(EOS));
        banned
    }
}

/// What is the same for all sentences of a batch.
pub(super) struct Rules<'a> {
    pub(super) options: &'a SearchOptions,
    pub(super) width: usize,
    /// The step at which `</s>` is the only choice, unless a request has room for more.
    pub(super) last_step: usize,
    /// The last step that the models have a position for.
    pub(super) last_position: usize,
}

impl Rules<'_> {
    /// In sampling, how many tokens each beam draws. A sentence starts with one beam.
    pub(super) fn draws(&self, step: usize) -> usize {
        if step == 0 { self.width } else { 1 }
    }
}

/// A summed score, a token and the beam that it continues.
type Candidate<'a> = (f32, u32, &'a Beam);

pub(super) struct SentenceSearch<'a> {
    /// Its place in the batch.
    pub(super) index: usize,
    pub(super) source_rows: Range<u32>,
    pub(super) request: &'a Request,
    pub(super) beams: Vec<Beam>,
    finished: Vec<Hypothesis>,
    /// Only for sampling.
    generator: Option<Box<Mt>>,
}

impl<'a> SentenceSearch<'a> {
    pub(super) fn new(
        index: usize,
        source_rows: Range<u32>,
        request: &'a Request,
        generator: Option<Box<Mt>>,
    ) -> Self {
        Self {
            index,
            source_rows,
            request,
            beams: vec![Beam::default()],
            finished: Vec::new(),
            generator,
        }
    }

    fn last_step(&self, rules: &Rules<'_>) -> usize {
        rules.last_step.max(self.request.room).min(rules.last_position)
    }

    /// The only token allowed at `step`, if there is just one.
    pub(super) fn forced(&self, rules: &Rules<'_>, step: usize) -> Option<u32> {
        if step >= self.last_step(rules) {
            Some(EOS)
        } else {
            self.request.prefix.get(step).copied().or(rules
                .options
                .extra
                .first_token
                .filter(|_| step == 0))
        }
    }

    /// Takes, for each beam, the likeliest tokens, and the scores of `<unk>` and the forced token.
    pub(super) fn advance<'r>(
        &mut self,
        rules: &Rules<'_>,
        step: usize,
        ranked: impl Fn(usize) -> (&'r [Choice], &'r [f32]),
    ) {
        let forced = self.forced(rules, step);
        let is_last = step >= self.last_step(rules);
        let choices = self.beams.iter().enumerate().map(|(index, beam)| {
            let (best, wanted) = ranked(index);
            let unknown = (wanted[0] - rules.options.unkpen, UNK);
            let mut choices = match forced {
                Some(token) if rules.options.extra.forced_are_certain => vec![(0.0, token)],
                Some(UNK) => vec![unknown],
                Some(token) => vec![(wanted[1], token)],
                None => allowed(rules.options, step, beam, best, unknown),
            };
            choices.retain(|choice| choice.0 > f32::NEG_INFINITY);
            choices
        });
        let choices: Vec<_> = choices.collect();

        let beams = std::mem::take(&mut self.beams);
        let mut candidates = Vec::new();
        for (beam, choices) in beams.iter().zip(&choices) {
            let candidate = |(score, token): Choice| (beam.sum() + score, token, beam);
            match &mut self.generator {
                Some(generator) => {
                    candidates.extend(
                        (0..rules.draws(step))
                            .filter_map(|_| sample(rules.options, choices, generator))
                            .map(candidate),
                    );
                }
                // fairseq fills the beam with copies of a prefix that is a whole sentence.
                None if forced == Some(EOS) && !is_last => {
                    candidates
                        .extend(choices.iter().cycle().take(rules.width).copied().map(candidate));
                }
                None => {
                    candidates.extend(choices.iter().take(2 * rules.width).copied().map(candidate))
                }
            }
        }
        self.go_on_with(candidates, rules, is_last);
    }

    /// For sampling on the device: what each beam may draw.
    pub(super) fn plan_draws(&mut self, rules: &Rules<'_>, step: usize) -> Vec<Draws> {
        let forced = self.forced(rules, step);
        let generator = self.generator.as_mut().expect("sampling has a generator");
        let plan = |beam: &Beam| Draws {
            forced,
            banned: beam.banned(rules.options, step),
            uniforms: (0..rules.draws(step)).map(|_| generator.next_u64()).collect(),
        };
        self.beams.iter().map(plan).collect()
    }

    /// Takes what each beam has then drawn.
    pub(super) fn advance_by_draws(&mut self, rules: &Rules<'_>, step: usize, drawn: &[&[Choice]]) {
        let beams = std::mem::take(&mut self.beams);
        let is_certain =
            rules.options.extra.forced_are_certain && self.forced(rules, step).is_some();
        let mut candidates = Vec::new();
        for (beam, choices) in beams.iter().zip(drawn) {
            let possible = choices.iter().filter(|choice| choice.0 > f32::NEG_INFINITY);
            let sum = |score| if is_certain { beam.sum() } else { beam.sum() + score };
            candidates.extend(possible.map(|&(score, token)| (sum(score), token, beam)));
        }
        self.go_on_with(candidates, rules, step >= self.last_step(rules));
    }

    fn go_on_with(&mut self, mut candidates: Vec<Candidate<'_>>, rules: &Rules<'_>, is_last: bool) {
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.truncate(2 * rules.width);

        let stops_early = rules.options.extra.stopping == Stopping::Early;
        let mut live = Vec::new();
        for (rank, (sum, token, beam)) in candidates.into_iter().enumerate() {
            let has_room = self.finished.len() < rules.width || !stops_early;
            if token != EOS && live.len() < rules.width {
                live.push(beam.extended(token, sum));
            } else if token == EOS && rank < rules.width && has_room {
                self.finished.push(finish(rules.options, beam.extended(EOS, sum), is_last));
            }
        }
        self.beams = if self.is_done(rules, live.first()) { Vec::new() } else { live };
    }

    /// Whether it is no use to go on with the `best` live hypothesis.
    fn is_done(&mut self, rules: &Rules<'_>, best: Option<&Beam>) -> bool {
        let options = rules.options;
        let Some(best) = best else { return true };
        let length = match options.extra.stopping {
            _ if self.finished.len() < rules.width => return false,
            Stopping::Early => return true,
            Stopping::Never if options.lenpen > 0.0 => self.last_step(rules) + 1,
            Stopping::Heuristic | Stopping::Never => best.tokens.len(),
        };
        self.finished.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.finished.truncate(rules.width);
        normalized(options, best.sum(), length) <= self.finished[rules.width - 1].score
    }

    pub(super) fn into_best(mut self, count: usize) -> Vec<Hypothesis> {
        self.finished.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.finished.truncate(count);
        self.finished
    }
}

/// `best` less the banned tokens, and with the penalised `unknown` in its place.
fn allowed(
    options: &SearchOptions,
    step: usize,
    beam: &Beam,
    best: &[Choice],
    unknown: Choice,
) -> Vec<Choice> {
    let banned = beam.banned(options, step);
    let mut choices: Vec<Choice> = best
        .iter()
        .copied()
        .filter(|&(_, token)| token != UNK && !banned.contains(&token))
        .collect();
    if !banned.contains(&UNK) {
        choices.insert(choices.partition_point(|better| better.0 >= unknown.0), unknown);
    }
    choices
}

/// Draws from `choices`, which are sorted, after cutting them down as the options ask.
fn sample(options: &SearchOptions, mut choices: &[Choice], generator: &mut Mt) -> Option<Choice> {
    let chance = |choice: &Choice| f64::from(choice.0).exp();
    let reach = |choices: &[Choice], mass: f64| {
        let mut sum = 0.0;
        let position = choices.iter().position(|choice| {
            sum += chance(choice);
            sum >= mass
        });
        position.unwrap_or(choices.len().saturating_sub(1))
    };
    if options.sampling_topp > 0.0 {
        choices = choices.get(..=reach(choices, options.sampling_topp.into()))?;
    } else if options.sampling_topk > 0 {
        choices = &choices[..choices.len().min(options.sampling_topk as usize)];
    }
    let uniform = (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
    choices.get(reach(choices, uniform * choices.iter().map(chance).sum::<f64>())).copied()
}

/// The score of a hypothesis of this `length` and summed log-probability.
fn normalized(options: &SearchOptions, sum: f32, length: usize) -> f32 {
    if options.unnormalized { sum } else { sum / (length as f64).powf(options.lenpen) as f32 }
}

fn finish(options: &SearchOptions, beam: Beam, is_cut_off: bool) -> Hypothesis {
    let before = [0.0].iter().chain(&beam.sums);
    Hypothesis {
        score: normalized(options, beam.sum(), beam.tokens.len()),
        token_scores: beam.sums.iter().zip(before).map(|(after, before)| after - before).collect(),
        tokens: beam.tokens,
        is_cut_off,
    }
}

#[test]
fn a_repeat_is_what_followed_the_same_start_before() {
    let beam = Beam { tokens: vec![4, 5, 6, 4, 7, 4], ..Beam::default() };
    let repeats = |size| beam.repeats(size);
    assert_eq!(
        [repeats(0), repeats(2), repeats(3), repeats(9)],
        [vec![], vec![5, 7], vec![], vec![]]
    );
    assert_eq!(repeats(1), beam.tokens);
}
