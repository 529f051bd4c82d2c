//! The ways of spelling a text with pieces that each have a log-probability.

use std::ops::Range;

use super::trie::Trie;

/// How much less likely an unknown character is than the rarest piece.
const UNKNOWN_PENALTY: f32 = 10.0;

pub(super) struct Unigrams {
    trie: Trie,
    scores: Vec<f32>,
    unknown_score: f32,
}

impl Unigrams {
    pub(super) fn new(pieces: &[(impl AsRef<str>, f32)]) -> Self {
        let scores: Vec<_> = pieces.iter().map(|piece| piece.1).collect();
        let unknown_score = scores.iter().copied().fold(0.0, f32::min) - UNKNOWN_PENALTY;
        Self {
            trie: Trie::new(pieces.iter().map(|piece| piece.0.as_ref()).zip(0..)),
            scores,
            unknown_score,
        }
    }

    /// The likeliest spelling that does not use the piece `without`. `None` is an unknown character.
    pub(super) fn best(
        &self,
        text: &str,
        without: Option<u32>,
    ) -> Vec<(Range<usize>, Option<u32>)> {
        // For each place: the best score up to it, and the start and the piece of the last step.
        let mut best: Vec<Option<(f32, usize, Option<u32>)>> = vec![None; text.len() + 1];
        for (start, character) in text.char_indices() {
            let so_far = best[start].map_or(0.0, |step| step.0);
            let mut offer = |length: usize, score: f64, piece| {
                if best[start + length].is_none_or(|step| score > f64::from(step.0)) {
                    best[start + length] = Some((score as f32, start, piece));
                }
            };
            let mut is_known = false;
            for (length, piece) in
                self.trie.prefixes(&text[start..]).filter(|&(_, piece)| Some(piece) != without)
            {
                // Google's library adds in double and keeps a float, and that decides near ties.
                offer(
                    length,
                    f64::from(self.scores[piece as usize]) + f64::from(so_far),
                    Some(piece),
                );
                is_known |= length == character.len_utf8();
            }
            if !is_known {
                offer(character.len_utf8(), f64::from(self.unknown_score + so_far), None);
            }
        }
        let (mut spelling, mut end) = (Vec::new(), text.len());
        while let Some((_, start, piece)) = best[end] {
            spelling.push((start..end, piece));
            end = start;
        }
        spelling.reverse();
        spelling
    }

    /// Adds `weight` times each piece's expected number of uses in `text` to `counts`. Every
    /// character must be a piece.
    pub(super) fn add_expected(&self, text: &str, weight: f64, counts: &mut [f64]) {
        let add = |a: f64, b: f64| {
            if a == f64::NEG_INFINITY { b } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
        };
        let steps_from = |(start, _)| {
            self.trie
                .prefixes(&text[start..])
                .map(move |(length, piece)| (start, start + length, piece as usize))
        };
        let steps: Vec<_> = text.char_indices().flat_map(steps_from).collect();
        let (mut before, mut after) =
            (vec![f64::NEG_INFINITY; text.len() + 1], vec![f64::NEG_INFINITY; text.len() + 1]);
        (before[0], after[text.len()]) = (0.0, 0.0);
        for &(start, end, piece) in &steps {
            before[end] = add(before[end], before[start] + f64::from(self.scores[piece]));
        }
        for &(start, end, piece) in steps.iter().rev() {
            let onwards = f64::from(self.scores[piece]) + after[end];
            after[start] = add(after[start], onwards);
            counts[piece] += weight * (before[start] + onwards - before[text.len()]).exp();
        }
    }
}
