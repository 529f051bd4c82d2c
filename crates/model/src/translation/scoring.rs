//! The log-probabilities of given translations.

use ferroseq_data::{EOS, without_padding};
use rayon::prelude::*;

use super::{Input, LongLines, TranslateOptions, Translator};
use crate::{Error, Result};

impl Translator {
    /// The natural logarithm of the probability of each token of each target, given its source, as
    /// `generate --score-reference` has them. A pair that the `options` skip has none.
    #[doc(hidden)]
    pub fn score_pairs(
        &self,
        sources: &[String],
        targets: &[String],
        options: &TranslateOptions<'_>,
    ) -> Result<Vec<Option<Vec<f32>>>> {
        if sources.len() != targets.len() {
            return Err(Error::input(
                format!("there are {} sources and {} targets", sources.len(), targets.len()),
                "target N must translate source N",
            ));
        }
        let longest = self.ensemble()?.max_lengths().target;
        let references: Vec<_> = targets.par_iter().map(|line| self.encode_target(line)).collect();
        let mut sentences = Vec::new();
        for ((id, source), reference) in (0..).zip(sources).zip(&references) {
            // The search would end there, and leave the rest unscored.
            if reference[..reference.len() - 1].contains(&EOS) {
                return Err(Error::input(
                    format!("target {} has </s> in it, which ends a sentence", id + 1),
                    "remove it; the end is scored without it",
                ));
            }
            if reference.len() <= longest {
                sentences.push((id, &**source));
                continue;
            }
            let length = reference.len();
            let fault =
                format!("target {} has {length} tokens, and the model takes {longest}", id + 1);
            if options.long_lines != LongLines::Skip {
                return Err(Error::input(
                    fault,
                    "split it into sentences, or add --skip-invalid-size-inputs-valid-test",
                ));
            }
            log::warn!("{fault}; it is skipped");
        }
        let mut scores = vec![None; sources.len()];
        for mut scored in self.search_in_order(Input::Pairs { sentences, references }, options)? {
            scores[scored.request.id as usize] =
                Some(scored.hypotheses.swap_remove(0).token_scores);
        }
        Ok(scores)
    }

    fn encode_target(&self, line: &str) -> Vec<u32> {
        let [_, dictionary] = self.dictionaries();
        let [_, tokenizer] = self.tokenizers();
        let tokens = tokenizer.as_ref().map(|tokenizer| tokenizer.encode(line));
        self.tags.tag_target(without_padding(dictionary.encode(tokens.as_deref().unwrap_or(line))))
    }
}
