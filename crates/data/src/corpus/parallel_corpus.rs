//! The sentence pairs of a split, and their batches.

use rayon::prelude::*;

use crate::random::shuffle;
use crate::{BatchLimits, Batches, Dataset, Dictionary, EOS, ErrorKind, InputError, PAD, Result};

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
}

/// The sentence pairs of a split.
pub struct ParallelCorpus {
    pub(crate) parts: Vec<Part>,
    shuffled: bool,
    longest_source: Option<usize>,
}

impl ParallelCorpus {
    pub(crate) fn new(part: Part, shuffled: bool) -> Self {
        Self { parts: vec![part], shuffled, longest_source: None }
    }

    /// Cuts longer source sentences down to `length` ids, `</s>` included.
    pub fn truncate_sources(&mut self, length: usize) {
        self.longest_source = Some(length);
    }

    /// The number of pairs.
    #[doc(hidden)]
    pub fn count(&self) -> usize {
        self.parts.iter().map(|part| part.source.count()).sum()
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
        let mut index = pair as usize;
        for part in &self.parts {
            match index.checked_sub(part.source.count()) {
                Some(rest) => index = rest,
                None => return (part, index),
            }
        }
        panic!("pair {pair} is beyond the corpus")
    }

    /// The lengths of a pair's source and target; 0 for a missing target.
    pub fn lengths(&self, pair: u32) -> [usize; 2] {
        let (part, index) = self.locate(pair);
        let source = part.source.length(index).min(self.longest_source.unwrap_or(usize::MAX));
        [source, part.target.as_ref().map_or(0, |target| target.length(index))]
    }

    /// The source ids of a pair.
    pub fn source(&self, pair: u32) -> Vec<u32> {
        let (part, index) = self.locate(pair);
        let mut ids = part.source.get(index);
        if let Some(longest) = self.longest_source.filter(|&longest| ids.len() > longest) {
            ids.truncate(longest.saturating_sub(1));
            ids.push(EOS);
        }
        without_padding(ids)
    }

    /// The target ids of a pair, if the split has targets.
    pub fn target(&self, pair: u32) -> Option<Vec<u32>> {
        let (part, index) = self.locate(pair);
        part.target.as_ref().map(|target| without_padding(target.get(index)))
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
        let fitting_lengths = |pair: u32| {
            let [source, target] = self.lengths(pair);
            (source <= lengths.source && target <= lengths.target).then_some([source, target])
        };
        let fits = |pair: u32| fitting_lengths(pair).is_some();
        self.report_overlong(lengths, fits)?;
        let [source_dictionary, target_dictionary] = dictionaries;
        let mut first = 0;
        for part in &self.parts {
            let is_used = |index| fits((first + index) as u32);
            part.source.check_ids(source_dictionary, is_used)?;
            if let Some(target) = &part.target {
                target.check_ids(target_dictionary, is_used)?;
            }
            first += part.source.count();
        }

        Ok(self.batches_by(limits, seed, fitting_lengths))
    }

    /// fairseq's batches of the pairs to which `lengths` gives any.
    #[doc(hidden)]
    pub fn batches_by(
        &self,
        limits: BatchLimits,
        seed: u32,
        lengths: impl Fn(u32) -> Option<[usize; 2]> + Sync,
    ) -> Batches {
        let mut pairs: Vec<u32> = (0..self.count() as u32).collect();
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
