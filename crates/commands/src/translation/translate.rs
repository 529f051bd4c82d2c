//! `translate`: plain text in, plain text out.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ferroseq_data::{Lines, SubwordMarks, TokenizerOptions, rejoin_paths};
use ferroseq_model::{
    ComputeOptions, ComputeType, EmaChoice, Error, LanguageOptions, PlainTextOptions, Result,
    SearchOptions, Shortfalls, TranslateOptions, Translator, UnknownWordOptions,
    resolve_checkpoint,
};
use ferroseq_train::{BatchOptions, Registry};

use crate::Output;

/// Translating plain text, a line for a line.
#[derive(Debug, clap::Args)]
#[command(mut_args = explain_growth)]
pub struct Translate {
    /// A checkpoint, an export, or a model of Transformers as a folder or a hub name; several, joined by colons, form an ensemble
    #[arg(required = true, value_delimiter = ':', num_args = 1, action = clap::ArgAction::Set)]
    model: Vec<PathBuf>,
    #[command(flatten)]
    ema: EmaChoice,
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
    /// Take each line for a paragraph: translate its sentences one by one, and join them
    #[arg(long)]
    split_sentences: bool,
    #[command(flatten)]
    unknown_words: UnknownWordOptions,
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
    /// What to compute in [default: int8 for an int8 export on the CPU, else float32]
    #[arg(long, value_name = "TYPE", help_heading = "Device")]
    compute_type: Option<ComputeType>,
}

fn explain_growth(flag: clap::Arg) -> clap::Arg {
    let help = "See --max-len-a; without either flag, a translation may also be three times as long as its source";
    if flag.get_id() == "max_len_b" { flag.help(help) } else { flag }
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
        let compute = self.compute.open_in(self.compute_type)?;
        let glossary = self.unknown_words.glossary()?;
        let paths = rejoin_paths(&self.model, ":", |path| resolve_checkpoint(path).exists());
        let mut files = paths.iter().map(|path| registry.open(path)).collect::<Result<Vec<_>>>()?;
        files.iter_mut().try_for_each(|file| self.ema.apply(file))?;
        let data = self.languages.choose(self.data.as_deref(), &mut files)?;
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
        let search = translator.search_options(&self.search)?;
        let options = PlainTextOptions {
            translate: TranslateOptions {
                grows_with_source: !search.limits_length(),
                ..TranslateOptions::new(&search, self.batching.limits(), self.seed)
            },
            marks: self.remove_bpe.unwrap_or(SubwordMarks::None),
            splits_sentences: self.split_sentences,
            glossary: glossary.as_ref(),
        };
        let mut shortfalls = Shortfalls::default();
        let mut lines = Lines::open(&self.input)?;
        let mut done = 0;
        while let Some(buffer) = lines.next_few(size)? {
            let translations =
                translator.translate_text(&buffer, done, &options, &mut shortfalls)?;
            output(&(translations.join("\n") + "\n"))?;
            done += buffer.len() as u32;
            if is_typed {
                shortfalls.warn();
            }
        }
        shortfalls.warn();
        Ok(())
    }
}
