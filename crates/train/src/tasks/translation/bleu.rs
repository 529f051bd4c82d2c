//! `--eval-bleu`: translating the validation data, and scoring it as sacreBLEU does.

use std::collections::HashMap;

use clap::ValueEnum;
use ferroseq_data::{
    BleuTokens, Dictionary, SacreBleu, SubwordMarks, Tokenizer, TokenizerOptions, WordKind,
    warn_of_unsplit_script,
};
use ferroseq_model::{Ensemble, Request, Resolver, SearchOptions, Settings, Transformer};

use super::SentencePairs;
use crate::logging::entry;
use crate::{Error, Job, Result};

pub(super) struct ValidationBleu {
    search: SearchOptions,
    marks: SubwordMarks,
    tokenizer: Option<Tokenizer>,
    tokens: BleuTokens,
    prints_samples: bool,
    /// Those of each split whose text has been kept.
    references: HashMap<String, Vec<String>>,
}

impl ValidationBleu {
    /// `None` without `--eval-bleu`. `stored` is the target's tokenizer.
    pub(super) fn read(reader: &mut Resolver, stored: Option<&Tokenizer>) -> Result<Option<Self>> {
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
        if reader.optional("eval_bleu")? != Some(true) {
            return Ok(None);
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
        let tokenizer = match detokenizer.as_deref() {
            None | Some("space") => stored.cloned(),
            // The data's own Moses knows its language.
            Some("moses") if stored.map(Tokenizer::word_kind) == Some(WordKind::Moses) => {
                stored.cloned()
            }
            Some("moses") => {
                let language =
                    moses.get::<String>("target_lang")?.unwrap_or_else(|| "en".to_owned());
                TokenizerOptions::moses().build_on(&language, stored.cloned())?
            }
            Some(other) => {
                return Err(Resolver::invalid(
                    "eval_bleu_detok",
                    other,
                    "here it can be space or moses",
                ));
            }
        };
        Ok(Some(Self {
            search: SearchOptions::from_settings(&search)
                .map_err(|error: Error| error.within("--eval-bleu-args"))?,
            marks: marks.transpose()?.unwrap_or(SubwordMarks::None),
            tokenizer,
            tokens,
            prints_samples,
            references: HashMap::new(),
        }))
    }

    /// Reads the references of a split that has been loaded.
    pub(super) fn load(&mut self, data: &SentencePairs, split: &str) -> Result<()> {
        let corpus = data.corpus(split);
        let Some(text) = data.folder.references(corpus)? else { return Ok(()) };
        let plain = |sentence| text.plain_text(sentence, self.marks, self.tokenizer.as_ref());
        let references: Vec<_> = (0..corpus.count() as u32).map(plain).collect();
        warn_of_unsplit_script(
            references.iter().map(String::as_str),
            self.tokens,
            "--eval-bleu-tokenizer",
        );
        self.references.insert(split.to_owned(), references);
        Ok(())
    }

    /// Translates a batch, and returns the counts behind its score.
    pub(super) fn count(
        &self,
        model: &Transformer,
        job: &Job<'_>,
        sources: &[Vec<u32>],
        targets: &[Vec<u32>],
        dictionary: &Dictionary,
    ) -> Result<Vec<f32>> {
        let requests: Vec<_> = job
            .examples
            .iter()
            .zip(sources)
            .map(|(&id, source)| Request::new(id, source.clone()))
            .collect();
        let found = Ensemble::new(vec![(model, job.pass.parameters)])?.translate(
            &requests,
            &self.search,
            job.epoch,
        )?;
        let text = |ids: &[u32], unknown| {
            self.marks.plain_text(&dictionary.decode(ids, unknown), self.tokenizer.as_ref())
        };
        let mut bleu = SacreBleu::new(self.tokens);
        for (index, (hypotheses, target)) in found.iter().zip(targets).enumerate() {
            let (reference, unknown) = match self.references.get(job.split) {
                Some(references) => (references[job.examples[index] as usize].clone(), "<unk>"),
                // As in fairseq, these stay one token each, and never match each other.
                None => (text(target, "UNKNOWNTOKENINREF"), "UNKNOWNTOKENINHYP"),
            };
            let hypothesis = text(&hypotheses[0].tokens, unknown);
            if self.prints_samples && index == 0 {
                log::info!("example hypothesis: {hypothesis}\nexample reference: {reference}");
            }
            bleu.add(&reference, &hypothesis);
        }
        Ok(bleu.counts().iter().map(|&count| count as f32).collect())
    }

    /// The log's entry for the batches with these `counts`.
    pub(super) fn report(&self, counts: &[Vec<f32>]) -> (String, f64) {
        let mut bleu = SacreBleu::new(self.tokens);
        for counts in counts {
            bleu.add_counts(counts.iter().map(|&count| count as u64));
        }
        entry("bleu", bleu.score(), 2)
    }
}
