//! The ways of spelling a text with pieces that each have a log-probability.

use std::ops::Range;

use super::piece_trie::PieceTrie;
use crate::random::Draws;

/// How much less likely an unknown character is than the rarest piece.
const UNKNOWN_PENALTY: f32 = 10.0;

/// The last piece of the likeliest spelling up to some byte.
#[derive(Clone, Copy)]
struct Step {
    /// Of the whole spelling.
    score: f32,
    start: usize,
    piece: Option<u32>,
}

pub(in crate::text::tokenize) struct Unigrams {
    trie: PieceTrie,
    scores: Vec<f32>,
    unknown_score: f32,
}

/// A piece at some place in a text.
#[derive(Clone, Copy)]
struct Edge {
    start: usize,
    end: usize,
    piece: usize,
}

fn log_add(a: f64, b: f64) -> f64 {
    if a == f64::NEG_INFINITY { b } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

impl Unigrams {
    pub(in crate::text::tokenize) fn new(pieces: &[(impl AsRef<str>, f32)]) -> Self {
        let scores: Vec<_> = pieces.iter().map(|piece| piece.1).collect();
        let unknown_score = scores.iter().copied().fold(0.0, f32::min) - UNKNOWN_PENALTY;
        Self {
            trie: PieceTrie::new(pieces.iter().map(|piece| piece.0.as_ref())),
            scores,
            unknown_score,
        }
    }

    /// Viterbi: the likeliest spelling that does not use the piece `without`.
    /// `None` is an unknown character.
    pub(in crate::text::tokenize) fn best(
        &self,
        text: &str,
        without: Option<u32>,
    ) -> Vec<(Range<usize>, Option<u32>)> {
        let mut best: Vec<Option<Step>> = vec![None; text.len() + 1];
        for (start, character) in text.char_indices() {
            let so_far = best[start].map_or(0.0, |step| step.score);
            let mut offer = |length: usize, score: f64, piece| {
                if best[start + length].is_none_or(|step| score > f64::from(step.score)) {
                    best[start + length] = Some(Step { score: score as f32, start, piece });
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
        let mut spelling = Vec::new();
        let mut end = text.len();
        while let Some(Step { start, piece, .. }) = best[end] {
            spelling.push((start..end, piece));
            end = start;
        }
        spelling.reverse();
        spelling
    }

    /// That of the piece `text`, if it is one.
    pub(super) fn score(&self, text: &str) -> Option<f32> {
        let (_, piece) = self.trie.prefixes(text).find(|&(length, _)| length == text.len())?;
        Some(self.scores[piece as usize])
    }

    /// In the order of their starts.
    fn edges(&self, text: &str) -> Vec<Edge> {
        let edges_from = |(start, _)| {
            let pieces = self.trie.prefixes(&text[start..]);
            pieces.map(move |(length, piece)| Edge {
                start,
                end: start + length,
                piece: piece as usize,
            })
        };
        text.char_indices().flat_map(edges_from).collect()
    }

    /// The bounds of a spelling that is drawn, from all that there are, by its probability to the
    /// power `alpha`: backward filtering, then forward sampling.
    pub(in crate::text::tokenize) fn sample(
        &self,
        text: &str,
        alpha: f64,
        draws: &mut Draws,
    ) -> Option<Vec<usize>> {
        let edges = self.edges(text);
        let mut after = vec![f64::NEG_INFINITY; text.len() + 1];
        after[text.len()] = 0.0;
        let onwards = |after: &[f64], edge: &Edge| {
            alpha * f64::from(self.scores[edge.piece]) + after[edge.end]
        };
        for edge in edges.iter().rev() {
            after[edge.start] = log_add(after[edge.start], onwards(&after, edge));
        }
        let mut bounds = vec![0];
        for choices in edges.chunk_by(|a, b| a.start == b.start) {
            let start = choices[0].start;
            if bounds.last() != Some(&start) {
                continue;
            }
            let mut left = draws.uniform();
            let mut chosen = None;
            for edge in choices.iter().filter(|edge| after[edge.end] > f64::NEG_INFINITY) {
                chosen = Some(edge.end);
                left -= (onwards(&after, edge) - after[start]).exp();
                if left < 0.0 {
                    break;
                }
            }
            bounds.push(chosen?);
        }
        (bounds.last() == Some(&text.len())).then_some(bounds)
    }

    /// Adds `weight` times each piece's expected number of uses in `text` to `counts`. Every
    /// character must be a piece.
    pub(super) fn add_expected(&self, text: &str, weight: f64, counts: &mut [f64]) {
        let edges = self.edges(text);
        // The forward-backward algorithm, in log-probabilities.
        let mut before = vec![f64::NEG_INFINITY; text.len() + 1];
        let mut after = before.clone();
        before[0] = 0.0;
        after[text.len()] = 0.0;
        for &Edge { start, end, piece } in &edges {
            before[end] = log_add(before[end], before[start] + f64::from(self.scores[piece]));
        }
        for &Edge { start, end, piece } in edges.iter().rev() {
            let onwards = f64::from(self.scores[piece]) + after[end];
            after[start] = log_add(after[start], onwards);
            counts[piece] += weight * (before[start] + onwards - before[text.len()]).exp();
        }
    }
}
