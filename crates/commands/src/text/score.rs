//! `score`.

use std::path::{Path, PathBuf};

use ferroseq_data::{
    Bleu, BleuTokens, Chrf, Lines, Metric, Resampled, SacreBleu, check_cancelled, paired_bootstrap,
    table_cell, warn_of_unsplit_script, words,
};
use ferroseq_model::{Error, Result};
use rayon::prelude::*;
use serde_json::{Value, json};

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
    /// Test whether each of these other systems' translations differs from --sys by more than chance, as sacreBLEU does
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["order", "sentence_bleu"])]
    paired_bs: Vec<PathBuf>,
    /// The samples that it draws
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "paired_bs", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    paired_bs_n: u32,
    /// Decides those samples
    #[arg(long, value_name = "N", default_value_t = 12345, requires = "paired_bs")]
    seed: u32,
}

/// What `score` finds.
#[derive(Debug, Default)]
pub struct Scores {
    /// As it is printed.
    pub report: String,
    /// Its figures, by name.
    pub figures: Vec<(String, Value)>,
}

impl Scores {
    fn add(&mut self, name: &str, figure: impl Into<Value>, report: &str) {
        self.figures.push((name.to_owned(), figure.into()));
        self.report += report;
        self.report += "\n";
    }
}

/// Gives the lines that a flag's path stands for.
type Read<'a> = &'a dyn Fn(&Path) -> Result<Vec<String>>;

/// The references of each of the first `count` lines of the `files`.
fn references_by_line(
    files: &[Vec<String>],
    count: usize,
) -> impl Iterator<Item = Vec<&str>> + Clone {
    (0..count).map(|line| files.iter().map(|file| &*file[line]).collect())
}

impl Score {
    fn read(&self, read: Read<'_>, path: &Path) -> Result<Vec<String>> {
        let case = |line: String| if self.ignore_case { line.to_lowercase() } else { line };
        Ok(read(path)?.into_iter().map(case).collect())
    }

    /// The translations in `system`, less any blank lines beyond the references in these `files`.
    fn read_system(
        &self,
        read: Read<'_>,
        system: &Path,
        files: &[Vec<String>],
    ) -> Result<Vec<String>> {
        let mut hypotheses = self.read(read, system)?;
        for (references, path) in files.iter().zip(&self.reference) {
            hypotheses.truncate(Self::common_lines(system, &hypotheses, references, path)?);
        }
        Ok(hypotheses)
    }

