//! `score`.

use std::path::{Path, PathBuf};

use ferroseq_data::{Bleu, BleuTokens, Chrf, Lines, SacreBleu, warn_of_unsplit_script, words};
use ferroseq_model::{Error, Result};

use crate::Output;

/// Scoring translations against references.
#[derive(Debug, clap::Args)]
pub struct Score {
    /// The translations, or - for standard input
    #[arg(short, long, alias = "system", value_name = "FILE", default_value = "-")]
    sys: PathBuf,
    /// The references; each further file has another for every sentence
    #[arg(short, long = "ref", value_name = "FILE", required = true, num_args = 1..)]
    reference: Vec<PathBuf>,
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
    /// How that splits text; for Chinese use zh, and for Thai or Japanese char [default: 13a]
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

    /// The number of lines that the translations share with the `references` in `path`.
    fn common_lines(
        &self,
        hypotheses: &[String],
        references: &[String],
        path: &Path,
    ) -> Result<usize> {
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
                    path.display(),
                    references.len()
                ),
                "line N of each must belong to the same sentence; `generate` prints them in another order",
            ));
        }
        Ok(common)
    }

    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        let files =
            self.reference.iter().map(|path| self.read(path)).collect::<Result<Vec<_>>>()?;
        let mut hypotheses = self.read(&self.sys)?;
        for (references, path) in files.iter().zip(&self.reference) {
            hypotheses.truncate(self.common_lines(&hypotheses, references, path)?);
        }
        let references_of = |line: usize| files.iter().map(|file| &*file[line]).collect::<Vec<_>>();
        let pairs = (0..).map(references_of).take(hypotheses.len()).zip(&hypotheses);
        let references = files.iter().flatten().map(String::as_str);
        if !self.sacrebleu && !self.chrf {
            warn_of_unsplit_script(references, BleuTokens::None, "--sacrebleu --tokenize");
            return self.write_fairseqs(pairs, output);
        }
        if self.sacrebleu {
            let tokens = self.tokenize.unwrap_or(BleuTokens::Mteval);
            warn_of_unsplit_script(references, tokens, "--tokenize");
            let mut bleu = SacreBleu::new(tokens);
            for (references, hypothesis) in pairs.clone() {
                bleu.add_with_references(&references, hypothesis);
            }
            output(&(bleu.report(self.ignore_case) + "\n"))?;
        }
        if self.chrf {
            for order in self.chrf_word_order.map_or(vec![0, 2], |order| vec![order]) {
                let mut chrf = Chrf::new(order.into());
                for (references, hypothesis) in pairs.clone() {
                    chrf.add_with_references(&references, hypothesis);
                }
                output(&(chrf.report(self.ignore_case) + "\n"))?;
            }
        }
        Ok(())
    }

    fn write_fairseqs<'a>(
        &self,
        pairs: impl Iterator<Item = (Vec<&'a str>, &'a String)>,
        output: Output<'_>,
    ) -> Result<()> {
        let mut corpus = Bleu::default();
        for (index, (references, hypothesis)) in pairs.enumerate() {
            corpus.add_with_references(&references, hypothesis);
            if self.sentence_bleu {
                let mut sentence = Bleu::smoothed();
                sentence.add_with_references(&references, hypothesis);
                output(&format!("{index} {}\n", sentence.report(self.order.into())))?;
            }
        }
        if self.sentence_bleu { Ok(()) } else { output(&(corpus.report(self.order.into()) + "\n")) }
    }
}
