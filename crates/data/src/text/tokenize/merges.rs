//! Applying subword-nmt's codes.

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
                    "name the codes that subword-nmt or `tokenizer train` wrote; from fastBPE's, drop the third column",
                ));
            };
            let merge = Merge { first_length: first.len(), rank };
            merges.by_result.entry(format!("{first}{second}")).or_default().push(merge);
            merges.count += 1;
        }
        Ok(merges)
    }

    pub(super) fn count(&self) -> usize {
        self.count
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
        // Symbol `i` is `text[bounds[i]..bounds[i + 1]]`.
        let mut bounds: Vec<usize> = word
            .char_indices()
            .map(|(at, _)| at)
            .chain(self.has_separate_end.then_some(word.len()))
            .chain([text.len()])
            .collect();
        let rank = |pair: &[usize]| {
            let merges = self.by_result.get(&text[pair[0]..pair[2]])?;
            merges
                .iter()
                .find(|merge| merge.first_length == pair[1] - pair[0])
                .map(|merge| merge.rank)
        };
        while let Some(best) = bounds.windows(3).filter_map(rank).min() {
            let mut index = 0;
            while index + 2 < bounds.len() {
                if rank(&bounds[index..]) == Some(best) {
                    bounds.remove(index + 1);
                }
                index += 1;
            }
        }
        let subwords = bounds
            .windows(2)
            .filter(|span| span[0] < word.len())
            .map(|span| &word[span[0]..span[1].min(word.len())]);
        subwords.collect::<Vec<_>>().join(&format!("{} ", self.separator))
    }

    pub(super) fn decode(&self, subwords: &str) -> String {
        format!("{subwords} ").replace(&format!("{} ", self.separator), "").trim_end().to_owned()
    }
}