    /// The number of lines that the translations share with the `references` in `path`.
    fn common_lines(
        system: &Path,
        hypotheses: &[String],
        references: &[String],
        path: &Path,
    ) -> Result<usize> {
        let common = references.len().min(hypotheses.len());
        let mut surplus = references[common..].iter().chain(&hypotheses[common..]);
        if common == 0 || surplus.any(|line| words(line).next().is_some()) {
            let system = if system == Path::new("-") {
                "standard input".into()
            } else {
                system.to_string_lossy()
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
        output(&self.measure(&|_| None)?.report)
    }

    /// The scores. The lines of a path are those that `in_memory` has for it, or else the file's.
    pub fn measure(&self, in_memory: &dyn Fn(&Path) -> Option<Vec<String>>) -> Result<Scores> {
        let read: Read<'_> = &|path| match in_memory(path) {
            Some(lines) => Ok(lines),
            None => Ok(Lines::open(path)?.collect::<ferroseq_data::Result<_>>()?),
        };
        let files =
            self.reference.iter().map(|path| self.read(read, path)).collect::<Result<Vec<_>>>()?;
        let hypotheses = self.read_system(read, &self.sys, &files)?;
        if !self.paired_bs.is_empty() {
            return self.compare(read, hypotheses, &files);
        }
        let pairs = references_by_line(&files, hypotheses.len()).zip(&hypotheses);
        let references = files.iter().flatten().map(String::as_str);
        if !self.sacrebleu && !self.chrf {
            warn_of_unsplit_script(references, BleuTokens::None, "--sacrebleu --tokenize");
            return self.fairseqs(pairs);
        }
        let mut scores = Scores::default();
        if self.sacrebleu {
            let tokens = self.tokenize.unwrap_or(BleuTokens::Mteval);
            warn_of_unsplit_script(references, tokens, "--tokenize");
            let mut bleu = SacreBleu::new(tokens);
            for (references, hypothesis) in pairs.clone() {
                check_cancelled()?;
                bleu.add_with_references(&references, hypothesis);
            }
            scores.add("bleu", bleu.score(), &bleu.report(self.ignore_case));
        }
        if self.chrf {
            for order in self.chrf_orders() {
                let mut chrf = Chrf::new(order);
                for (references, hypothesis) in pairs.clone() {
                    check_cancelled()?;
                    chrf.add_with_references(&references, hypothesis);
                }
                let name = format!("chrf{}", "+".repeat(order));
                scores.add(&name, chrf.score(), &chrf.report(self.ignore_case));
            }
        }
        Ok(scores)
    }

    /// A table with a row for each system and metric.
    fn compare(
        &self,
        read: Read<'_>,
        baseline: Vec<String>,
        files: &[Vec<String>],
    ) -> Result<Scores> {
        let mut systems = vec![baseline];
        for path in &self.paired_bs {
            systems.push(self.read_system(read, path, files)?);
        }
        // They differ at most in blank lines at their ends.
        let count = systems.iter().map(Vec::len).min().unwrap_or(0);
        let references: Vec<_> = references_by_line(files, count).collect();
        let mut metrics = Vec::new();
        if self.sacrebleu || !self.chrf {
            let tokens = self.tokenize.unwrap_or(BleuTokens::Mteval);
            warn_of_unsplit_script(
                files.iter().flatten().map(String::as_str),
                tokens,
                "--sacrebleu --tokenize",
            );
            metrics.push(Metric::Bleu(tokens));
        }
        if self.chrf {
            metrics.extend(self.chrf_orders().into_iter().map(Metric::Chrf));
        }
        let mut table = "system\tmetric\tscore\tmean\tci95\tp\n".to_owned();
        let mut rows = Vec::new();
        for metric in metrics {
            let count = |system: &Vec<String>| {
                references
                    .par_iter()
                    .zip(system)
                    .map(|(references, line)| metric.counts(references, line))
                    .collect()
            };
            let counts: Vec<_> = systems.iter().map(count).collect();
            let results = paired_bootstrap(
                &counts,
                |sums| metric.score(sums),
                self.paired_bs_n as usize,
                self.seed,
            );
            for (path, result) in [&self.sys].into_iter().chain(&self.paired_bs).zip(results) {
                let Resampled { score, mean, half_width, p_value } = result;
                rows.push(json!({
                    "system": path.to_string_lossy(), "metric": metric.name(),
                    "score": score, "mean": mean, "ci95": half_width, "p": p_value,
                }));
                let p_value =
                    p_value.map_or("baseline".to_owned(), |p_value| format!("{p_value:.4}"));
                let system = table_cell(&path.to_string_lossy()).into_owned();
                table += &format!(
                    "{system}\t{}\t{score:.2}\t{mean:.2}\t{half_width:.2}\t{p_value}\n",
                    metric.name()
                );
            }
        }
        Ok(Scores { report: table, figures: vec![("paired_bs".to_owned(), rows.into())] })
    }

    /// The orders of word n-grams that chrF is printed with.
    fn chrf_orders(&self) -> Vec<usize> {
        self.chrf_word_order.map_or(vec![0, 2], |order| vec![order.into()])
    }

    fn fairseqs<'a>(
        &self,
        pairs: impl Iterator<Item = (Vec<&'a str>, &'a String)>,
    ) -> Result<Scores> {
        let order = usize::from(self.order);
        let mut scores = Scores::default();
        if self.sentence_bleu {
            let mut figures = Vec::new();
            for (index, (references, hypothesis)) in pairs.enumerate() {
                check_cancelled()?;
                let mut sentence = Bleu::smoothed();
                sentence.add_with_references(&references, hypothesis);
                figures.push(sentence.score(order));
                scores.report += &format!("{index} {}\n", sentence.report(order));
            }
            scores.figures.push(("sentence_bleu".to_owned(), figures.into()));
        } else {
            let mut corpus = Bleu::default();
            for (references, hypothesis) in pairs {
                check_cancelled()?;
                corpus.add_with_references(&references, hypothesis);
            }
            scores.add("bleu", corpus.score(order), &corpus.report(order));
        }
        Ok(scores)
    }
}
