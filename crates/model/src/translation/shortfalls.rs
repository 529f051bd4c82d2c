//! Counting what makes translations worse than they look, for one warning at the end.

use ferroseq_data::{NormalForms, UNK};

use super::{Translation, Translator};

/// More unknown tokens than this share are not a matter of rare words.
const USUAL_UNKNOWN: f64 = 0.1;

/// Counts over all that a command translates.
#[derive(Debug, Clone, Default)]
pub struct Shortfalls {
    sentences: usize,
    cut_off: usize,
    tokens: usize,
    unknown: usize,
    forms: NormalForms,
}

impl Shortfalls {
    /// Counts some sentences.
    pub fn add(&mut self, translations: &[Translation]) {
        for Translation { request, hypotheses, .. } in translations {
            self.sentences += 1;
            self.cut_off += usize::from(hypotheses[0].is_cut_off);
            self.tokens += request.source.len() - 1;
            self.unknown += request.source.iter().filter(|&&id| id == UNK).count();
        }
    }

    /// Looks at some lines of the source language as they were typed.
    pub fn add_lines(&mut self, lines: &[String], translator: &Translator) {
        let [tokenizer, _] = translator.tokenizers();
        let [dictionary, _] = translator.dictionaries();
        for line in lines {
            self.forms.add(NormalForms::of(line, tokenizer.as_ref(), dictionary));
        }
    }

    /// Warns of what has been counted, and starts again.
    pub fn warn(&mut self) {
        let Self { sentences, cut_off, tokens, unknown, forms } = std::mem::take(self);
        if cut_off > 0 {
            log::warn!(
                "{cut_off} of {sentences} translations were cut off at the greatest length; raise --max-len-a or --max-len-b, or split the text into sentences"
            );
        }
        if unknown as f64 > USUAL_UNKNOWN * tokens as f64 {
            log::warn!(
                "{unknown} of the input's {tokens} tokens are <unk>; check its language, and that it is split and cased as the training text was"
            );
        }
        forms.warn("the input");
    }
}
