//! What validation reports besides its loss: BLEU and chrF as sacreBLEU computes them, and each
//! direction's own figures.

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::LN_2;

use clap::ValueEnum;
use ferroseq_data::{
    BleuTokens, Chrf, SacreBleu, SubwordMarks, Tokenizer, TokenizerOptions, WordKind,
    warn_of_unsplit_script,
};
use ferroseq_model::{Ensemble, Request, Resolver, SearchOptions, Settings, Transformer};

use super::SentencePairs;
use super::pairs::Direction;
use crate::logging::entry;
use crate::{Error, Job, Result, SplitPlan};

pub(super) struct ValidationScores {
    has_bleu: bool,
    has_chrf: bool,
    is_by_direction: bool,
    search: SearchOptions,
    marks: SubwordMarks,
    /// For each direction.
    tokenizers: Vec<Option<Tokenizer>>,
    tokens: BleuTokens,
    prints_samples: bool,
    /// For each split, each pair's, if its text has been kept.
    references: HashMap<String, Vec<Option<String>>>,
}

/// A pair that has been validated on.
pub(super) struct Sentence<'a> {
    pub(super) id: u32,
    pub(super) direction: usize,
    pub(super) source: &'a [u32],
    pub(super) target: &'a [u32],
    /// In nats.
    pub(super) loss: f32,
    pub(super) sample_size: usize,
}

/// The sums of one direction.
struct Totals {
    loss: f64,
    sample_size: f64,
    bleu: SacreBleu,
    chrf: Chrf,
}

impl Totals {
    fn new(tokens: BleuTokens) -> Self {
        Self { loss: 0.0, sample_size: 0.0, bleu: SacreBleu::new(tokens), chrf: Chrf::new(0) }
    }

    /// In the form in which ranks exchange them.
    fn to_row(&self, direction: usize) -> Vec<f32> {
        let counts = self.bleu.counts().iter().chain(self.chrf.counts()).map(|&count| count as f32);
        [direction as f32, self.loss as f32, self.sample_size as f32]
            .into_iter()
            .chain(counts)
            .collect()
    }

    fn add_row(&mut self, row: &[f32]) {
        self.loss += f64::from(row[1]);
        self.sample_size += f64::from(row[2]);
        let (of_bleu, of_chrf) = row[3..].split_at(self.bleu.counts().len());
        self.bleu.add_counts(of_bleu.iter().map(|&count| count as u64));
        self.chrf.add_counts(of_chrf.iter().map(|&count| count as u64));
    }
}

impl ValidationScores {
    /// For the model of these `settings`.
    pub(super) fn read(
        reader: &mut Resolver,
        data: &SentencePairs,
        settings: &Settings,
        is_by_direction: bool,
    ) -> Result<Self> {
        let mut dictionary = |key: &str| {
            let text = reader.optional::<String>(key)?.unwrap_or_else(|| "{}".to_owned());
            Settings::from_python(&text).map_err(|help| Resolver::invalid(key, text, &help))
        };
        let search = dictionary("eval_bleu_args")?;
        let moses = dictionary("eval_bleu_detok_args")?;
        let detokenizer = reader.optional::<String>("eval_bleu_detok")?;
        let marks = reader.optional::<String>("eval_bleu_remove_bpe")?;
        let is_tokenized = reader.optional("eval_tokenized_bleu")? == Some(true);
        let tokens = match reader.optional::<String>("eval_bleu_tokenizer")? {
            Some(name) => BleuTokens::from_str(&name, false).map_err(|_| {
                Resolver::invalid(
                    "eval_bleu_tokenizer",
                    name,
                    "it can be 13a, intl, zh, char or none",
                )
            })?,
            None if is_tokenized => BleuTokens::None,
            None => BleuTokens::Mteval,
        };
        let prints_samples = reader.optional("eval_bleu_print_samples")? == Some(true);
        let mut scores = Self {
            has_bleu: reader.optional("eval_bleu")? == Some(true),
            has_chrf: reader.optional("eval_chrf")? == Some(true),
            is_by_direction,
            search: SearchOptions::default(),
            marks: SubwordMarks::None,
            tokenizers: Vec::new(),
            tokens,
            prints_samples,
            references: HashMap::new(),
        };
        if !scores.translates() {
            return Ok(scores);
        }
        let marks = marks.map(|name| {
            SubwordMarks::from_str(&name, false).map_err(|_| {
                Resolver::invalid(
                    "eval_bleu_remove_bpe",
                    name,
                    "give it no value, or sentencepiece",
                )
            })
        });
        scores.marks = marks.transpose()?.unwrap_or(SubwordMarks::None);
        let tokenizer =
            |direction: &Direction| detokenizer_of(direction, detokenizer.as_deref(), &moses);
        scores.tokenizers = data.directions.iter().map(tokenizer).collect::<Result<_>>()?;
        scores.search = SearchOptions::from_settings(&search)
            .and_then(|search| search.for_model(settings, data.text.dictionary("target")?))
            .map_err(|error: Error| error.within("--eval-bleu-args"))?;
        Ok(scores)
    }

    fn translates(&self) -> bool {
        self.has_bleu || self.has_chrf
    }

    /// Whether there is anything to count.
    pub(super) fn has_any(&self) -> bool {
        self.translates() || self.is_by_direction
    }

