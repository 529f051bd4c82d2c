//! Learning a subword model from text.

use std::path::Path;

use foldhash::HashMap;

use super::merges::HEADER;
use super::{SubwordKind, Tokenizer, learn_merges, sentencepiece};
use crate::text::without_line_ends;
use crate::{InputError, Lines, Result};

/// The flags of learning a subword model.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Learning subwords")]
pub struct SubwordLearningOptions {
    /// The pieces of a SentencePiece model, or the merges of subword-nmt [default: 8000]
    #[arg(long, alias = "symbols", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    vocab_size: Option<u32>,
    /// SentencePiece: the share of the text's characters that get a piece
    #[arg(long, value_name = "X", default_value_t = 0.9995)]
    character_coverage: f64,
    /// Each round reads all the text, so a limit keeps the time linear in it.
    #[arg(skip = 7u32)]
    pruning_rounds: u32,
}

impl SubwordLearningOptions {
    /// The same, to learn the model that release 0.1 learned.
    pub(crate) fn with_unlimited_rounds(&self) -> Self {
        Self { pruning_rounds: u32::MAX, ..self.clone() }
    }

    pub(crate) fn refuse_if_given(&self) -> Result<()> {
        if self.vocab_size.is_some() {
            return Err(InputError::settings(
                "--vocab-size is given, but no subwords are to be learned",
                "add --bpe sentencepiece; to limit a dictionary of words, use --nwordssrc and --nwordstgt",
            ));
        }
        Ok(())
    }

    /// Learns a model from `texts`, each split into words by its tokenizer. Returns the model as
    /// its own tool stores it.
    pub fn learn(&self, kind: SubwordKind, texts: &[(&Path, &Tokenizer)]) -> Result<Vec<u8>> {
        if !(0.5..=1.0).contains(&self.character_coverage) {
            return Err(InputError::settings(
                format!("--character-coverage cannot be {}", self.character_coverage),
                "give a share from 0.5 to 1",
            ));
        }
        let words = count_words(kind, texts)?;
        let size = self.vocab_size.unwrap_or(8000) as usize;
        if words.is_empty() {
            return Err(InputError::new(
                "there is no text to learn subwords from",
                "check the input files",
            ));
        }
        match kind {
            SubwordKind::Sentencepiece => {
                sentencepiece::learn(&words, size, self.character_coverage, self.pruning_rounds)
            }
            SubwordKind::SubwordNmt => {
                let merges = learn_merges::learn(&words, size).into_iter();
                let lines: String = merges.map(|(pair, _)| pair + "\n").collect();
                Ok(format!("{HEADER}\n{lines}").into_bytes())
            }
            SubwordKind::Fastbpe => {
                let merges = learn_merges::learn(&words, size).into_iter();
                Ok(merges
                    .map(|(pair, count)| format!("{pair} {count}\n"))
                    .collect::<String>()
                    .into_bytes())
            }
        }
    }
}

/// The distinct words of `texts` with their counts, sorted.
fn count_words(kind: SubwordKind, texts: &[(&Path, &Tokenizer)]) -> Result<Vec<(String, u64)>> {
    let mut counts: HashMap<String, u64> = HashMap::default();
    for (path, tokenizer) in texts {
        let count_block = |block: &str, _| {
            let mut found: HashMap<String, u64> = HashMap::default();
            for line in block.lines() {
                let mut line = tokenizer.encode(&without_line_ends(line));
                if kind == SubwordKind::Sentencepiece {
                    line = sentencepiece::tidy(&line);
                }
                let is_split =
                    |word: &&str| tokenizer.symbols().iter().all(|symbol| symbol != word);
                for word in line.split(' ').filter(|word| !word.is_empty()).filter(is_split) {
                    *found.entry(word.to_owned()).or_default() += 1;
                }
            }
            found
        };
        Lines::open(path)?.for_each_block(count_block, |found| {
            for (word, count) in found {
                *counts.entry(word).or_default() += count;
            }
            Ok(())
        })?;
    }
    let mut words = Vec::from_iter(counts);
    words.sort_unstable();
    Ok(words)
}
