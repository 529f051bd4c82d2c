//! `generate`.

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use ferroseq_data::{
    AtomicFile, Bleu, BleuTokens, DataFolder, KeptText, ParallelCorpus, SacreBleu,
    warn_of_unsplit_script,
};
use ferroseq_model::{
    Error, Input, ModelOptions, Resolver, Result, SearchOptions, Shard, Shortfalls,
    TranslateOptions,
};
use ferroseq_train::Registry;

use super::DecodingOptions;
use crate::Output;

/// The script is told from this many references.
const SAMPLED_REFERENCES: usize = 1000;

/// Translating a binarised split, and scoring it.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Generate {
    /// The --destdir of `preprocess`
    pub data: PathBuf,
    /// The split to translate
    #[arg(long, value_name = "NAME", default_value = "test")]
    pub gen_subset: String,
    /// Start each translation with this many tokens of its reference
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub prefix_size: usize,
    /// Do not search, but print each reference with its log-probabilities
    #[arg(long, conflicts_with_all = ["prefix_size", "sampling", "replace_unk"])]
    pub score_reference: bool,
    /// Print only the BLEU line
    #[arg(long)]
    pub quiet: bool,
    /// The score: fairseq's BLEU over white-space tokens, or sacreBLEU's
    #[arg(long, value_name = "NAME", default_value = "bleu", value_parser = ["bleu", "sacrebleu"])]
    pub scoring: String,
    /// The same as --scoring sacrebleu
    #[arg(long)]
    pub sacrebleu: bool,
    /// How sacreBLEU splits text
    #[arg(long, value_name = "NAME", default_value = "13a")]
    pub sacrebleu_tokenizer: BleuTokens,
    /// Write to DIR/generate-SPLIT.txt instead of standard output
    #[arg(long, value_name = "DIR")]
    pub results_path: Option<PathBuf>,
    /// Divide the batches among this many shards, and translate one of them
    #[arg(long, value_name = "N", default_value = "1")]
    pub num_shards: NonZeroUsize,
    /// That shard, from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub shard_id: usize,
    /// The models and the search.
    #[command(flatten)]
    pub decoding: DecodingOptions,
}