    /// Reads the references of a split that has been loaded.
    pub(super) fn load(&mut self, data: &SentencePairs, plan: &SplitPlan<'_>) -> Result<()> {
        let mut references = Vec::new();
        for (direction, tokenizer) in data.directions.iter().zip(&self.tokenizers) {
            let corpus = data.open(direction, plan)?;
            let text = direction.folder.references(&corpus)?;
            let plain = |sentence| {
                Some(text.as_ref()?.plain_text(sentence, self.marks, tokenizer.as_ref()))
            };
            let own: Vec<_> = (0..corpus.count() as u32).map(plain).collect();
            if self.has_bleu {
                warn_of_unsplit_script(
                    own.iter().flatten().map(String::as_str),
                    self.tokens,
                    "--eval-bleu-tokenizer",
                );
            }
            references.extend(own);
        }
        // A split that is trained on too may have been loaded with further parts.
        if references.len() == data.corpus(plan.name).count() {
            self.references.insert(plan.name.to_owned(), references);
        }
        Ok(())
    }

    /// A row of sums for each direction that the `sentences` have. They are translated if need be.
    pub(super) fn count(
        &self,
        model: &Transformer,
        job: &Job<'_>,
        data: &SentencePairs,
        sentences: &[Sentence<'_>],
    ) -> Result<Vec<Vec<f32>>> {
        let mut found = Vec::new();
        if self.translates() {
            let request = |own: &Sentence<'_>| {
                Request::tagged(own.id, own.source.to_vec(), &data.directions[own.direction].tags)
            };
            let requests: Vec<_> = sentences.iter().map(request).collect();
            found = Ensemble::new(vec![(model, job.pass.parameters)])?.translate(
                &requests,
                &self.search,
                job.epoch,
            )?;
        }
        let dictionary = data.text.dictionary("target")?;
        let mut totals = BTreeMap::new();
        for (index, sentence) in sentences.iter().enumerate() {
            let totals =
                totals.entry(sentence.direction).or_insert_with(|| Totals::new(self.tokens));
            totals.loss += f64::from(sentence.loss);
            totals.sample_size += sentence.sample_size as f64;
            let Some(hypotheses) = found.get(index) else { continue };
            let text = |ids: &[u32], unknown| {
                let ids = data.directions[sentence.direction].tags.untagged(ids);
                self.marks.plain_text(
                    &dictionary.decode(&ids, unknown),
                    self.tokenizers[sentence.direction].as_ref(),
                )
            };
            let kept =
                self.references.get(job.split).and_then(|all| all[sentence.id as usize].clone());
            let (reference, unknown) = match kept {
                Some(reference) => (reference, "<unk>"),
                // As in fairseq, these stay one token each, and never match each other.
                None => (text(sentence.target, "UNKNOWNTOKENINREF"), "UNKNOWNTOKENINHYP"),
            };
            let hypothesis = text(&hypotheses[0].tokens, unknown);
            if self.prints_samples && index == 0 {
                log::info!("example hypothesis: {hypothesis}\nexample reference: {reference}");
            }
            totals.bleu.add(&reference, &hypothesis);
            if self.has_chrf {
                totals.chrf.add(&reference, &hypothesis);
            }
        }
        Ok(totals.iter().map(|(&direction, totals)| totals.to_row(direction)).collect())
    }

    /// The log's entries for the batches with these `rows`. Of several directions, `bleu` and `chrf` are the mean.
    pub(super) fn report(&self, data: &SentencePairs, rows: &[Vec<f32>]) -> Vec<(String, f64)> {
        let mut totals: Vec<_> = data.directions.iter().map(|_| Totals::new(self.tokens)).collect();
        for row in rows {
            totals[row[0] as usize].add_row(row);
        }
        let mut scores: Vec<(&str, Vec<f64>)> = Vec::new();
        scores.extend(
            self.has_bleu.then(|| ("bleu", totals.iter().map(|own| own.bleu.score()).collect())),
        );
        scores.extend(
            self.has_chrf.then(|| ("chrf", totals.iter().map(|own| own.chrf.score()).collect())),
        );
        let mean = |(name, each): &(&str, Vec<f64>)| {
            entry(name, each.iter().sum::<f64>() / each.len() as f64, 2)
        };
        let mut entries: Vec<_> = scores.iter().map(mean).collect();
        if !self.is_by_direction {
            return entries;
        }
        for (index, (direction, own)) in data.directions.iter().zip(&totals).enumerate() {
            let pair = direction.name();
            entries.push(entry(
                &format!("loss_{pair}"),
                own.loss / LN_2 / own.sample_size.max(1.0),
                3,
            ));
            entries.extend(
                scores.iter().map(|(name, each)| entry(&format!("{name}_{pair}"), each[index], 2)),
            );
        }
        entries
    }
}

/// What turns a `direction`'s translations into text, by `--eval-bleu-detok` and its `arguments`.
fn detokenizer_of(
    direction: &Direction,
    name: Option<&str>,
    arguments: &Settings,
) -> Result<Option<Tokenizer>> {
    let stored = direction.tokenizer.clone();
    match name {
        None | Some("space") => Ok(stored),
        // The data's own Moses knows its language.
        Some("moses") if stored.as_ref().map(Tokenizer::word_kind) == Some(WordKind::Moses) => {
            Ok(stored)
        }
        Some("moses") => {
            let language =
                arguments.get::<String>("target_lang")?.unwrap_or_else(|| "en".to_owned());
            Ok(TokenizerOptions::moses().build_on(&language, stored)?)
        }
        Some(other) => {
            Err(Resolver::invalid("eval_bleu_detok", other, "here it can be space or moses"))
        }
    }
}
