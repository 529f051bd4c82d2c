//! The flags of `preprocess`.

use std::path::{Path, PathBuf};

use super::cleaning::CleaningOptions;
use crate::text::check_symbol;
use crate::{InputError, Result, SubwordKind, SubwordLearningOptions, TokenizerOptions, WordKind};

/// What [`preprocess`](super::preprocess) reads and writes. The fields are fairseq's flags.
#[derive(Debug, Clone, clap::Args)]
pub struct PreprocessOptions {
    /// Source language: the ending of the source files
    #[arg(short, long, value_name = "LANG")]
    pub(super) source_lang: Option<String>,
    /// Target language: the ending of the target files
    #[arg(short, long, value_name = "LANG")]
    pub(super) target_lang: Option<String>,
    /// Several directions with one dictionary and one subword model, as in en-de,en-fr; PREFIX.en-de.en is read if it exists, else PREFIX.en
    #[arg(long, value_name = "PAIRS", value_delimiter = ',', action = clap::ArgAction::Set, conflicts_with_all = ["source_lang", "target_lang", "only_source"])]
    pub(super) lang_pairs: Vec<String>,
    /// Training files, less their language ending, or a .tsv or .csv; the dictionaries are built from these
    #[arg(long, value_name = "PREFIX")]
    pub(super) trainpref: Option<String>,
    /// Back-translated pairs, likewise; they become train1, which `train` appends to the real ones
    #[arg(long, value_name = "PREFIX", requires = "trainpref")]
    pub(super) syntheticpref: Option<String>,
    /// The symbol before each of their sources, or none
    #[arg(long, value_name = "SYMBOL", default_value = "<BT>", requires = "syntheticpref")]
    pub(super) synthetic_tag: String,
    /// Validation files, less their language ending; several are separated by commas
    #[arg(long, value_name = "PREFIX")]
    pub(super) validpref: Option<String>,
    /// Test files, less their language ending; several are separated by commas
    #[arg(long, value_name = "PREFIX")]
    pub(super) testpref: Option<String>,
    /// A table's column for the source: its heading, or its number from 1 [default: by the header]
    #[arg(long, value_name = "COLUMN")]
    pub(super) source_column: Option<String>,
    /// A table's column for the target
    #[arg(long, value_name = "COLUMN")]
    pub(super) target_column: Option<String>,
    /// Folder to write to
    #[arg(long, value_name = "DIR", default_value = "data-bin")]
    pub(super) destdir: PathBuf,
    /// Map source words seen fewer times than this to the unknown word
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) thresholdsrc: i64,
    /// Map target words seen fewer times than this to the unknown word
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) thresholdtgt: i64,
    /// Use this source dictionary instead of building one
    #[arg(long, value_name = "FILE")]
    pub(super) srcdict: Option<PathBuf>,
    /// Use this target dictionary instead of building one
    #[arg(long, value_name = "FILE")]
    pub(super) tgtdict: Option<PathBuf>,
    /// Keep this many source symbols, the four special ones included; -1 keeps all
    #[arg(long, value_name = "N", default_value_t = -1)]
    pub(super) nwordssrc: i64,
    /// Keep this many target symbols, the four special ones included; -1 keeps all
    #[arg(long, value_name = "N", default_value_t = -1)]
    pub(super) nwordstgt: i64,
    /// Layout of the output
    #[arg(long, value_name = "FORMAT", default_value = "mmap")]
    pub(super) dataset_impl: DatasetFormat,
    /// Build one dictionary for both languages, within the source limits
    #[arg(long)]
    pub(super) joined_dictionary: bool,
    /// Process the source language alone
    #[arg(long)]
    pub(super) only_source: bool,
    /// Pad a new dictionary to a multiple of this size
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16))]
    pub(super) padding_factor: u16,
    /// Write the dictionaries and nothing else
    #[arg(long)]
    pub(super) dict_only: bool,
    #[command(flatten)]
    pub(super) tokenizers: TokenizerOptions,
    #[command(flatten)]
    pub(super) each_side: SideTokenizers,
    #[command(flatten)]
    pub(super) learning: SubwordLearningOptions,
    #[command(flatten)]
    pub(super) cleaning: CleaningOptions,
}

impl PreprocessOptions {
    /// The folder that is written.
    #[doc(hidden)]
    pub fn destination(&self) -> &Path {
        &self.destdir
    }

    pub(super) fn synthetic_tag(&self) -> Option<&str> {
        let is_tagged = self.syntheticpref.is_some() && self.synthetic_tag != "none";
        is_tagged.then_some(&self.synthetic_tag)
    }

    /// All the symbols that stay whole.
    pub(super) fn symbols(&self) -> Result<Vec<String>> {
        let mut symbols = self.tokenizers.symbols()?;
        if let Some(tag) = self.synthetic_tag() {
            check_symbol(tag)?;
            symbols.push(tag.to_owned());
        }
        Ok(symbols)
    }

    /// Whether any flag is for the tokenizer of one side.
    pub(super) fn tells_sides_apart(&self) -> bool {
        let own = &self.each_side;
        own.tokenizer_src.or(own.tokenizer_tgt).is_some()
            || own.bpe_src.or(own.bpe_tgt).is_some()
            || own.bpe_model_src.is_some()
            || own.bpe_model_tgt.is_some()
    }

    /// Fails if any flag would make or choose a vocabulary.
    pub(super) fn refuse_own_vocabulary(&self) -> Result<()> {
        let flags = [
            (self.tokenizers.names_a_stage() || self.tells_sides_apart(), "--tokenizer and --bpe"),
            (self.srcdict.is_some() || self.tgtdict.is_some(), "--srcdict and --tgtdict"),
            (self.thresholdsrc.max(self.thresholdtgt) > 0, "--thresholdsrc and --thresholdtgt"),
            (self.nwordssrc.max(self.nwordstgt) > 0, "--nwordssrc and --nwordstgt"),
            (self.learning.refuse_if_given().is_err(), "--vocab-size"),
        ];
        match flags.into_iter().find(|&(is_given, _)| is_given) {
            Some((_, flags)) => Err(InputError::settings(
                format!(
                    "--vocab-from gives the tokenizers and the dictionaries, so {flags} cannot"
                ),
                "leave that out; --add-pieces and --trim-vocab change a model's vocabulary",
            )),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Tokenizers of one side")]
pub(super) struct SideTokenizers {
    /// --tokenizer for the source
    #[arg(long, value_name = "NAME")]
    pub(super) tokenizer_src: Option<WordKind>,
    /// --tokenizer for the target
    #[arg(long, value_name = "NAME")]
    pub(super) tokenizer_tgt: Option<WordKind>,
    /// --bpe for the source
    #[arg(long, value_name = "NAME")]
    pub(super) bpe_src: Option<SubwordKind>,
    /// --bpe for the target
    #[arg(long, value_name = "NAME")]
    pub(super) bpe_tgt: Option<SubwordKind>,
    /// The source's .model or codes; without any, they are learned from --trainpref
    #[arg(long, value_name = "FILE")]
    pub(super) bpe_model_src: Option<PathBuf>,
    /// The target's, likewise
    #[arg(long, value_name = "FILE")]
    pub(super) bpe_model_tgt: Option<PathBuf>,
    /// Learn one subword model from both sides, as --joined-dictionary also does
    #[arg(long)]
    pub(super) joined_tokenizer: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DatasetFormat {
    Mmap,
    Lazy,
    Cached,
    Raw,
}
