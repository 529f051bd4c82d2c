//! What `generate` and `interactive` share: their flags, and fairseq's H-, D- and P- lines.

use std::f32::consts::LN_2;
use std::fmt::Write;
use std::path::Path;

use ferroseq_data::{
    DataFolder, Dictionary, KeptText, Overlong, Sides, SubwordMarks, Tokenizer, TokenizerOptions,
};
use ferroseq_model::{
    ComputeOptions, ComputeType, Glossary, LanguageOptions, LongLines, ModelOptions, Result,
    SearchOptions, TranslateOptions, Translation, Translator, UnknownWordOptions,
};
use ferroseq_train::{BatchOptions, Registry};

use crate::PositionLimits;

/// Which models translate, and how.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct DecodingOptions {
    /// The trained model.
    #[command(flatten)]
    pub model: ModelOptions,
    /// The direction of translation.
    #[command(flatten)]
    pub languages: LanguageOptions,
    /// Join subwords into words in the output
    #[arg(long, alias = "post-process", value_name = "MARKS", num_args = 0..=1, default_missing_value = "subword_nmt")]
    pub remove_bpe: Option<SubwordMarks>,
    /// What becomes of unknown words in the output.
    #[command(flatten)]
    pub unknown_words: UnknownWordOptions,
    /// Print a translation with its language's tag
    #[arg(long)]
    pub keep_inference_langtok: bool,
    /// Cut overlong source sentences down
    #[arg(long)]
    pub truncate_source: bool,
    /// Decides what is sampled
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u32,
    /// Tokenizers in place of the model's own.
    #[command(flatten)]
    pub tokenizers: TokenizerOptions,
    /// Limits on length.
    #[command(flatten)]
    pub limits: PositionLimits,
    /// The search.
    #[command(flatten)]
    pub search: SearchOptions,
    /// The size of a batch.
    #[command(flatten)]
    pub batching: BatchOptions,
    /// The device and the precision.
    #[command(flatten)]
    pub compute: ComputeOptions,
    /// What to compute in [default: int8 for an int8 export on the CPU, else float32]
    #[arg(long, value_name = "TYPE", help_heading = "Device")]
    pub compute_type: Option<ComputeType>,
}

impl DecodingOptions {
    pub(super) fn new(model: ModelOptions) -> Self {
        Self {
            model,
            languages: LanguageOptions::default(),
            remove_bpe: None,
            unknown_words: UnknownWordOptions::default(),
            keep_inference_langtok: false,
            truncate_source: false,
            seed: 1,
            tokenizers: TokenizerOptions::default(),
            limits: PositionLimits::default(),
            search: SearchOptions::default(),
            batching: BatchOptions::default(),
            compute: ComputeOptions::default(),
            compute_type: None,
        }
    }

    pub(super) fn load(
        &self,
        data: Option<&Path>,
        registry: &Registry,
    ) -> Result<(Translator, Option<DataFolder>)> {
        self.search.check()?;
        self.batching.check()?;
        let compute = self.compute.open_in(self.compute_type)?;
        let mut files = self.model.open()?;
        for file in &mut files {
            registry.adopt(file);
        }
        let data = self.languages.choose(data, &mut files)?;
        let mut translator = Translator::load_with(
            registry.families(),
            &files,
            data.as_ref(),
            &self.tokenizers,
            &compute,
        )?;
        if self.keep_inference_langtok {
            translator.keep_tag();
        }
        log::info!("translating on {}; scores are base-2 logarithms", translator.compute());
        Ok((translator, data))
    }

    pub(super) fn translate_options<'a>(&self, search: &'a SearchOptions) -> TranslateOptions<'a> {
        let overlong = self.batching.overlong();
        let long_lines = if self.truncate_source {
            LongLines::Truncate
        } else if overlong == Overlong::Skip {
            LongLines::Skip
        } else {
            LongLines::Refuse
        };
        TranslateOptions {
            max_lengths: self.limits.max_lengths(),
            long_lines,
            long_references: overlong,
            ..TranslateOptions::new(search, self.batching.limits(), self.seed)
        }
    }

    pub(super) fn spellers<'a>(&self, translator: &'a Translator) -> Sides<Speller<'a>> {
        let marks = self.remove_bpe.unwrap_or(SubwordMarks::None);
        let dictionaries = Sides::from(translator.dictionaries().each_ref());
        let tokenizers = Sides::from(translator.tokenizers().each_ref());
        dictionaries.zip(tokenizers).map(|(dictionary, tokenizer)| Speller {
            dictionary,
            tokenizer: tokenizer.as_ref(),
            marks,
        })
    }
}

/// Turns one language's ids into text.
pub(super) struct Speller<'a> {
    dictionary: &'a Dictionary,
    tokenizer: Option<&'a Tokenizer>,
    marks: SubwordMarks,
}

impl Speller<'_> {
    /// With the subwords joined, if that is asked for.
    pub(super) fn tokens(&self, ids: &[u32]) -> String {
        self.marks.remove(&self.dictionary.decode(ids, "<unk>"))
    }

    /// With the tokenizer undone too.
    pub(super) fn plain_text(&self, ids: &[u32], unknown: &str) -> String {
        self.marks.plain_text(&self.dictionary.decode(ids, unknown), self.tokenizer)
    }

    /// A sentence of the data as it was before it went through the dictionary.
    pub(super) fn kept_text(&self, text: &KeptText, sentence: u32) -> String {
        text.plain_text(sentence, self.marks, self.tokenizer)
    }

    /// Returns the plain text of the best.
    pub(super) fn write_hypotheses(
        &self,
        lines: &mut String,
        translator: &Translator,
        translation: &Translation,
        glossary: Option<&Glossary>,
    ) -> Result<String> {
        let id = translation.request.id;
        let mut best = None;
        for hypothesis in &translation.hypotheses {
            let score = f64::from(hypothesis.score / LN_2);
            let spelt = translator.spell(translation, hypothesis, glossary)?;
            let tokens = self.marks.remove(&spelt);
            let plain = self.marks.plain_text(&spelt, self.tokenizer);
            let token_scores: Vec<_> = hypothesis
                .token_scores
                .iter()
                .map(|score| format!("{:.4}", score / LN_2))
                .collect();
            let _ = writeln!(
                lines,
                "H-{id}\t{score:?}\t{tokens}\nD-{id}\t{score:?}\t{plain}\nP-{id}\t{}",
                token_scores.join(" ")
            );
            best.get_or_insert(plain);
        }
        Ok(best.unwrap_or_default())
    }
}
