//! Plain text in, plain text out.

use ferroseq_data::{BatchLimits, SubwordMarks};
use rayon::prelude::*;

use super::{Input, LongLines, TranslateOptions, Translator};
use crate::{Result, SearchOptions};

/// The size of the batches of [`Translator::translate_lines`], as of the commands'.
const MAX_TOKENS: usize = 12_000;

impl Translator {
    /// What `ferroseq translate` prints for `lines`, with these `search` flags and no others.
    pub fn translate_lines(
        &self,
        lines: &[impl AsRef<str>],
        search: &SearchOptions,
    ) -> Result<Vec<String>> {
        let lines: Vec<_> = lines.iter().map(|line| line.as_ref().to_owned()).collect();
        let limits = BatchLimits::new(Some(MAX_TOKENS), None, 8);
        self.translate(&lines, 0, SubwordMarks::None, search, limits, 1)
    }

    /// A line of plain text for each of `lines`, whatever the `limits` on a batch. The first has
    /// the number `first`, from 0. A line that is too long for the model is translated in parts.
    pub fn translate(
        &self,
        lines: &[String],
        first: u32,
        marks: SubwordMarks,
        search: &SearchOptions,
        limits: BatchLimits,
        seed: u32,
    ) -> Result<Vec<String>> {
        let options = TranslateOptions {
            long_lines: LongLines::Split,
            equal_lengths: search.depends_on_batch(),
            ..TranslateOptions::new(search, limits, seed)
        };
        let mut tokens = vec![Vec::new(); lines.len()];
        for part in self.search_in_order(Input::Lines { lines, first }, &options)? {
            tokens[(part.request.id - first) as usize].extend(&part.hypotheses[0].tokens);
        }
        let [_, dictionary] = self.dictionaries();
        let [_, tokenizer] = self.tokenizers();
        let text =
            |ids: &Vec<u32>| marks.plain_text(&dictionary.decode(ids, "<unk>"), tokenizer.as_ref());
        Ok(tokens.par_iter().map(text).collect())
    }
}
