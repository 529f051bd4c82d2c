//! What a pre-trained tokenizer makes of the user's text, and the pieces that would serve it better.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::HashMap;

use super::{PretrainedTokenizer, TokenizerClass};
use crate::text::tokenize::learn_merges;
use crate::text::tokenize::sentencepiece::SPACE;
use crate::text::without_line_ends;
use crate::{Lines, Result};

/// What stands for a space in BART's bytes.
const BYTE_SPACE: char = 'Ġ';

/// A piece that two others make, and its share of the text's tokens.
pub(super) struct Merge {
    pub(super) parts: [String; 2],
    pub(super) share: f64,
}

/// How often each word, as a list of tokens, occurs in some text.
#[derive(Default)]
pub(crate) struct TokenCounts {
    words: BTreeMap<Vec<String>, u64>,
    /// Those of the normalised text, whether or not they have a token.
    pub(super) characters: BTreeSet<char>,
}

impl TokenCounts {
    pub(crate) fn of(tokenizer: &PretrainedTokenizer, texts: &[&Path]) -> Result<Self> {
        let class = tokenizer.class();
        let space = if class == TokenizerClass::Bart { BYTE_SPACE } else { SPACE };
        let count_block = |block: &str, _| {
            let mut words: HashMap<Vec<String>, u64> = HashMap::default();
            let mut characters = BTreeSet::new();
            for line in block.lines().map(without_line_ends) {
                for word in tokenizer.tokens_of(&line).chunk_by(|_, next| !next.starts_with(space))
                {
                    *words.entry(word.to_vec()).or_default() += 1;
                }
                // Bytes spell every character.
                if class != TokenizerClass::Bart {
                    characters.extend(tokenizer.normalized(&line).chars());
                }
            }
            (words, characters)
        };
        let mut counts = Self::default();
        for text in texts {
            Lines::open(text)?.for_each_block(count_block, |(words, characters)| {
                for (word, count) in words {
                    *counts.words.entry(word).or_default() += count;
                }
                counts.characters.extend(characters);
                Ok(())
            })?;
        }
        counts.characters.retain(|character| !character.is_whitespace() && !character.is_control());
        Ok(counts)
    }

    pub(super) fn tokens(&self) -> impl Iterator<Item = &String> {
        self.words.keys().flatten()
    }

    /// Goes on with BPE from these tokens, for at most `count` merges of those that are `mergeable`.
    pub(super) fn merges(&self, count: usize, mergeable: impl Fn(&str) -> bool) -> Vec<Merge> {
        let total: u64 = self.words.iter().map(|(word, count)| word.len() as u64 * count).sum();
        let runs = self.words.iter().flat_map(|(word, &count)| {
            word.split(|token| !mergeable(token)).map(move |run| (run, count))
        });
        let merge = |(parts, count): ([String; 2], i64)| Merge {
            parts,
            share: count as f64 / total as f64,
        };
        learn_merges::learn_from_symbols(runs, count).into_iter().map(merge).collect()
    }
}
