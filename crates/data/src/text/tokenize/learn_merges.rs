//! Learning subword-nmt's codes: again and again, merge the commonest pair of adjacent symbols.

use std::collections::BinaryHeap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::merges::WORD_END;

/// A pair that is seen only once is not worth a merge.
const LEAST_COUNT: i64 = 2;

/// Two indices into [`Text::symbols`].
type Pair = [usize; 2];

/// One symbol of one word. A merge keeps the first of its two, and unlinks the second.
#[derive(Clone, Copy)]
struct Node {
    symbol: usize,
    /// The count of its word.
    count: i64,
    previous: Option<usize>,
    next: Option<usize>,
}

/// The distinct words, as the merges so far have spelt them.
#[derive(Default)]
struct Text {
    symbols: Vec<Rc<str>>,
    ids: HashMap<Rc<str>, usize>,
    nodes: Vec<Node>,
    counts: HashMap<Pair, i64>,
    /// The nodes at which each pair has started at some time.
    occurrences: HashMap<Pair, Vec<usize>>,
    /// The pairs whose count in the queue is out of date.
    changed: HashSet<Pair>,
}

impl Text {
    fn id(&mut self, symbol: &str) -> usize {
        if let Some(&id) = self.ids.get(symbol) {
            return id;
        }
        let symbol: Rc<str> = symbol.into();
        self.ids.insert(symbol.clone(), self.symbols.len());
        self.symbols.push(symbol);
        self.symbols.len() - 1
    }

    fn add_word(&mut self, symbols: impl IntoIterator<Item = impl AsRef<str>>, count: i64) {
        let mut previous = None;
        for symbol in symbols {
            let symbol = self.id(symbol.as_ref());
            let node = self.nodes.len();
            self.nodes.push(Node { symbol, count, previous, next: None });
            if let Some(previous) = previous {
                self.nodes[previous].next = Some(node);
                self.count_pair(previous, 1);
            }
            previous = Some(node);
        }
    }

    fn pair_at(&self, node: usize) -> Option<Pair> {
        let Node { symbol, next, .. } = self.nodes[node];
        Some([symbol, self.nodes[next?].symbol])
    }

    /// Counts the pair that starts at `node` in or, with a `sign` of -1, out.
    fn count_pair(&mut self, node: usize, sign: i64) {
        let Some(pair) = self.pair_at(node) else { return };
        *self.counts.entry(pair).or_default() += sign * self.nodes[node].count;
        if sign > 0 {
            self.occurrences.entry(pair).or_default().push(node);
        }
        self.changed.insert(pair);
    }

    fn merge(&mut self, pair: Pair) {
        let merged = self.id(&pair.map(|id| &*self.symbols[id]).concat());
        let mut nodes = self.occurrences.remove(&pair).unwrap_or_default();
        // Of two that overlap, the first is merged.
        nodes.sort_unstable();
        for node in nodes {
            let Node { previous, next: Some(second), .. } = self.nodes[node] else { continue };
            if self.pair_at(node) != Some(pair) {
                continue;
            }
            for start in previous.into_iter().chain([node, second]) {
                self.count_pair(start, -1);
            }
            let next = self.nodes[second].next.take();
            self.nodes[node].symbol = merged;
            self.nodes[node].next = next;
            if let Some(next) = next {
                self.nodes[next].previous = Some(node);
            }
            for start in previous.into_iter().chain([node]) {
                self.count_pair(start, 1);
            }
        }
    }
}

/// At most `merges` pairs, each with a space in it, and their counts. Of equally common pairs the
/// greatest goes first.
pub(super) fn learn(words: &[(String, u64)], merges: usize) -> Vec<(String, i64)> {
    let mut text = Text::default();
    for (word, count) in words {
        let mut letters: Vec<String> = word.chars().map(String::from).collect();
        if let Some(last) = letters.last_mut() {
            *last += WORD_END;
        }
        text.add_word(letters, *count as i64);
    }
    merge_commonest(text, merges).into_iter().map(|(pair, count)| (pair.join(" "), count)).collect()
}

/// The same for `words` that are already split into symbols.
pub(super) fn learn_from_symbols<'a>(
    words: impl Iterator<Item = (&'a [String], u64)>,
    merges: usize,
) -> Vec<([String; 2], i64)> {
    let mut text = Text::default();
    for (symbols, count) in words {
        text.add_word(symbols, count as i64);
    }
    merge_commonest(text, merges)
}

fn merge_commonest(mut text: Text, merges: usize) -> Vec<([String; 2], i64)> {
    let mut codes = Vec::new();
    let mut queue = BinaryHeap::new();
    // Work that has been cancelled cannot be saved, so too few merges do no harm.
    while codes.len() < merges && crate::check_cancelled().is_ok() {
        for pair in text.changed.drain() {
            let count = text.counts[&pair];
            if count >= LEAST_COUNT {
                queue.push((count, pair.map(|id| text.symbols[id].clone()), pair));
            }
        }
        let is_current = |(count, _, pair): &(i64, _, Pair)| text.counts[pair] == *count;
        let Some((count, [first, second], best)) =
            std::iter::from_fn(|| queue.pop()).find(is_current)
        else {
            break;
        };
        codes.push(([first.to_string(), second.to_string()], count));
        text.merge(best);
    }
    codes
}
