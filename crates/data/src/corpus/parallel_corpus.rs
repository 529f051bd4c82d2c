//! The sentence pairs of a split, and their batches.

use rayon::prelude::*;

use crate::random::shuffle;
use crate::{
    BatchLimits, Batches, Dataset, Dictionary, EOS, ErrorKind, InputError, PAD, Result, Tags,
};

/// What becomes of a pair that is too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlong {
    /// It is left out and counted.
    Skip,
    /// It is an error.
    Refuse,
}

/// The longest sentences in use, counting `</s>`.
#[derive(Debug, Clone, Copy)]
pub struct LengthLimits {
    /// On the source side.
    pub source: usize,
    /// On the target side.
    pub target: usize,
    /// What becomes of longer ones.
    pub overlong: Overlong,
}

/// A pair with its lengths, so that sorting has no cache miss at each comparison.
struct SizedPair {
    pair: u32,
    source: u32,
    target: u32,
}

/// One of `train`, `train1`, `train2` and so on.
pub(crate) struct Part {
    pub(crate) source: Dataset,
    pub(crate) target: Option<Dataset>,
    /// How often its pairs are in the corpus.
    repeats: usize,
    tags: Tags,
    /// Which of a multilingual corpus's directions it belongs to.
    direction: usize,
}

impl Part {
    pub(crate) fn new(source: Dataset, target: Option<Dataset>) -> Self {
        Self { source, target, repeats: 1, tags: Tags::default(), direction: 0 }
    }

    fn count(&self) -> usize {
        self.source.count().saturating_mul(self.repeats)
    }
}

/// The sentence pairs of a split.
pub struct ParallelCorpus {
    pub(crate) parts: Vec<Part>,
    /// The number of pairs up to the end of each part.
    ends: Vec<usize>,
    shuffled: bool,
    longest_source: Option<usize>,
}

impl ParallelCorpus {
    pub(crate) fn new(parts: Vec<Part>, shuffled: bool) -> Result<Self> {
        let mut ends = Vec::new();
        let mut count = 0usize;
        for part in &parts {
            count = count.saturating_add(part.count());
            if count > u32::MAX as usize {
                return Err(InputError::new(
                    format!(
                        "with {}, the split has more than {} pairs, which is the limit",
                        part.source.path().display(),
                        u32::MAX
                    ),
                    "train on a part of it, or upsample less",
                ));
            }
            ends.push(count);
        }
        Ok(Self { parts, ends, shuffled, longest_source: None })
    }

    /// The corpora of several `directions`, end to end. Unless it is `shuffled`, pairs of equal length
    /// are batched in their order.
    #[doc(hidden)]
    pub fn join(directions: Vec<Self>, shuffled: bool) -> Result<Self> {
        let of_direction = |(direction, corpus): (usize, Self)| {
            corpus.parts.into_iter().map(move |part| Part { direction, ..part })
        };
        Self::new(directions.into_iter().enumerate().flat_map(of_direction).collect(), shuffled)
    }

    /// The same with its first part so many `times`, if it has further parts.
    #[doc(hidden)]
    pub fn upsample_primary(mut self, times: usize) -> Result<Self> {
        if let [primary, _, ..] = &mut self.parts[..] {
            primary.repeats = times;
        }
        Self::new(self.parts, self.shuffled)
    }

    /// Whether it has parts such as `train1`.
    #[doc(hidden)]
    pub fn has_further_parts(&self) -> bool {
        self.parts.len() > 1
    }

    /// Adds these `tags` to every pair from now on.
    #[doc(hidden)]
    pub fn set_tags(&mut self, tags: &Tags) {
        self.parts.iter_mut().for_each(|part| part.tags = tags.clone());
    }

    /// The index of a pair's direction among those that were joined.
    #[doc(hidden)]
    pub fn direction(&self, pair: u32) -> usize {
        self.locate(pair).0.direction
    }

    /// Cuts longer source sentences down to `length` ids, `</s>` included.
    pub fn truncate_sources(&mut self, length: usize) {
        self.longest_source = Some(length);
    }

    /// The number of pairs.
    #[doc(hidden)]
    pub fn count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The number of pairs and a checksum of a sample of them, to tell one corpus from another.
    pub fn fingerprint(&self) -> String {
        const SAMPLES: usize = 10_000;
        const LONGEST: usize = 1024;
        let pairs = (0..self.count() as u32).step_by(self.count().div_ceil(SAMPLES).max(1));
        let short =
            pairs.filter(|&pair| self.lengths(pair).iter().all(|&length| length <= LONGEST));
        let ids = short.flat_map(|pair| {
            self.source(pair).into_iter().chain(self.target(pair).into_iter().flatten())
        });
        format!("{} pairs, checksum {:08x}", self.count(), crate::checksum(ids))
    }

    /// Fails unless every source sentence has a target.
    pub fn require_targets(&self) -> Result<()> {
        let Some(part) = self.parts.iter().find(|part| part.target.is_none()) else {
            return Ok(());
        };
        Err(InputError::new(
            format!("{} has no target side beside it", part.source.path().display()),
            "run `preprocess` on both languages, without --only-source",
        )
        .with_kind(ErrorKind::NotFound))
    }

    fn locate(&self, pair: u32) -> (&Part, usize) {
        let pair = pair as usize;
        let number = self.ends.partition_point(|&end| end <= pair);
        let part = &self.parts[number];
        let index = pair + part.count() - self.ends[number];
        (part, if part.repeats == 1 { index } else { index % part.source.count() })
    }

