//! The one path from sentences to translations: deal with the long ones, batch, and search.

use std::cmp::Reverse;
use std::time::Instant;

use ferroseq_data::{BatchLimits, Batches, EOS, LengthLimits, Overlong, ParallelCorpus, Sides};
use rayon::prelude::*;

use super::Translator;
use crate::{Error, Hypothesis, Request, Result, SearchOptions};

/// What becomes of a source sentence that is longer than the model takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LongLines {
    /// It is an error.
    Refuse,
    /// It is left out, with a warning.
    Skip,
    /// Its end is cut off.
    Truncate,
    /// It is translated in parts, which have the same id. In a corpus it is refused.
    Split,
}

/// Which of the batches to translate: every `count`th, from `index` on.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    /// From 0.
    pub index: usize,
    /// At least 1.
    pub count: usize,
}

/// How sentences are batched and searched.
#[derive(Debug, Clone, Copy)]
pub struct TranslateOptions<'a> {
    /// The search.
    pub search: &'a SearchOptions,
    /// The size of a batch.
    pub limits: BatchLimits,
    /// Decides what is sampled, and the order of a corpus's sentences of equal length.
    pub seed: u32,
    /// Limits on length, besides the model's.
    pub max_lengths: Sides<usize>,
    /// The policy for a long source.
    pub long_lines: LongLines,
    /// The policy for a corpus's long reference, where long sources are truncated.
    pub long_references: Overlong,
    /// Whether lines share a batch only with those of their own length.
    pub equal_lengths: bool,
    /// The batches to translate.
    pub shard: Shard,
}

impl<'a> TranslateOptions<'a> {
    /// For every sentence, and refusing any that is too long.
    pub fn new(search: &'a SearchOptions, limits: BatchLimits, seed: u32) -> Self {
        Self {
            search,
            limits,
            seed,
            max_lengths: Sides { source: usize::MAX, target: usize::MAX },
            long_lines: LongLines::Refuse,
            long_references: Overlong::Refuse,
            equal_lengths: false,
            shard: Shard { index: 0, count: 1 },
        }
    }
}

/// The sentences to translate.
pub enum Input<'a> {
    /// Text, to be tokenised.
    Lines {
        /// A sentence each.
        lines: &'a [String],
        /// The first one's id.
        first: u32,
    },
    /// A binarised split, which is batched as fairseq batches it.
    Corpus {
        /// The split.
        corpus: Box<ParallelCorpus>,
        /// How many tokens of its reference each translation starts with.
        prefix_size: usize,
    },
}

/// A sentence, and what was found for it.
#[derive(Debug)]
pub struct Translation {
    /// The sentence as the model got it.
    pub request: Request,
    /// Its reference, if it comes from a corpus that has them.
    pub reference: Option<Vec<u32>>,
    /// Best first.
    pub hypotheses: Vec<Hypothesis>,
    /// Its share of its batch's time.
    pub seconds: f64,
    /// Its place in the input, where each part of a line counts.
    index: u32,
}

/// The input once no sentence is too long. A corpus stays in its files.
enum Fitted {
    Requests(Vec<Request>),
    Corpus { corpus: Box<ParallelCorpus>, prefix_size: usize },
}

impl Fitted {
    fn untranslated(&self, index: u32) -> Translation {
        let (request, reference) = match self {
            Self::Requests(requests) => (requests[index as usize].clone(), None),
            Self::Corpus { corpus, prefix_size } => {
                let reference = corpus.target(index);
                let prefix = reference.iter().flatten().copied().take(*prefix_size).collect();
                (Request::new(index, corpus.source(index)).with_prefix(prefix), reference)
            }
        };
        Translation { request, reference, hypotheses: Vec::new(), seconds: 0.0, index }
    }
}

