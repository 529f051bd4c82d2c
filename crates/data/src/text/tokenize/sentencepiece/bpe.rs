//! SentencePiece's BPE: again and again, merge the two neighbours that make the best piece.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use foldhash::HashMap;

use super::trie::Trie;

/// The symbols at `left..right` and `right..end`. The greatest is merged first: the one with the
/// highest score, and of those the leftmost.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    score: i32,
    left: Reverse<usize>,
    right: usize,
    end: usize,
}

/// An integer that sorts as `score` does.
pub(super) fn sort_key(score: f32) -> i32 {
    // Adding zero turns -0 into 0.
    let bits = (score + 0.0).to_bits().cast_signed();
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

/// The bytes of each symbol that is left when no more can be merged.
pub(super) fn split(
    text: &str,
    scores: &HashMap<String, f32>,
    user_symbols: &Trie,
) -> Vec<Range<usize>> {
    // These are indexed by the byte at which a symbol starts. An end of 0 means that none does.
    let mut ends = vec![0; text.len()];
    let mut previous = vec![None; text.len() + 1];
    let mut is_user_symbol = vec![false; text.len()];
    let mut start = 0;
    while let Some(character) = text[start..].chars().next() {
        let user_symbol = user_symbols.prefixes(&text[start..]).last();
        let end = start + user_symbol.map_or(character.len_utf8(), |(length, _)| length);
        ends[start] = end;
        previous[end] = Some(start);
        is_user_symbol[start] = user_symbol.is_some();
        start = end;
    }

    let candidate = |ends: &[usize], left: usize| {
        let right = ends[left];
        if right == 0 || right == text.len() || is_user_symbol[left] || is_user_symbol[right] {
            return None;
        }
        let end = ends[right];
        let score = sort_key(*scores.get(&text[left..end])?);
        Some(Candidate { score, left: Reverse(left), right, end })
    };
    let mut queue: BinaryHeap<_> =
        (0..text.len()).filter_map(|left| candidate(&ends, left)).collect();
    while let Some(Candidate { left: Reverse(left), right, end, .. }) = queue.pop() {
        let is_stale = ends[left] != right || ends[right] != end;
        if is_stale {
            continue;
        }
        ends[left] = end;
        ends[right] = 0;
        previous[end] = Some(left);
        if let Some(before) = previous[left] {
            queue.extend(candidate(&ends, before));
        }
        queue.extend(candidate(&ends, left));
    }
    (0..text.len()).filter(|&start| ends[start] > 0).map(|start| start..ends[start]).collect()
}
