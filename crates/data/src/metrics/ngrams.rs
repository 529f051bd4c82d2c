//! Counting the n-grams that a hypothesis shares with its reference.

use std::hash::Hash;

use foldhash::HashMap;

/// How many n-grams of `hypothesis` are in `reference`, each no more often than there.
pub(super) fn matches<'a, T: Hash + Eq + 'a>(
    reference: impl Iterator<Item = &'a [T]>,
    hypothesis: impl Iterator<Item = &'a [T]>,
) -> u64 {
    let mut unmatched: HashMap<&[T], u32> = HashMap::default();
    reference.for_each(|ngram| *unmatched.entry(ngram).or_default() += 1);
    hypothesis
        .filter_map(|ngram| {
            unmatched.get_mut(ngram).filter(|left| **left > 0).map(|left| *left -= 1)
        })
        .count() as u64
}

/// The n-grams of a hypothesis, of its reference, and of both.
pub(super) fn overlap<T: Hash + Eq>(reference: &[T], hypothesis: &[T], order: usize) -> [u64; 3] {
    let (reference, hypothesis) = (reference.windows(order), hypothesis.windows(order));
    [hypothesis.len() as u64, reference.len() as u64, matches(reference, hypothesis)]
}

pub(super) fn add_to<const N: usize>(totals: &mut [u64; N], counts: [u64; N]) {
    totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
}