impl Translator {
    /// Translates `input`, and hands each batch to `on_batch` as soon as it is done.
    #[doc(hidden)]
    pub fn search(
        &self,
        input: Input<'_>,
        options: &TranslateOptions<'_>,
        mut on_batch: impl FnMut(Vec<Translation>) -> Result<()>,
    ) -> Result<()> {
        let ensemble = self.ensemble()?;
        let longest = ensemble.max_lengths().zip(options.max_lengths).map(|(a, b)| a.min(b));
        let (fitted, groups) = match input {
            Input::Lines { lines, first } => {
                let requests = self.fit_lines(lines, first, longest.source, options.long_lines)?;
                let groups = batch_requests(&requests, options);
                (Fitted::Requests(requests), groups)
            }
            Input::Corpus { mut corpus, prefix_size } => {
                let lengths = fit_corpus(&mut corpus, longest, options);
                if prefix_size > 0 {
                    corpus.require_targets()?;
                }
                let batches =
                    corpus.batches(self.dictionaries(), lengths, options.limits, options.seed)?;
                (Fitted::Corpus { corpus, prefix_size }, vec![batches])
            }
        };
        let batches = groups.iter().flat_map(Batches::iter);
        for indices in batches.skip(options.shard.index).step_by(options.shard.count) {
            let mut batch: Vec<_> =
                indices.iter().map(|&index| fitted.untranslated(index)).collect();
            if matches!(fitted, Fitted::Corpus { .. }) {
                // fairseq prints a batch's longest sentence first.
                batch.sort_by_key(|sentence| Reverse(sentence.request.source.len()));
            }
            let requests: Vec<_> = batch.iter().map(|sentence| sentence.request.clone()).collect();
            let started = Instant::now();
            let found = ensemble.translate(&requests, options.search, options.seed)?;
            let seconds = started.elapsed().as_secs_f64() / batch.len() as f64;
            for (sentence, hypotheses) in batch.iter_mut().zip(found) {
                sentence.hypotheses = hypotheses;
                sentence.seconds = seconds;
            }
            on_batch(batch)?;
        }
        Ok(())
    }

    /// All translations of `input`, in its order.
    #[doc(hidden)]
    pub fn search_in_order(
        &self,
        input: Input<'_>,
        options: &TranslateOptions<'_>,
    ) -> Result<Vec<Translation>> {
        let mut all = Vec::new();
        self.search(input, options, |batch| {
            all.extend(batch);
            Ok(())
        })?;
        all.sort_by_key(|translation| translation.index);
        Ok(all)
    }

    fn fit_lines(
        &self,
        lines: &[String],
        first: u32,
        longest: usize,
        policy: LongLines,
    ) -> Result<Vec<Request>> {
        let sources: Vec<_> = lines.par_iter().map(|line| self.encode(line)).collect();
        let mut requests = Vec::new();
        for (id, mut source) in (first..).zip(sources) {
            let fault = || {
                format!(
                    "line {} has {} tokens, and the model takes {longest}",
                    id + 1,
                    source.len()
                )
            };
            match policy {
                LongLines::Split => requests.extend(split(id, &source, longest)),
                _ if source.len() <= longest => requests.push(Request::new(id, source)),
                LongLines::Truncate => {
                    source.splice(longest - 1.., [EOS]);
                    requests.push(Request::new(id, source));
                }
                LongLines::Skip => log::warn!("{}; it is skipped", fault()),
                LongLines::Refuse => {
                    return Err(Error::input(
                        fault(),
                        "split it into sentences, or add --truncate-source or --skip-invalid-size-inputs-valid-test",
                    ));
                }
            }
        }
        Ok(requests)
    }
}

/// A request for each part of `source`. An empty line has none.
fn split(id: u32, source: &[u32], longest: usize) -> impl Iterator<Item = Request> {
    let room = (longest - 1).max(1);
    let tokens = &source[..source.len() - 1];
    if tokens.len() > room {
        log::warn!(
            "line {} has {} tokens and the model takes {room}, so it is translated in parts",
            id + 1,
            tokens.len()
        );
    }
    tokens.chunks(room).map(move |part| Request::new(id, [part, &[EOS]].concat()))
}

/// Applies the policy as far as it changes sentences. The corpus does the rest as it batches.
fn fit_corpus(
    corpus: &mut ParallelCorpus,
    longest: Sides<usize>,
    options: &TranslateOptions<'_>,
) -> LengthLimits {
    if options.long_lines == LongLines::Truncate {
        corpus.truncate_sources(longest.source);
    }
    let overlong = match options.long_lines {
        LongLines::Skip => Overlong::Skip,
        LongLines::Truncate => options.long_references,
        LongLines::Refuse | LongLines::Split => Overlong::Refuse,
    };
    LengthLimits { source: longest.source, target: longest.target, overlong }
}

/// Batches of indices into `requests`, shortest first, in groups that share no batch.
fn batch_requests(requests: &[Request], options: &TranslateOptions<'_>) -> Vec<Batches> {
    let length = |index: &u32| requests[*index as usize].source.len();
    let mut order: Vec<u32> = (0..requests.len() as u32).collect();
    order.sort_by_key(length);
    let groups = order.chunk_by(|a, b| !options.equal_lengths || length(a) == length(b));
    groups
        .map(|group| {
            Batches::new(group.to_vec(), |position| length(&group[position]), options.limits)
        })
        .collect()
}
