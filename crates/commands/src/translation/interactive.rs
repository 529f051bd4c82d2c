//! `interactive`.

use std::fmt::Write;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use ferroseq_data::Lines;
use ferroseq_model::{Input, Result, Shortfalls};
use ferroseq_train::Registry;

use super::DecodingOptions;
use crate::Output;

/// Translating lines of text, with fairseq's output.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Interactive {
    /// The folder with the dictionaries; only a fairseq .pt needs it
    pub data: Option<PathBuf>,
    /// The file to translate, or - for standard input
    #[arg(long, value_name = "FILE", default_value = "-")]
    pub input: PathBuf,
    /// Read this many lines before translating them
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub buffer_size: usize,
    /// The models and the search.
    #[command(flatten)]
    pub decoding: DecodingOptions,
}

impl Interactive {
    /// Writes fairseq's S-, W-, H-, D- and P- lines.
    pub fn run(&self, registry: &Registry, output: Output<'_>) -> Result<()> {
        let decoding = &self.decoding;
        let (translator, _) = decoding.load(self.data.as_deref(), registry)?;
        let spellers = decoding.spellers(&translator);
        let search = translator.search_options(&decoding.search)?;
        let mut options = decoding.translate_options(&search);
        // The greatest length depends on the batch, so without a size it is fairseq's: one sentence.
        if !decoding.batching.is_sized() && search.depends_on_batch() {
            options.limits.max_sentences = Some(1);
        }
        let mut input = Lines::open(&self.input)?;
        let glossary = decoding.unknown_words.glossary()?;
        let is_typed = self.input == Path::new("-") && std::io::stdin().is_terminal();
        let mut shortfalls = Shortfalls::default();
        let mut first = 0;
        while let Some(lines) = input.next_few(self.buffer_size.max(1))? {
            let mut text = String::new();
            let translations = translator.search_in_order(Input::lines(&lines, first), &options)?;
            shortfalls.add(&translations);
            shortfalls.add_lines(&lines, &translator);
            for translation in translations {
                let id = translation.request.id;
                let source = spellers.source.tokens(&translation.request.source);
                let _ =
                    writeln!(text, "S-{id}\t{source}\nW-{id}\t{:.3}\tseconds", translation.seconds);
                spellers.target.write_hypotheses(
                    &mut text,
                    &translator,
                    &translation,
                    glossary.as_ref(),
                )?;
            }
            output(&text)?;
            first += lines.len() as u32;
            if is_typed {
                shortfalls.warn();
            }
        }
        shortfalls.warn();
        Ok(())
    }
}
