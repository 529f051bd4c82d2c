//! Counting the n-grams that a hypothesis shares with its reference.

use std::hash::Hash;

use foldhash::HashMap;

/// How many n-grams of `hypothesis` are in the `references`, each no more often than in any one.
pub(super) fn matches<'a, T: Hash + Eq + 'a>(
    references: impl IntoIterator<Item = impl Iterator<Item = &'a [T]>>,
    hypothesis: impl Iterator<Item = &'a [T]>,
) -> u64 {
    let mut counted = references.into_iter().map(|reference| {
        let mut counts: HashMap<&[T], u32> = HashMap::default();
        for ngram in reference {
            *counts.entry(ngram).or_default() += 1;
        }
        counts
    });
    let mut unmatched = counted.next().unwrap_or_default();
    for (ngram, count) in counted.flatten() {
        let most = unmatched.entry(ngram).or_default();
        *most = count.max(*most);
    }
    let mut matches = 0;
    for ngram in hypothesis {
        if let Some(left) = unmatched.get_mut(ngram)
            && *left > 0
        {
            *left -= 1;
            matches += 1;
        }
    }
    matches
}

/// The n-grams of a hypothesis, of its reference, and of both. It is an array because
/// `SacreBleu::counts` lends these numbers as one slice.
pub(super) type Overlap = [u64; 3];

pub(super) fn overlap<T: Hash + Eq>(reference: &[T], hypothesis: &[T], order: usize) -> Overlap {
    let reference = reference.windows(order);
    let hypothesis = hypothesis.windows(order);
    [hypothesis.len() as u64, reference.len() as u64, matches([reference], hypothesis)]
}

/// The length of the reference that is nearest to a hypothesis's `length`; of two, the shorter.
pub(super) fn closest_length<T>(references: &[Vec<T>], length: usize) -> usize {
    let lengths = references.iter().map(Vec::len);
    lengths.min_by_key(|&own| (own.abs_diff(length), own)).unwrap_or(0)
}

pub(super) fn add_to(totals: &mut [u64], counts: impl IntoIterator<Item = u64>) {
    for (total, count) in totals.iter_mut().zip(counts) {
        *total += count;
    }
}
