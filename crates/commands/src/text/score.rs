//! `score`.

use std::path::{Path, PathBuf};

use ferroseq_data::{Bleu, BleuTokens, Chrf, Lines, SacreBleu, words};
use ferroseq_model::{Error, Result};

use crate::Output;

/// Scoring translations against references.
#[derive(Debug, clap::Args)]
pub struct Score {
    /// The translations, or - for standard input
    #[arg(short, long, alias = "system", value_name = "FILE", default_value = "-")]
    sys: PathBuf,
    /// The references
    #[arg(short, long = "ref", value_name = "FILE")]
    reference: PathBuf,
    /// Count n-grams up to this size
    #[arg(short, long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=4))]
    order: u8,
    /// Compare in lower case
    #[arg(long, aliases = ["lowercase", "sacrebleu-lowercase"])]
    ignore_case: bool,
    /// Print a smoothed score for each line
    #[arg(long)]
    sentence_bleu: bool,
    /// Print sacreBLEU's BLEU of plain text, with its signature
    #[arg(long, conflicts_with_all = ["order", "sentence_bleu"])]
    sacrebleu: bool,
    /// How that splits text; for Thai, Chinese or Japanese use char [default: 13a]
    #[arg(long, alias = "sacrebleu-tokenizer", value_name = "NAME", requires = "sacrebleu")]
    tokenize: Option<BleuTokens>,
    /// Print sacreBLEU's chrF and chrF++, with their signatures
    #[arg(long, conflicts_with_all = ["order", "sentence_bleu"])]
    chrf: bool,
    /// Print only the chrF with word n-grams up to this size: 0 is chrF, 2 is chrF++
    #[arg(long, value_name = "N", requires = "chrf", value_parser = clap::value_parser!(u8).range(0..=8))]
    chrf_word_order: Option<u8>,
}

impl Score {
    fn read(&self, path: &Path) -> Result<Vec<String>> {
        let case = |line: String| if self.ignore_case { line.to_lowercase() } else { line };
        Lines::open(path)?.map(|line| Ok(case(line?))).collect()
    }

    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        let references = self.read(&self.reference)?;
        let hypotheses = self.read(&self.sys)?;
        let common = references.len().min(hypotheses.len());
        let mut surplus = references[common..].iter().chain(&hypotheses[common..]);
        if common == 0 || surplus.any(|line| words(line).next().is_some()) {
            let system = if self.sys == Path::new("-") {
                "standard input".into()
            } else {
                self.sys.to_string_lossy()
            };
            return Err(Error::input(
                format!(
                    "{system} has {} lines, and {} has {}",
                    hypotheses.len(),
                    self.reference.display(),
                    references.len()
                ),
                "line N of each must belong to the same sentence; `generate` prints them in another order",
            ));
        }
        let pairs = references.iter().zip(&hypotheses);
        if self.sacrebleu {
            let mut bleu = SacreBleu::new(self.tokenize.unwrap_or(BleuTokens::Mteval));
            for (reference, hypothesis) in pairs.clone() {
                bleu.add(reference, hypothesis);
            }
            output(&(bleu.report(self.ignore_case) + "\n"))?;
        }
        if self.chrf {
            for order in self.chrf_word_order.map_or(vec![0, 2], |order| vec![order]) {
                let mut chrf = Chrf::new(order.into());
                for (reference, hypothesis) in pairs.clone() {
                    chrf.add(reference, hypothesis);
                }
                output(&(chrf.report(self.ignore_case) + "\n"))?;
            }
        }
        if self.sacrebleu || self.chrf { Ok(()) } else { self.write_fairseqs(pairs, output) }
    }

    fn write_fairseqs<'a>(
        &self,
        pairs: impl Iterator<Item = (&'a String, &'a String)>,
        output: Output<'_>,
    ) -> Result<()> {
        let mut corpus = Bleu::default();
        for (index, (reference, hypothesis)) in pairs.enumerate() {
            corpus.add(reference, hypothesis);
            if self.sentence_bleu {
                let mut sentence = Bleu::smoothed();
                sentence.add(reference, hypothesis);
                output(&format!("{index} {}\n", sentence.report(self.order.into())))?;
            }
        }
        if self.sentence_bleu { Ok(()) } else { output(&(corpus.report(self.order.into()) + "\n")) }
    }
}
