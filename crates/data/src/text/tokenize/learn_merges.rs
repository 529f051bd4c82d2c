//! Learning subword-nmt's codes: again and again, merge the commonest pair of adjacent symbols.

use std::collections::BinaryHeap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::merges::{HEADER, WORD_END};

/// A pair that is seen only once is not worth a merge.
const LEAST_COUNT: i64 = 2;

type Pair = [Rc<str>; 2];

#[derive(Default)]
struct Pairs {
    counts: HashMap<Pair, i64>,
    /// The words in which each has been seen.
    occurrences: HashMap<Pair, Vec<usize>>,
    /// The pairs whose count in the queue is out of date.
    changed: HashSet<Pair>,
}

impl Pairs {
    fn add(&mut self, word: usize, symbols: &[Rc<str>], count: i64) {
        for pair in symbols.windows(2).map(|pair| [pair[0].clone(), pair[1].clone()]) {
            *self.counts.entry(pair.clone()).or_default() += count;
            let words = self.occurrences.entry(pair.clone()).or_default();
            if count > 0 && words.last() != Some(&word) {
                words.push(word);
            }
            self.changed.insert(pair);
        }
    }
}

/// The text of a file of at most `merges` codes. Of equally common pairs the greatest goes first.
pub(super) fn learn(words: &[(String, u64)], merges: usize) -> String {
    let spell = |word: &str| {
        let last = word.char_indices().next_back().map_or(0, |(at, _)| at);
        word[..last]
            .chars()
            .map(String::from)
            .chain([format!("{}{WORD_END}", &word[last..])])
            .map(Rc::from)
            .collect()
    };
    let mut spellings: Vec<Vec<Rc<str>>> = words.iter().map(|(word, _)| spell(word)).collect();
    let mut pairs = Pairs::default();
    for (word, symbols) in spellings.iter().enumerate() {
        pairs.add(word, symbols, words[word].1 as i64);
    }

    let mut codes = format!("{HEADER}\n");
    let mut queue = BinaryHeap::new();
    for _ in 0..merges {
        queue.extend(
            pairs
                .changed
                .drain()
                .map(|pair| (pairs.counts[&pair], pair))
                .filter(|&(count, _)| count >= LEAST_COUNT),
        );
        let Some((_, best)) =
            std::iter::from_fn(|| queue.pop()).find(|(count, pair)| pairs.counts[pair] == *count)
        else {
            break;
        };
        codes += &format!("{} {}\n", best[0], best[1]);
        let merged: Rc<str> = best.concat().into();
        for word in pairs.occurrences.remove(&best).unwrap_or_default() {
            let symbols = &mut spellings[word];
            let count = words[word].1 as i64;
            if !symbols.windows(2).any(|pair| *pair == best) {
                continue;
            }
            pairs.add(word, symbols, -count);
            let mut index = 0;
            while index + 1 < symbols.len() {
                if symbols[index..index + 2] == best {
                    symbols.splice(index..index + 2, [merged.clone()]);
                }
                index += 1;
            }
            pairs.add(word, symbols, count);
        }
    }
    codes
}
