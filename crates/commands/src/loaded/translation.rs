//! Translating and scoring with loaded models, in any of their directions.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ferroseq_data::{Overlong, start_progress};
use ferroseq_model::{
    Compute, Families, LongLines, ModelFile, Result, SearchOptions, SharedModels, Tagging,
    TranslateOptions, Translator,
};
use ferroseq_train::BatchOptions;

use crate::translation::{Direction, LineOptions, note_missing_tokenizer};

/// Each has its own copy of the dictionaries, and a model may have thousands of directions.
const KEPT_DIRECTIONS: usize = 8;

/// Translating lines.
#[derive(Debug, clap::Args)]
pub struct TranslateLines {
    #[command(flatten)]
    direction: Direction,
    #[command(flatten)]
    lines: LineOptions,
}

/// Scoring given translations.
#[derive(Debug, clap::Args)]
pub struct ScorePairs {
    #[command(flatten)]
    direction: Direction,
    /// Cut overlong source sentences down
    #[arg(long, conflicts_with = "skip_invalid_size_inputs_valid_test")]
    truncate_source: bool,
    #[command(flatten)]
    batching: BatchOptions,
}

/// A translation model, or an ensemble.
pub struct LoadedTranslation {
    files: Vec<ModelFile>,
    models: SharedModels,
    /// That of the flags with which it was loaded, which stays whatever becomes of their files.
    own: OnceLock<(String, Arc<Translator>)>,
    /// Others, each with its flags and the state of their files. The last used is first.
    translators: Mutex<VecDeque<(String, Arc<Translator>)>>,
}

impl LoadedTranslation {
    pub(super) fn load(
        families: &Families,
        files: Vec<ModelFile>,
        compute: &Compute,
    ) -> Result<Self> {
        let models = SharedModels::load(families, &files, compute)?;
        Ok(Self { files, models, own: OnceLock::new(), translators: Mutex::default() })
    }

    /// Reads the files of the `direction` that it is loaded with. A model of many languages may get the
    /// rest of its direction later, and reads them then.
    pub fn prepare(&self, direction: &Direction) -> Result<()> {
        if !Tagging::of(&self.files[0].description().settings)?.is_multilingual() {
            let _ = self.own.set((format!("{direction:?}"), self.translator(direction)?));
        }
        Ok(())
    }

    fn translator(&self, direction: &Direction) -> Result<Arc<Translator>> {
        let mut key = format!("{direction:?}");
        if let Some((_, translator)) = self.own.get().filter(|(flags, _)| *flags == key) {
            return Ok(translator.clone());
        }
        for path in direction.files() {
            let state = path.metadata().map(|file| (file.len(), file.modified()));
            key += &format!("{:?}", (path.canonicalize(), state));
        }
        let kept = || self.translators.lock().unwrap_or_else(PoisonError::into_inner);
        let found = kept().iter().find(|(flags, _)| *flags == key).map(|(_, own)| own.clone());
        let translator = match found {
            Some(translator) => translator,
            None => {
                let mut files = self.files.clone();
                let data = direction.choose(&mut files)?;
                let translator =
                    self.models.translator(&files, data.as_ref(), &direction.tokenizers)?;
                note_missing_tokenizer(&translator);
                Arc::new(translator)
            }
        };
        let mut kept = kept();
        kept.retain(|(flags, _)| *flags != key);
        kept.push_front((key, translator.clone()));
        kept.truncate(KEPT_DIRECTIONS);
        Ok(translator)
    }

    /// What `translate` prints for these `lines`.
    pub fn translate(&self, job: &TranslateLines, lines: Vec<String>) -> Result<Vec<String>> {
        let glossary = job.lines.prepare()?;
        let translator = self.translator(&job.direction)?;
        start_progress(lines.len(), "line");
        let mut all = Vec::with_capacity(lines.len());
        let lines = lines.into_iter().map(Ok);
        job.lines.translate(&translator, glossary.as_ref(), lines, false, |translations| {
            all.extend(translations);
            Ok(())
        })?;
        Ok(all)
    }

    /// See [`Translator::score_pairs`].
    pub fn score(
        &self,
        job: &ScorePairs,
        sources: &[String],
        targets: &[String],
    ) -> Result<Vec<Option<Vec<f32>>>> {
        let translator = self.translator(&job.direction)?;
        let search = SearchOptions::for_scoring();
        let long_lines = match job.batching.overlong() {
            _ if job.truncate_source => LongLines::Truncate,
            Overlong::Skip => LongLines::Skip,
            _ => LongLines::Refuse,
        };
        let options = TranslateOptions {
            long_lines,
            ..TranslateOptions::new(&search, job.batching.limits(), 1)
        };
        start_progress(sources.len(), "line");
        translator.score_pairs(sources, targets, &options)
    }
}
