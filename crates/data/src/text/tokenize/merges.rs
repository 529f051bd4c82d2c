//! Applying subword-nmt's codes.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{InputError, Result};

pub(super) const WORD_END: &str = "</w>";
pub(super) const HEADER: &str = "#version: 0.2";

struct Merge {
    /// The bytes of its first symbol.
    first_length: usize,
    /// The lowest is applied first.
    rank: usize,
}

pub(super) struct Merges {
    /// The merges that make each symbol.
    by_result: HashMap<String, Vec<Merge>>,
    count: usize,
    /// In version 0.1 the end of a word starts as a symbol of its own.
    has_separate_end: bool,
    separator: String,
}

/// Whether these `codes` are fastBPE's, which have no header and a count after each pair.
pub(super) fn has_counts(codes: &str) -> bool {
    codes.lines().next().is_some_and(|line| without_count(line) != line)
}

fn without_count(line: &str) -> &str {
    match line.trim_matches(' ').rsplit_once(' ') {
        Some((pair, count)) if pair.contains(' ') && count.parse::<i64>().is_ok() => pair,
        _ => line,
    }
}

/// fastBPE merges as version 0.2 of subword-nmt does.
pub(super) fn from_fastbpe(codes: &str) -> String {
    let pairs = codes.lines().filter(|line| !line.starts_with("#version:")).map(without_count);
    [HEADER].into_iter().chain(pairs).map(|line| format!("{line}\n")).collect()
}

impl Merges {
    pub(super) fn parse(codes: &str, separator: &str) -> Result<Self> {
        let version =
            codes.lines().next().and_then(|line| line.strip_prefix("#version:")).map(str::trim);
        let mut merges = Self {
            by_result: HashMap::default(),
            count: 0,
            has_separate_end: version.is_none_or(|version| version == "0.1"),
            separator: separator.to_owned(),
        };
        let lines = codes
            .trim_end_matches(['\n', ' '])
            .split('\n')
            .enumerate()
            .skip(usize::from(version.is_some()));
        for (rank, line) in lines {
            let [first, second] = line.trim_matches(' ').split(' ').collect::<Vec<_>>()[..] else {
                return Err(InputError::new(
                    format!(
                        "line {}: expected two symbols with a space between them, found {line:?}",
                        rank + 1
                    ),
                    "name the codes that subword-nmt or `tokenizer train` wrote; fastBPE's have a count on every line",
                ));
            };
            let merge = Merge { first_length: first.len(), rank };
            merges.by_result.entry(format!("{first}{second}")).or_default().push(merge);
            merges.count += 1;
        }
        if merges.count == 0 {
            log::warn!("the codes have no merges, so every word is split into its letters");
        }
        if merges.has_separate_end
            && codes.contains(WORD_END)
            && !codes.contains(&format!(" {WORD_END}"))
        {
            log::warn!(
                "the codes have no `{HEADER}` line, so no word's last letter is merged; if they are fastBPE's, add --bpe fastbpe"
            );
        }
        Ok(merges)
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn separator(&self) -> &str {
        &self.separator
    }

    /// Whether a word's split can have this `symbol`, as the data spells it.
    pub(super) fn can_make(&self, symbol: &str) -> bool {
        let is_made = |text: &str| self.by_result.contains_key(text);
        match symbol.strip_suffix(&self.separator) {
            Some(stem) => stem.chars().count() == 1 || is_made(stem),
            None => {
                symbol.chars().count() == 1
                    || is_made(&format!("{symbol}{WORD_END}"))
                    || self.has_separate_end && is_made(symbol)
            }
        }
    }

    /// Where each of the symbols that merging begins with starts, in a `word` that `WORD_END` follows.
    pub(super) fn letters(&self, word: &str) -> impl Iterator<Item = usize> + Clone {
        word.char_indices().map(|(at, _)| at).chain(self.has_separate_end.then_some(word.len()))
    }

    /// That of the merge of two neighbours in `text`, if they have one.
    pub(super) fn rank(&self, text: &str, [start, middle, end]: [usize; 3]) -> Option<usize> {
        let merges = self.by_result.get(&text[start..end])?;
        merges.iter().find(|merge| merge.first_length == middle - start).map(|merge| merge.rank)
    }

    /// Spaces at the ends of the line stay, as they do in subword-nmt.
    pub(super) fn encode(&self, line: &str) -> String {
        let inner = line.trim_matches(' ');
        let words: Vec<_> =
            inner.split(' ').filter(|word| !word.is_empty()).map(|word| self.split(word)).collect();
        let start = line.len() - line.trim_start_matches(' ').len();
        format!("{}{}{}", &line[..start], words.join(" "), &line[start + inner.len()..])
    }

    fn split(&self, word: &str) -> String {
        let text = format!("{word}{WORD_END}");
        // These are indexed by the byte at which a symbol starts. An end of 0 means that none does.
        let mut ends = vec![0; text.len() + 1];
        let mut previous = vec![None; text.len() + 1];
        let starts = self.letters(word);
        for (start, end) in starts.clone().zip(starts.clone().skip(1).chain([text.len()])) {
            ends[start] = end;
            previous[end] = Some(start);
        }
        let candidate = |ends: &[usize], start: usize| {
            let middle = ends[start];
            if middle == 0 || ends[middle] == 0 {
                return None;
            }
            let pair = [start, middle, ends[middle]];
            Some((self.rank(&text, pair)?, pair))
        };
        // A merge is made throughout the word before any pair that it makes is looked at.
        let mut by_rank: BTreeMap<usize, Vec<[usize; 3]>> = BTreeMap::new();
        let mut changed: Vec<usize> = starts.clone().collect();
        loop {
            for (rank, pair) in changed.drain(..).filter_map(|start| candidate(&ends, start)) {
                by_rank.entry(rank).or_default().push(pair);
            }
            let Some((_, mut pairs)) = by_rank.pop_first() else { break };
            pairs.sort();
            for [start, middle, end] in pairs {
                if ends[start] == middle && ends[middle] == end {
                    ends[start] = end;
                    ends[middle] = 0;
                    previous[end] = Some(start);
                    changed.extend(previous[start].into_iter().chain([start]));
                }
            }
        }
        let subwords = starts
            .filter(|&start| start < word.len() && ends[start] > 0)
            .map(|start| &word[start..ends[start].min(word.len())]);
        subwords.collect::<Vec<_>>().join(&format!("{} ", self.separator))
    }

    pub(super) fn decode(&self, subwords: &str) -> String {
        format!("{subwords} ").replace(&format!("{} ", self.separator), "").trim_end().to_owned()
    }
}
