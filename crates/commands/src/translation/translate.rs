//! `translate`: plain text in, plain text out.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ferroseq_data::{Lines, SubwordMarks, TokenizerOptions};
use ferroseq_model::{ComputeOptions, Error, LanguageOptions, Result, SearchOptions, Translator};
use ferroseq_train::{BatchOptions, Registry};

use crate::Output;

/// Translating plain text, a line for a line.
#[derive(Debug, clap::Args)]
pub struct Translate {
    /// A checkpoint or a safetensors export; several, joined by colons, form an ensemble
    #[arg(required = true, value_delimiter = ':', num_args = 1, action = clap::ArgAction::Set)]
    model: Vec<PathBuf>,
    /// The file to translate, or - for standard input
    #[arg(long, value_name = "FILE", default_value = "-")]
    input: PathBuf,
    /// Read this many lines before translating them [default: 1 on a terminal, else 4000]
    #[arg(long, value_name = "N")]
    buffer_size: Option<NonZeroUsize>,
    /// The folder with the dictionaries; only a fairseq .pt needs it
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Join subwords into words, for a model that has no tokenizer
    #[arg(long, value_name = "MARKS", num_args = 0..=1, default_missing_value = "subword_nmt")]
    remove_bpe: Option<SubwordMarks>,
    /// Decides what is sampled
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
    #[command(flatten)]
    languages: LanguageOptions,
    #[command(flatten)]
    tokenizers: TokenizerOptions,
    #[command(flatten)]
    search: SearchOptions,
    #[command(flatten)]
    batching: BatchOptions,
    #[command(flatten)]
    compute: ComputeOptions,
}

impl Translate {
    /// Carries the command out.
    pub fn run(self, registry: &Registry, output: Output<'_>) -> Result<()> {
        if self.search.nbest > 1 {
            return Err(Error::settings(
                "`translate` prints one line for each line, so --nbest cannot be above 1",
                "`interactive` prints several",
            ));
        }
        self.search.check()?;
        let compute = self.compute.open()?;
        let files =
            self.model.iter().map(|path| registry.open(path)).collect::<Result<Vec<_>>>()?;
        let data =
            self.languages.open_any(self.data.as_deref(), &files[0].description().settings)?;
        let translator = Translator::load_with(
            registry.families(),
            &files,
            data.as_ref(),
            &self.tokenizers,
            &compute,
        )?;
        if let [None, _] = translator.tokenizers() {
            log::info!(
                "the model has no tokenizer, so the input must be split as its training text was"
            );
        }

        let is_typed = self.input == Path::new("-") && std::io::stdin().is_terminal();
        let size = self.buffer_size.map_or(if is_typed { 1 } else { 4000 }, usize::from);
        let marks = self.remove_bpe.unwrap_or(SubwordMarks::None);
        let mut lines = Lines::open(&self.input)?;
        let mut done = 0;
        while let Some(buffer) = lines.next_few(size)? {
            let translations = translator.translate(
                &buffer,
                done,
                marks,
                &self.search,
                self.batching.limits(),
                self.seed,
            )?;
            output(&(translations.join("\n") + "\n"))?;
            done += buffer.len() as u32;
        }
        Ok(())
    }
}
