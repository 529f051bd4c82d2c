//! BLEU as fairseq computes it: over white-space tokens, without smoothing.

use super::ngrams::{closest_length, matches};
use crate::words;

const MAX_ORDER: usize = 4;

/// The counts behind a BLEU score.
#[derive(Debug, Clone, Default)]
pub struct Bleu {
    matches: [u64; MAX_ORDER],
    totals: [u64; MAX_ORDER],
    hypothesis_length: u64,
    reference_length: u64,
}

fn share(part: u64, whole: u64) -> f64 {
    if whole > 0 { part as f64 / whole as f64 } else { 0.0 }
}

impl Bleu {
    /// Counts for a single sentence, in which every order above the first starts from one match.
    pub fn smoothed() -> Self {
        Self { matches: [0, 1, 1, 1], totals: [0, 1, 1, 1], ..Self::default() }
    }

    /// Adds a sentence. `<unk>` in the reference matches nothing.
    pub fn add(&mut self, reference: &str, hypothesis: &str) {
        self.add_with_references(&[reference], hypothesis);
    }

    /// The same for a sentence that has several references.
    pub fn add_with_references(&mut self, references: &[&str], hypothesis: &str) {
        let references: Vec<_> = references.iter().map(|reference| tokens(reference)).collect();
        let hypothesis = tokens(hypothesis);
        self.reference_length += closest_length(&references, hypothesis.len()) as u64;
        self.hypothesis_length += hypothesis.len() as u64;
        for order in 1..=MAX_ORDER {
            let known = references.iter().map(|reference| {
                reference.windows(order).filter(|ngram| !ngram.contains(&"<unk>"))
            });
            self.totals[order - 1] += hypothesis.windows(order).len() as u64;
            self.matches[order - 1] += matches(known, hypothesis.windows(order));
        }
    }

    fn precisions(&self, order: usize) -> Vec<f64> {
        (0..order.clamp(1, MAX_ORDER)).map(|n| share(self.matches[n], self.totals[n])).collect()
    }

    fn brevity(&self) -> f64 {
        (1.0 - share(self.reference_length, self.hypothesis_length)).exp().min(1.0)
    }

    /// The score, from 0 to 100, for n-grams up to `order`, which is brought within 1 to 4.
    #[doc(hidden)]
    pub fn score(&self, order: usize) -> f64 {
        let precisions = self.precisions(order);
        let logarithms = precisions.iter().map(|precision| precision.ln());
        self.brevity() * (logarithms.sum::<f64>() / precisions.len() as f64).exp() * 100.0
    }

    /// fairseq's line for n-grams up to `order`, which is brought within 1 to 4.
    pub fn report(&self, order: usize) -> String {
        let precisions = self.precisions(order);
        let order = precisions.len();
        let brevity = self.brevity();
        let percents: Vec<_> = precisions.iter().map(|p| format!("{:.1}", p * 100.0)).collect();
        format!(
            "BLEU{order} = {:.2}, {} (BP={brevity:.3}, ratio={:.3}, syslen={}, reflen={})",
            self.score(order),
            percents.join("/"),
            share(self.hypothesis_length, self.reference_length),
            self.hypothesis_length,
            self.reference_length
        )
    }
}

/// An empty line counts as one token, its `</s>`.
fn tokens(line: &str) -> Vec<&str> {
    let tokens: Vec<_> = words(line).collect();
    if tokens.is_empty() { vec!["</s>"] } else { tokens }
}

#[test]
fn repeats_are_clipped_and_unknowns_never_match() {
    let mut bleu = Bleu::default();
    bleu.add("a b <unk> c d", "a a b <unk>");
    assert_eq!(
        bleu.report(2),
        "BLEU2 = 31.79, 50.0/33.3 (BP=0.779, ratio=0.800, syslen=4, reflen=5)"
    );
}