    /// The lengths of a pair's source and target; 0 for a missing target.
    pub fn lengths(&self, pair: u32) -> [usize; 2] {
        let (part, index) = self.locate(pair);
        let source = part.source.length(index) + part.tags.source_length();
        let target =
            |target: &Dataset| target.length(index) + usize::from(part.tags.target.is_some());
        [
            source.min(self.longest_source.unwrap_or(usize::MAX)),
            part.target.as_ref().map_or(0, target),
        ]
    }

    /// The source ids of a pair.
    pub fn source(&self, pair: u32) -> Vec<u32> {
        let (part, index) = self.locate(pair);
        let mut ids = part.source.get(index);
        let longest =
            self.longest_source.unwrap_or(usize::MAX).saturating_sub(part.tags.source_length());
        if ids.len() > longest {
            ids.truncate(longest.saturating_sub(1));
            ids.push(EOS);
        }
        part.tags.tag_source(without_padding(ids))
    }

    /// The target ids of a pair, if the split has targets.
    pub fn target(&self, pair: u32) -> Option<Vec<u32>> {
        let (part, index) = self.locate(pair);
        part.target.as_ref().map(|target| part.tags.tag_target(without_padding(target.get(index))))
    }

    /// fairseq's batches for `seed`. The ids of every pair in them are checked against the
    /// source and target `dictionaries`.
    pub fn batches(
        &self,
        dictionaries: &[Dictionary; 2],
        lengths: LengthLimits,
        limits: BatchLimits,
        seed: u32,
    ) -> Result<Batches> {
        self.check(dictionaries, lengths)?;
        let all = (0..self.count() as u32).collect();
        Ok(self.batches_by(all, limits, seed, |pair| self.fitting_lengths(pair, lengths)))
    }

    /// A pair's lengths, unless it is too long.
    #[doc(hidden)]
    pub fn fitting_lengths(&self, pair: u32, limits: LengthLimits) -> Option<[usize; 2]> {
        let [source, target] = self.lengths(pair);
        (source <= limits.source && target <= limits.target).then_some([source, target])
    }

    /// Reports the pairs that are too long, and checks the ids of the others.
    #[doc(hidden)]
    pub fn check(&self, dictionaries: &[Dictionary; 2], lengths: LengthLimits) -> Result<()> {
        let fits = |pair: u32| self.fitting_lengths(pair, lengths).is_some();
        self.report_overlong(lengths, fits)?;
        let [source_dictionary, target_dictionary] = dictionaries;
        let mut first = 0;
        for part in &self.parts {
            let is_used = |index| fits((first + index) as u32);
            part.source.check_ids(source_dictionary, is_used)?;
            if let Some(target) = &part.target {
                target.check_ids(target_dictionary, is_used)?;
            }
            first += part.count();
        }
        Ok(())
    }

    /// fairseq's batches of those of the `pairs` to which `lengths` gives any.
    #[doc(hidden)]
    pub fn batches_by(
        &self,
        mut pairs: Vec<u32>,
        limits: BatchLimits,
        seed: u32,
        lengths: impl Fn(u32) -> Option<[usize; 2]> + Sync,
    ) -> Batches {
        if self.shuffled {
            shuffle(&mut pairs, seed);
        }

        const LEFT_OUT: usize = u32::MAX as usize;
        let sized = |pair| {
            let [source, target] = lengths(pair).unwrap_or([LEFT_OUT; 2]);
            SizedPair { pair, source: source as u32, target: target as u32 }
        };
        // Filtering afterwards lets the threads write straight into one vector.
        let mut sorted: Vec<SizedPair> = pairs.into_par_iter().map(sized).collect();
        sorted.retain(|sized| sized.source as usize != LEFT_OUT);
        sorted.par_sort_by_key(|sized| (sized.source, sized.target));
        let pairs = sorted.iter().map(|sized| sized.pair).collect();
        let cost = |position: usize| sorted[position].source.max(sorted[position].target) as usize;
        Batches::new(pairs, cost, limits)
    }

    fn report_overlong(&self, limits: LengthLimits, fits: impl Fn(u32) -> bool) -> Result<()> {
        let mut overlong = (0..self.count() as u32).filter(|&pair| !fits(pair));
        let Some(first) = overlong.next() else { return Ok(()) };
        let count = 1 + overlong.count();
        let (part, index) = self.locate(first);
        let [source, target] = self.lengths(first);
        let fault = format!(
            "{}, sentence {}: the pair has {source} source and {target} target tokens, and the \
             limits are {} and {}",
            part.source.path().display(),
            index + 1,
            limits.source,
            limits.target
        );
        if limits.overlong == Overlong::Refuse {
            return Err(InputError::new(
                format!("{fault} ({count} of {} pairs are too long)", self.count()),
                "leave such pairs out with --skip-invalid-size-inputs-valid-test",
            ));
        }
        if count == self.count() {
            return Err(InputError::settings(
                format!("{fault}; all {count} pairs are too long"),
                "raise --max-tokens, --max-source-positions or --max-target-positions",
            ));
        }
        log::warn!("skipping {count} of {} pairs as too long; the first is {fault}", self.count());
        Ok(())
    }
}

/// A `<pad>` in the text takes no position and is never attended to, so it may as well be absent.
/// A sentence is never left empty.
pub fn without_padding(mut ids: Vec<u32>) -> Vec<u32> {
    ids.retain(|&id| id != PAD);
    if ids.is_empty() {
        ids.push(EOS);
    }
    ids
}
