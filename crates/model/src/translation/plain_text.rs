//! Plain text in, plain text out.

use ferroseq_data::{BatchLimits, SentenceSplitter, SubwordMarks, append_sentence};
use rayon::prelude::*;

use super::{Glossary, Input, LongLines, Shortfalls, TranslateOptions, Translator};
use crate::{Result, SearchOptions};

/// The size of the batches of [`Translator::translate_lines`], as of the commands'.
const MAX_TOKENS: usize = 12_000;

/// How plain text is translated.
#[derive(Debug, Clone, Copy)]
pub struct PlainTextOptions<'a> {
    /// The search and the batches. Its rules for long lines and equal lengths are not used.
    pub translate: TranslateOptions<'a>,
    /// How subwords are joined, for a model that has no tokenizer.
    pub marks: SubwordMarks,
    /// Whether a line is a paragraph.
    pub splits_sentences: bool,
    /// What replaces `<unk>`, if anything does.
    pub glossary: Option<&'a Glossary>,
}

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
    /// the number `first`, from 0. A line that is too long for the model is translated in parts. If
    /// `search` has the default greatest length, that grows with the source.
    pub fn translate(
        &self,
        lines: &[String],
        first: u32,
        marks: SubwordMarks,
        search: &SearchOptions,
        limits: BatchLimits,
        seed: u32,
    ) -> Result<Vec<String>> {
        let search = &self.search_options(search)?;
        let grows_with_source = !search.limits_length();
        let translate =
            TranslateOptions { grows_with_source, ..TranslateOptions::new(search, limits, seed) };
        let options =
            PlainTextOptions { translate, marks, splits_sentences: false, glossary: None };
        let mut shortfalls = Shortfalls::default();
        let translations = self.translate_text(lines, first, &options, &mut shortfalls)?;
        shortfalls.warn();
        Ok(translations)
    }

    /// The same with more options. It adds to the `shortfalls`, and does not warn of them.
    #[doc(hidden)]
    pub fn translate_text(
        &self,
        lines: &[String],
        first: u32,
        options: &PlainTextOptions<'_>,
        shortfalls: &mut Shortfalls,
    ) -> Result<Vec<String>> {
        let mut input = Input::lines(lines, first);
        if options.splits_sentences {
            let splitter = SentenceSplitter::new(self.source_language.as_deref().unwrap_or("en"));
            let of_line =
                |(id, line)| splitter.split(line).into_iter().map(move |sentence| (id, sentence));
            input = Input::Lines {
                sentences: (first..)
                    .zip(lines.iter().map(String::as_str))
                    .flat_map(of_line)
                    .collect(),
            };
        }
        let translate = TranslateOptions {
            long_lines: LongLines::Split,
            equal_lengths: options.translate.search.depends_on_batch(),
            ..options.translate
        };
        let parts = self.search_in_order(input, &translate)?;
        shortfalls.add(&parts);
        shortfalls.add_lines(lines, self);

        let [_, tokenizer] = self.tokenizers();
        // BART's first token has no space before it, so each part is turned into text by itself.
        let joins_parts = tokenizer.as_ref().is_none_or(|own| own.pretrained().is_none());
        let mut sentences = Vec::new();
        for parts in parts.chunk_by(|_, next| next.continues && joins_parts) {
            let tokens =
                parts.iter().map(|part| self.spell(part, &part.hypotheses[0], options.glossary));
            sentences.push((parts[0].request.id, tokens.collect::<Result<Vec<_>>>()?.join(" ")));
        }
        sentences
            .par_iter_mut()
            .for_each(|(_, text)| *text = options.marks.plain_text(text, tokenizer.as_ref()));
        let mut translations = vec![String::new(); lines.len()];
        for (id, sentence) in sentences {
            append_sentence(&mut translations[(id - first) as usize], &sentence);
        }
        Ok(translations)
    }
}