impl Generate {
    /// With the model in one file, for the split `test` of `data`.
    pub fn new(data: impl Into<PathBuf>, model: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            gen_subset: "test".to_owned(),
            prefix_size: 0,
            score_reference: false,
            quiet: false,
            scoring: "bleu".to_owned(),
            sacrebleu: false,
            sacrebleu_tokenizer: BleuTokens::Mteval,
            results_path: None,
            num_shards: NonZeroUsize::MIN,
            shard_id: 0,
            decoding: DecodingOptions::new(ModelOptions::new(model)),
        }
    }

    /// Writes fairseq's S-, T-, H-, D- and P- lines, and then the score.
    pub fn run(&self, registry: &Registry, output: Output<'_>) -> Result<()> {
        if self.shard_id >= self.num_shards.get() {
            return Err(Error::settings(
                format!(
                    "--shard-id {} is not below --num-shards {}",
                    self.shard_id, self.num_shards
                ),
                "shards are numbered from 0",
            ));
        }
        if !["bleu", "sacrebleu"].contains(&&*self.scoring) {
            return Err(Resolver::invalid("scoring", &self.scoring, "it can be bleu or sacrebleu"));
        }
        let Some(folder) = &self.results_path else { return self.generate(registry, output) };
        let mut file =
            AtomicFile::create(&folder.join(format!("generate-{}.txt", self.gen_subset)))?;
        self.generate(registry, &mut |lines| Ok(file.write(lines.as_bytes())?))?;
        Ok(file.commit()?)
    }

    fn source_text(&self, data: &DataFolder, corpus: &ParallelCorpus) -> Result<KeptText> {
        data.source_text(corpus)?.ok_or_else(|| {
            Error::input(
                format!(
                    "--replace-unk needs the text of {}, and {} has only its ids",
                    self.gen_subset,
                    self.data.display()
                ),
                "run `preprocess` again, or give the text to `translate`",
            )
        })
    }

    fn generate(&self, registry: &Registry, output: Output<'_>) -> Result<()> {
        let (mut translator, data) = self.decoding.load(Some(&self.data), registry)?;
        if self.score_reference {
            // Each score then has its token, as in fairseq.
            translator.keep_tag();
        }
        let data = data.expect("a folder was named");
        let corpus = Box::new(data.split(&self.gen_subset)?);
        let glossary = self.decoding.unknown_words.glossary()?;
        let is_sacrebleu = self.sacrebleu || self.scoring == "sacrebleu";
        let text = if glossary.is_some() { Some(self.source_text(&data, &corpus)?) } else { None };
        // fairseq's own BLEU is of what the dictionary knows, unless unknown words are replaced.
        let references =
            if is_sacrebleu || glossary.is_some() { data.references(&corpus)? } else { None };
        let shard = Shard { index: self.shard_id, count: self.num_shards.get() };
        let search = if self.score_reference {
            SearchOptions::for_scoring()
        } else {
            translator.search_options(&self.decoding.search)?
        };
        let options = TranslateOptions { shard, ..self.decoding.translate_options(&search) };
        let spellers = self.decoding.spellers(&translator);

        let started = Instant::now();
        let mut sentences = 0;
        let mut bleu: Option<Bleu> = None;
        let mut sacrebleu = is_sacrebleu.then(|| SacreBleu::new(self.sacrebleu_tokenizer));
        let mut first_references = Vec::new();
        let mut shortfalls = Shortfalls::default();
        let prefix_size = if self.score_reference { usize::MAX } else { self.prefix_size };
        let input = Input::Corpus { corpus, prefix_size, text };
        translator.search(input, &options, |batch| {
            let mut lines = String::new();
            for translation in &batch {
                let id = translation.request.id;
                let source = spellers.source.plain_text(&translation.request.source, "<unk>");
                let _ = writeln!(lines, "S-{id}\t{source}");
                let reference = translation.reference.as_ref().map(|ids| match &references {
                    Some(text) => spellers.target.kept_text(text, id),
                    None => spellers.target.plain_text(&translator.shown(ids), "<<unk>>"),
                });
                if let Some(reference) = &reference {
                    let _ = writeln!(lines, "T-{id}\t{reference}");
                }
                let best = spellers.target.write_hypotheses(
                    &mut lines,
                    &translator,
                    translation,
                    glossary.as_ref(),
                )?;
                let Some(reference) = reference else { continue };
                bleu.get_or_insert_default().add(&reference, &best);
                if let Some(sacrebleu) = &mut sacrebleu {
                    sacrebleu.add(&reference, &best);
                }
                if first_references.len() < SAMPLED_REFERENCES {
                    first_references.push(reference);
                }
            }
            sentences += batch.len();
            shortfalls.add(&batch);
            if self.quiet { Ok(()) } else { output(&lines) }
        })?;
        shortfalls.warn();
        let (tokens, flag) = if is_sacrebleu {
            (self.sacrebleu_tokenizer, "--sacrebleu-tokenizer")
        } else {
            (BleuTokens::None, "--sacrebleu --sacrebleu-tokenizer")
        };
        warn_of_unsplit_script(first_references.iter().map(String::as_str), tokens, flag);
        log::info!("translated {sentences} sentences in {:.1} s", started.elapsed().as_secs_f64());

        let Some(bleu) = bleu else { return Ok(()) };
        let score = sacrebleu.map_or_else(|| bleu.report(4), |score| score.report(false));
        let beam = if self.score_reference { self.decoding.search.beam } else { search.beam };
        output(&format!("Generate {} with beam={beam}: {score}\n", self.gen_subset))
    }
}
