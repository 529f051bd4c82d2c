//! SentencePiece's BPE: again and again, merge the two neighbours that make the best piece.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::trie::Trie;
use crate::text::tokenize::bpe_dropout::merge;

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
    let mut bounds = vec![0];
    // By the byte at which a symbol starts.
    let mut is_user_symbol = vec![false; text.len()];
    let mut start = 0;
    while let Some(character) = text[start..].chars().next() {
        let user_symbol = user_symbols.prefixes(&text[start..]).last();
        is_user_symbol[start] = user_symbol.is_some();
        start += user_symbol.map_or(character.len_utf8(), |(length, _)| length);
        bounds.push(start);
    }
    let rank = |[start, middle, end]: [usize; 3]| {
        if is_user_symbol[start] || is_user_symbol[middle] {
            return None;
        }
        Some(Reverse(sort_key(*scores.get(&text[start..end])?)))
    };
    merge(&bounds, rank, || false).windows(2).map(|part| part[0]..part[1]).collect()
}
