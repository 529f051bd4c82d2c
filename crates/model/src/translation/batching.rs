//! The one path from sentences to translations: deal with the long ones, batch, and search.

use std::cmp::Reverse;
use std::time::Instant;

use ferroseq_data::{
    BatchLimits, Batches, EOS, KeptText, LengthLimits, Overlong, PAD, ParallelCorpus, Sides,
    advance_progress, check_mapped_files, split_typed_tag, start_progress, unknown_language, words,
};
use rayon::prelude::*;

use super::Translator;
use crate::{Error, Hypothesis, Request, Result, SearchOptions};

/// How many times as many tokens as its source a translation may need.
const GROWTH: usize = 3;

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
    /// The search, as [`Translator::search_options`] has completed it.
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
    /// Whether a line's translation may be as long as its source calls for, whatever the search allows.
    pub grows_with_source: bool,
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
            grows_with_source: false,
            shard: Shard { index: 0, count: 1 },
        }
    }
}

/// The sentences to translate.
pub enum Input<'a> {
    /// Text, to be tokenised.
    Lines {
        /// Each sentence, with the number of its line from 0, which becomes its id.
        sentences: Vec<(u32, &'a str)>,
    },
    /// The same, with the translations that the search must follow.
    Pairs {
        /// As for [`Lines`](Self::Lines).
        sentences: Vec<(u32, &'a str)>,
        /// The ids of each line's translation.
        references: Vec<Vec<u32>>,
    },
    /// A binarised split, which is batched as fairseq batches it.
    Corpus {
        /// The split.
        corpus: Box<ParallelCorpus>,
        /// How many tokens of its reference each translation starts with.
        prefix_size: usize,
        /// The text of its sources, if their unknown words are wanted.
        text: Option<KeptText>,
    },
}

impl<'a> Input<'a> {
    /// A sentence on each of `lines`, of which the first has the number `first`.
    pub fn lines(lines: &'a [String], first: u32) -> Self {
        Self::Lines { sentences: (first..).zip(lines.iter().map(String::as_str)).collect() }
    }
}

/// A sentence, and what was found for it.
#[derive(Debug)]
pub struct Translation {
    /// The sentence as the model got it.
    pub request: Request,
    /// The text of each of its tokens but `</s>`, if that is known.
    pub source_words: Vec<String>,
    /// Its reference, if it comes from a corpus that has them.
    pub reference: Option<Vec<u32>>,
    /// Best first.
    pub hypotheses: Vec<Hypothesis>,
    /// Its share of its batch's time.
    pub seconds: f64,
    /// Its place in the input, where each part of a line counts.
    index: u32,
    /// Whether it is a later part of a sentence that was too long.
    pub(super) continues: bool,
}

/// A sentence of text, or a part of one.
#[derive(Clone)]
struct Segment {
    request: Request,
    words: Vec<String>,
    continues: bool,
}

/// The input once no sentence is too long. A corpus stays in its files.
enum Fitted {
    Segments(Vec<Segment>),
    Corpus { corpus: Box<ParallelCorpus>, prefix_size: usize, text: Option<KeptText> },
}

impl Translator {
    /// The words of some source `tokens` that take a position.
    fn source_words(&self, tokens: &str) -> Vec<String> {
        let [dictionary, _] = self.dictionaries();
        words(tokens).filter(|word| dictionary.id(word) != PAD).map(str::to_owned).collect()
    }

    fn untranslated(&self, fitted: &Fitted, index: u32) -> Translation {
        let (Segment { request, words, continues }, reference) = match fitted {
            Fitted::Segments(segments) => (segments[index as usize].clone(), None),
            Fitted::Corpus { corpus, prefix_size, text } => {
                let reference = corpus.target(index);
                let mut request = Request::tagged(index, corpus.source(index), &self.tags);
                if *prefix_size > 0 {
                    request.prefix =
                        reference.iter().flatten().copied().take(*prefix_size).collect();
                }
                let mut words = text
                    .as_ref()
                    .map_or_else(Vec::new, |text| self.source_words(&text.tokens(index)));
                words
                    .truncate((request.source.len() - 1).saturating_sub(self.tags.source_length()));
                (Segment { request, words, continues: false }, reference)
            }
        };
        Translation {
            request,
            source_words: words,
            reference,
            hypotheses: Vec::new(),
            seconds: 0.0,
            index,
            continues,
        }
    }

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
            Input::Lines { sentences } => {
                let segments = self.fit_sentences(&sentences, longest.source, options)?;
                let groups = batch_segments(&segments, options);
                (Fitted::Segments(segments), groups)
            }
            Input::Pairs { sentences, references } => {
                let mut segments = self.fit_sentences(&sentences, longest.source, options)?;
                for Segment { request, .. } in &mut segments {
                    request.prefix.clone_from(&references[request.id as usize]);
                }
                let groups = batch_segments(&segments, options);
                (Fitted::Segments(segments), groups)
            }
            Input::Corpus { mut corpus, prefix_size, text } => {
                corpus.set_tags(&self.tags);
                let lengths = fit_corpus(&mut corpus, longest, options);
                if prefix_size > 0 {
                    corpus.require_targets()?;
                }
                let batches =
                    corpus.batches(self.dictionaries(), lengths, options.limits, options.seed)?;
                let own = batches.iter().skip(options.shard.index).step_by(options.shard.count);
                start_progress(own.map(<[u32]>::len).sum(), "line");
                (Fitted::Corpus { corpus, prefix_size, text }, vec![batches])
            }
        };
        let batches = groups.iter().flat_map(Batches::iter);
        for indices in batches.skip(options.shard.index).step_by(options.shard.count) {
            check_mapped_files()?;
            let mut batch: Vec<_> =
                indices.iter().map(|&index| self.untranslated(&fitted, index)).collect();
            check_mapped_files()?;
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
            advance_progress(batch.chunk_by(|a, b| a.request.id == b.request.id).count());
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

    /// Removes the language's tag with which the `words` of a `line` begin, if the model has such tags.
    fn take_typed_tag(&self, line: u32, words: &mut Vec<String>) -> Result<Option<u32>> {
        let [dictionary, _] = self.dictionaries();
        let Some((tag, _)) = words.first().and_then(|word| split_typed_tag(word)) else {
            return Ok(None);
        };
        if self.tags.typed.is_empty() {
            return Ok(None);
        }
        let Some(id) = dictionary.find(tag) else {
            let known: Vec<_> = self.tags.typed.iter().map(|&id| dictionary.symbol(id)).collect();
            let error = unknown_language(tag, &known, "a line begins with one of them");
            return Err(error.within(format!("line {}", line + 1)).into());
        };
        words.remove(0);
        Ok(Some(id))
    }

    fn fit_sentences(
        &self,
        sentences: &[(u32, &str)],
        longest: usize,
        options: &TranslateOptions<'_>,
    ) -> Result<Vec<Segment>> {
        let [dictionary, _] = self.dictionaries();
        let all_words: Vec<_> =
            sentences.par_iter().map(|(_, text)| self.source_words(&self.tokens(text))).collect();
        let mut segments = Vec::new();
        // The tag that was typed before a line is for all of its sentences and parts.
        let mut last_tagged = None;
        for (&(id, text), mut words) in sentences.iter().zip(all_words) {
            if let Some(tag) = self.take_typed_tag(id, &mut words)? {
                last_tagged = Some((id, tag));
            }
            let typed = last_tagged.and_then(|(line, tag)| (line == id).then_some(tag));
            let marks = 1 + self.tags.source_length().max(usize::from(typed.is_some()));
            let room = longest.saturating_sub(marks);
            let segment = |id: u32, words: &[String], continues| {
                let ids = typed.into_iter().chain(words.iter().map(|word| dictionary.id(word)));
                let ids = self.tags.tag_source(ids.chain([EOS]).collect());
                let mut request = Request::tagged(id, ids, &self.tags);
                if options.grows_with_source {
                    request.room = GROWTH * request.source.len();
                }
                Segment { request, words: words.to_vec(), continues }
            };
            let fault = || {
                let length = words.len() + marks;
                format!("line {} has {length} tokens, and the model takes {longest}", id + 1)
            };
            match options.long_lines {
                LongLines::Split if text.trim().is_empty() => {}
                LongLines::Split => {
                    let parts = words.chunks(room.max(1));
                    if parts.len() > 1 {
                        log::warn!(
                            "line {} has {} tokens and the model takes {room}, so it is translated in parts",
                            id + 1,
                            words.len()
                        );
                    }
                    segments.extend(
                        parts.enumerate().map(|(index, part)| segment(id, part, index > 0)),
                    );
                }
                _ if words.len() <= room => segments.push(segment(id, &words, false)),
                LongLines::Truncate => segments.push(segment(id, &words[..room], false)),
                LongLines::Skip => log::warn!("{}; it is skipped", fault()),
                LongLines::Refuse => {
                    return Err(Error::input(
                        fault(),
                        "split it into sentences, or add --truncate-source or --skip-invalid-size-inputs-valid-test",
                    ));
                }
            }
        }
        Ok(segments)
    }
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

/// Batches of indices into `segments`, shortest first, in groups that share no batch.
fn batch_segments(segments: &[Segment], options: &TranslateOptions<'_>) -> Vec<Batches> {
    let length = |index: &u32| {
        let Request { source, prefix, .. } = &segments[*index as usize].request;
        source.len().max(prefix.len())
    };
    let mut order: Vec<u32> = (0..segments.len() as u32).collect();
    order.sort_by_key(length);
    let groups = order.chunk_by(|a, b| !options.equal_lengths || length(a) == length(b));
    groups
        .map(|group| {
            Batches::new(group.to_vec(), |position| length(&group[position]), options.limits)
        })
        .collect()
}
