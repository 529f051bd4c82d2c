//! `translate`: plain text in, plain text out.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ferroseq_data::{DataFolder, Lines, SubwordMarks, TokenizerOptions, rejoin_paths};
use ferroseq_model::{
    ComputeOptions, ComputeType, EmaChoice, Error, Glossary, LanguageOptions, ModelFile,
    PlainTextOptions, Result, SearchOptions, Shortfalls, TranslateOptions, Translator,
    UnknownWordOptions, resolve_checkpoint,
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
    #[command(flatten)]
    lines: LineOptions,
    #[command(flatten)]
    direction: Direction,
    #[command(flatten)]
    compute: ComputeOptions,
    /// What to compute in [default: int8 for an int8 export on the CPU, else float32]
    #[arg(long, value_name = "TYPE", help_heading = "Device")]
    compute_type: Option<ComputeType>,
}

/// The languages that a model translates between, and how their text becomes ids.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = None::<&str>)]
pub struct Direction {
    /// The folder with the dictionaries; only a fairseq .pt needs it
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    languages: LanguageOptions,
    #[command(flatten)]
    pub(crate) tokenizers: TokenizerOptions,
}

impl Direction {
    /// The folder, the dictionaries and the tokenizers that it names.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let many = &self.languages.many;
        let named = [&many.lang_dict, &many.fixed_dictionary, &many.source_dict, &many.target_dict];
        let named = named.into_iter().flatten().map(Path::new);
        named.chain(self.data.as_deref()).chain(self.tokenizers.files())
    }

    /// Sets it in the `files`, and opens the folder if one is named.
    pub(crate) fn choose(&self, files: &mut [ModelFile]) -> Result<Option<DataFolder>> {
        self.languages.choose(self.data.as_deref(), files)
    }
}

/// How lines are translated.
#[derive(Debug, clap::Args)]
pub(crate) struct LineOptions {
    /// Read this many lines before translating them [default: 1 on a terminal, else 4000]
    #[arg(long, value_name = "N")]
    buffer_size: Option<NonZeroUsize>,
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
    search: SearchOptions,
    #[command(flatten)]
    batching: BatchOptions,
}

fn explain_growth(flag: clap::Arg) -> clap::Arg {
    let help = "See --max-len-a; without either flag, a translation may also be three times as long as its source";
    if flag.get_id() == "max_len_b" { flag.help(help) } else { flag }
}

impl LineOptions {
    /// Checks the flags, and reads the glossary that they name.
    pub(crate) fn prepare(&self) -> Result<Option<Glossary>> {
        if self.search.nbest > 1 {
            return Err(Error::settings(
                "`translate` prints one line for each line, so --nbest cannot be above 1",
                "`interactive` prints several",
            ));
        }
        self.search.check()?;
        self.unknown_words.glossary()
    }

    /// Gives `output` the translations of each buffer of `lines`. If those are `typed`, no one waits
    /// for their end.
    pub(crate) fn translate(
        &self,
        translator: &Translator,
        glossary: Option<&Glossary>,
        mut lines: impl Iterator<Item = ferroseq_data::Result<String>>,
        is_typed: bool,
        mut output: impl FnMut(Vec<String>) -> Result<()>,
    ) -> Result<()> {
        let size = self.buffer_size.map_or(if is_typed { 1 } else { 4000 }, usize::from);
        let search = translator.search_options(&self.search)?;
        let options = PlainTextOptions {
            translate: TranslateOptions {
                grows_with_source: !search.limits_length(),
                ..TranslateOptions::new(&search, self.batching.limits(), self.seed)
            },
            marks: self.remove_bpe.unwrap_or(SubwordMarks::None),
            splits_sentences: self.split_sentences,
            glossary,
        };
        let mut shortfalls = Shortfalls::default();
        let mut done = 0;
        loop {
            let buffer = lines.by_ref().take(size).collect::<ferroseq_data::Result<Vec<_>>>()?;
            if buffer.is_empty() {
                break;
            }
            output(translator.translate_text(&buffer, done, &options, &mut shortfalls)?)?;
            done += buffer.len() as u32;
            if is_typed {
                shortfalls.warn();
            }
        }
        shortfalls.warn();
        Ok(())
    }
}

pub(crate) fn note_missing_tokenizer(translator: &Translator) {
    if let [None, _] = translator.tokenizers() {
        log::info!(
            "the model has no tokenizer, so the input must be split as its training text was"
        );
    }
}

impl Translate {
    /// Carries the command out.
    pub fn run(self, registry: &Registry, output: Output<'_>) -> Result<()> {
        let glossary = self.lines.prepare()?;
        let compute = self.compute.open_in(self.compute_type)?;
        let paths = rejoin_paths(&self.model, ":", |path| resolve_checkpoint(path).exists());
        let mut files = paths.iter().map(|path| registry.open(path)).collect::<Result<Vec<_>>>()?;
        files.iter_mut().try_for_each(|file| self.ema.apply(file))?;
        let data = self.direction.choose(&mut files)?;
        let translator = Translator::load_with(
            registry.families(),
            &files,
            data.as_ref(),
            &self.direction.tokenizers,
            &compute,
        )?;
        note_missing_tokenizer(&translator);

        let is_typed = self.input == Path::new("-") && std::io::stdin().is_terminal();
        let lines = Lines::open(&self.input)?;
        self.lines.translate(&translator, glossary.as_ref(), lines, is_typed, |translations| {
            output(&(translations.join("\n") + "\n"))
        })
    }
}
