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
        Self { counts: vec![[0; 3]; CHARACTER_ORDER + word_order] }
    }

    /// Adds a sentence.
    pub fn add(&mut self, reference: &str, hypothesis: &str) {
        let characters = |line| words(line).flat_map(str::chars).collect::<Vec<_>>();
        let reference_characters = characters(reference);
        let hypothesis_characters = characters(hypothesis);
        let reference_words = chrf_words(reference);
        let hypothesis_words = chrf_words(hypothesis);
        for (order, totals) in (1..).zip(&mut self.counts) {
            let counts = if order <= CHARACTER_ORDER {
                overlap(&reference_characters, &hypothesis_characters, order)
            } else {
                overlap(&reference_words, &hypothesis_words, order - CHARACTER_ORDER)
            };
            let [_, in_reference, _] = counts;
            // An order that the reference is too short for does not count against the hypothesis.
            if in_reference > 0 {
                add_to(totals, counts);
            }
        }
    }

    /// sacreBLEU's line, with its signature.
    pub fn report(&self, is_lowercased: bool) -> String {
        let mut precision = 0.0;
        let mut recall = 0.0;
        let mut orders = 0;
        for &[in_hypothesis, in_reference, matched] in &self.counts {
            if in_hypothesis > 0 {
                precision += matched as f64 / in_hypothesis as f64;
                recall += matched as f64 / in_reference as f64;
                orders += 1;
            }
        }
        precision /= f64::from(orders.max(1));
        recall /= f64::from(orders.max(1));
        let score = if recall > 0.0 {
            500.0 * precision * recall / (4.0 * precision + recall)
        } else {
            0.0
        };
        let word_order = self.counts.len() - CHARACTER_ORDER;
        format!(
            "chrF2{}|nrefs:1|case:{}|eff:yes|nc:{CHARACTER_ORDER}|nw:{word_order}|space:no|version:{VERSION} = {score:.2}",
            "+".repeat(word_order),
            case(is_lowercased)
        )
    }
}
