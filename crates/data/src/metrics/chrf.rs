//! chrF as sacreBLEU computes it, on plain text.

use super::ngrams::{Overlap, add_to, overlap};
use super::sacrebleu::{VERSION, case};
use crate::words;

const CHARACTER_ORDER: usize = 6;

/// The counts behind chrF, or with word n-grams chrF++.
#[derive(Debug, Clone)]
pub struct Chrf {
    /// For each order of characters, then each order of words.
    counts: Vec<Overlap>,
    /// The most references that a sentence has had.
    references: usize,
}

/// Words, with one mark of punctuation taken off the end or else the start.
fn chrf_words(line: &str) -> Vec<&str> {
    let is_mark = |character: char| character.is_ascii_punctuation();
    let split = |word: &str| match word.len() {
        1 => 0,
        length if word.ends_with(is_mark) => length - 1,
        _ => usize::from(word.starts_with(is_mark)),
    };
    words(line)
        .flat_map(|word| <[&str; 2]>::from(word.split_at(split(word))))
        .filter(|part| !part.is_empty())
        .collect()
}

impl Chrf {
    /// A `word_order` of 2 makes it chrF++.
    pub fn new(word_order: usize) -> Self {
        Self { counts: vec![[0; 3]; CHARACTER_ORDER + word_order], references: 1 }
    }

    /// Adds a sentence.
    pub fn add(&mut self, reference: &str, hypothesis: &str) {
        self.add_with_references(&[reference], hypothesis);
    }

    /// Adds a sentence by the reference that suits it best.
    pub fn add_with_references(&mut self, references: &[&str], hypothesis: &str) {
        self.references = self.references.max(references.len());
        let best = references
            .iter()
            .map(|reference| self.overlaps(reference, hypothesis))
            .reduce(|best, next| if score(&next) > score(&best) { next } else { best });
        for (totals, counts) in self.counts.iter_mut().zip(best.unwrap_or_default()) {
            add_to(totals, counts);
        }
    }

    fn overlaps(&self, reference: &str, hypothesis: &str) -> Vec<Overlap> {
        let characters = |line| words(line).flat_map(str::chars).collect::<Vec<_>>();
        let reference_characters = characters(reference);
        let hypothesis_characters = characters(hypothesis);
        let reference_words = chrf_words(reference);
        let hypothesis_words = chrf_words(hypothesis);
        let of_order = |order| {
            let counts = if order <= CHARACTER_ORDER {
                overlap(&reference_characters, &hypothesis_characters, order)
            } else {
                overlap(&reference_words, &hypothesis_words, order - CHARACTER_ORDER)
            };
            let [_, in_reference, _] = counts;
            // An order that the reference is too short for does not count against the hypothesis.
            if in_reference > 0 { counts } else { [0; 3] }
        };
        (1..=self.counts.len()).map(of_order).collect()
    }

    /// The n-gram counts, which ranks add up.
    #[doc(hidden)]
    pub fn counts(&self) -> &[u64] {
        self.counts.as_flattened()
    }

    /// Adds another's [`counts`](Self::counts).
    #[doc(hidden)]
    pub fn add_counts(&mut self, counts: impl IntoIterator<Item = u64>) {
        add_to(self.counts.as_flattened_mut(), counts);
    }

    /// From 0 to 100.
    pub fn score(&self) -> f64 {
        score(&self.counts)
    }

    /// sacreBLEU's line, with its signature.
    pub fn report(&self, is_lowercased: bool) -> String {
        let score = self.score();
        let word_order = self.counts.len() - CHARACTER_ORDER;
        format!(
            "chrF2{}|nrefs:{}|case:{}|eff:yes|nc:{CHARACTER_ORDER}|nw:{word_order}|space:no|version:{VERSION} = {score:.2}",
            "+".repeat(word_order),
            self.references,
            case(is_lowercased)
        )
    }
}

fn score(counts: &[Overlap]) -> f64 {
    let mut precision = 0.0;
    let mut recall = 0.0;
    let mut orders = 0;
    for &[in_hypothesis, in_reference, matched] in counts {
        if in_hypothesis > 0 {
            precision += matched as f64 / in_hypothesis as f64;
            recall += matched as f64 / in_reference as f64;
            orders += 1;
        }
    }
    precision /= f64::from(orders.max(1));
    recall /= f64::from(orders.max(1));
    if recall > 0.0 { 100.0 * (5.0 * precision * recall / (4.0 * precision + recall)) } else { 0.0 }
}
