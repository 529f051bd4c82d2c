//! `tokenizer train`, `encode` and `decode`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use ferroseq_data::{
    AtomicFile, Lines, SubwordKind, SubwordLearningOptions, TokenizerOptions, check_cancelled,
};
use ferroseq_model::{Error, Result, Writes};
use rayon::prelude::*;

use crate::Output;

type Convert = fn(&ferroseq_data::Tokenizer, &str) -> String;

/// Learning a subword model, or splitting and joining text.
#[derive(Debug, clap::Subcommand)]
pub enum Tokenizer {
    /// Learn a SentencePiece unigram model, or with --bpe subword_nmt its codes
    Train(Train),
    /// Split the lines of standard input into tokens
    Encode(Filter),
    /// Join the tokens of standard input into plain text
    Decode(Filter),
}

/// The flags of `tokenizer train`.
#[derive(Debug, clap::Args)]
pub struct Train {
    /// The text to learn from; - is standard input
    #[arg(default_value = "-")]
    inputs: Vec<PathBuf>,
    /// The .model or the codes to write
    #[arg(long, alias = "output", value_name = "FILE")]
    out: PathBuf,
    /// The text's language, for Moses
    #[arg(short, long, value_name = "LANG", default_value = "en")]
    source_lang: String,
    #[command(flatten)]
    tokenizers: TokenizerOptions,
    #[command(flatten)]
    learning: SubwordLearningOptions,
}

/// The flags of `tokenizer encode` and `decode`.
#[derive(Debug, clap::Args)]
pub struct Filter {
    /// The text's language, for Moses
    #[arg(
        short,
        long,
        short_alias = 't',
        alias = "target-lang",
        value_name = "LANG",
        default_value = "en"
    )]
    source_lang: String,
    /// A tokenizer.LANG.json of `preprocess`, in place of the flags below
    #[arg(long, value_name = "FILE", conflicts_with = "TokenizerOptions")]
    from: Option<PathBuf>,
    #[command(flatten)]
    tokenizers: TokenizerOptions,
}

impl Tokenizer {
    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        match self {
            Self::Train(command) => command.run(),
            Self::Encode(filter) => filter.run(ferroseq_data::Tokenizer::encode, output),
            Self::Decode(filter) => filter.run(ferroseq_data::Tokenizer::decode, output),
        }
    }

    /// The same for `lines` in place of standard input. Training takes none and gives none.
    pub fn run_on(self, lines: &[String]) -> Result<Vec<String>> {
        match self {
            Self::Train(command) => command.run().map(|()| Vec::new()),
            Self::Encode(filter) => filter.apply(ferroseq_data::Tokenizer::encode, lines),
            Self::Decode(filter) => filter.apply(ferroseq_data::Tokenizer::decode, lines),
        }
    }
}

impl Train {
    fn run(self) -> Result<()> {
        Writes::Subwords.check(
            &self.out,
            self.inputs.iter().map(PathBuf::as_path).chain(self.tokenizers.word_files()),
        )?;
        let kind = self.tokenizers.subword_kind()?.unwrap_or(SubwordKind::Sentencepiece);
        let words = self.tokenizers.word_stage(&self.source_lang)?;
        let mut file = AtomicFile::create(&self.out)?;
        let texts: Vec<_> = self.inputs.iter().map(|path| (&**path, &words)).collect();
        file.write(&self.learning.learn(kind, &texts)?)?;
        file.commit()?;
        log::info!("wrote {}", self.out.display());
        Ok(())
    }
}

impl Filter {
    fn tokenizer(&self) -> Result<ferroseq_data::Tokenizer> {
        let stored = self.from.as_deref().map(ferroseq_data::Tokenizer::load).transpose()?;
        stored.or(self.tokenizers.build(&self.source_lang)?).ok_or_else(|| {
            Error::settings(
                "no tokenizer is named",
                "add --tokenizer, --sentencepiece-model, --bpe-codes or --from",
            )
        })
    }

    fn run(&self, convert: Convert, output: Output<'_>) -> Result<()> {
        let tokenizer = self.tokenizer()?;
        let size = if std::io::stdin().is_terminal() { 1 } else { 10_000 };
        let mut lines = Lines::open(Path::new("-"))?;
        while let Some(buffer) = lines.next_few(size)? {
            output(
                &buffer.par_iter().map(|line| convert(&tokenizer, line) + "\n").collect::<String>(),
            )?;
        }
        Ok(())
    }

    fn apply(&self, convert: Convert, lines: &[String]) -> Result<Vec<String>> {
        let tokenizer = self.tokenizer()?;
        let converted = |line: &String| check_cancelled().map(|()| convert(&tokenizer, line));
        Ok(lines.par_iter().map(converted).collect::<ferroseq_data::Result<_>>()?)
    }
}
