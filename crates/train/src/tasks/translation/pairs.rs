//! The data of any task on sentence pairs.

use std::collections::HashMap;

use ferroseq_data::{
    Batches, DataFolder, Dictionary, LengthLimits, Mixture, ParallelCorpus, Sides, Tags, Tokenizer,
};
use ferroseq_model::{DICTIONARY_ROLES, Description, Settings, Tagging};

use super::mixing::Mixing;
use crate::{Job, Result, SplitPlan, TaskRequest};

/// One pair of languages.
pub(super) struct Direction {
    pub(super) folder: DataFolder,
    pub(super) tags: Tags,
    /// The target's.
    pub(super) tokenizer: Option<Tokenizer>,
}

impl Direction {
    /// As in `en-de`.
    pub(super) fn name(&self) -> String {
        self.folder.languages().join("-")
    }
}

/// The folder that `preprocess` wrote, for a task of your own: fairseq's batches, checked ids, and
/// what a checkpoint needs to know of the text.
pub struct SentencePairs {
    /// They all have the same dictionaries.
    pub(super) directions: Vec<Direction>,
    /// The languages, the dictionaries, the tokenizers and the training data's fingerprint.
    pub(super) text: Description,
    pub(super) max_lengths: Sides<usize>,
    pub(super) truncates_sources: bool,
    /// How often `train` is repeated beside `train1` and further parts.
    pub(super) upsample_primary: usize,
    /// Only the multilingual task has this.
    pub(super) mixing: Option<Mixing>,
    /// What draws each epoch's pairs, unless it has them all.
    mixture: Option<Mixture>,
    splits: HashMap<String, ParallelCorpus>,
}

impl TaskRequest<'_> {
    /// Opens the command's data, in the direction and with the tokenizers that its flags give.
    pub fn sentence_pairs(&self) -> Result<SentencePairs> {
        self.pairs_of(self.settings)
    }

    /// The same for the model with these `settings`, whose tags are added to the sentences.
    pub(super) fn pairs_of(&self, settings: &Settings) -> Result<SentencePairs> {
        let folder = self.options.languages.open(self.data, settings)?;
        let mut text = Description::default();
        if let Some(file) = self.file {
            text.tokenizers = file.description().tokenizers.clone();
        }
        text.take_text_from(Some(&folder), &self.options.tokenizers)?;
        let languages =
            Sides::from(folder.languages().each_ref()).map(|language| Some(&**language));
        let tags = Tagging::of(settings)?.tags(languages, folder.dictionaries())?;
        let tokenizer = text.tokenizers.get(DICTIONARY_ROLES[1]).cloned();
        Ok(SentencePairs::new(vec![Direction { folder, tags, tokenizer }], text, self.max_lengths))
    }
}

impl SentencePairs {
    pub(super) fn new(
        directions: Vec<Direction>,
        text: Description,
        max_lengths: Sides<usize>,
    ) -> Self {
        Self {
            directions,
            text,
            max_lengths,
            truncates_sources: false,
            upsample_primary: 1,
            mixing: None,
            mixture: None,
            splits: HashMap::new(),
        }
    }

    /// That of the first direction.
    pub(super) fn folder(&self) -> &DataFolder {
        &self.directions[0].folder
    }

    /// The `source` and `target` dictionaries, as [`TaskRequest::model`] takes them.
    pub fn dictionaries(&self) -> [(&str, &Dictionary); 2] {
        let [source, target] = self.folder().dictionaries();
        [(DICTIONARY_ROLES[0], source), (DICTIONARY_ROLES[1], target)]
    }

    /// The `model`'s description with that of the text, for [`Task::description`](crate::Task::description).
    pub fn describe(&self, model: &Description) -> Description {
        let mut description = model.clone();
        description.settings.extend(self.text.settings.clone());
        description.dictionaries.extend(self.text.dictionaries.clone());
        description.tokenizers.extend(self.text.tokenizers.clone());
        description
    }

    /// One direction's part of a split.
    pub(super) fn open(
        &self,
        direction: &Direction,
        plan: &SplitPlan<'_>,
    ) -> Result<ParallelCorpus> {
        let folder = &direction.folder;
        let mut corpus = if plan.combine {
            folder.combined_split(plan.name)?
        } else {
            folder.split(plan.name)?
        };
        corpus.require_targets()?;
        corpus.set_tags(&direction.tags);
        if !plan.is_training || self.upsample_primary == 1 {
            return Ok(corpus);
        }
        if !corpus.has_further_parts() {
            log::warn!(
                "--upsample-primary has no effect on {}, which has no {}1",
                direction.name(),
                plan.name
            );
        }
        Ok(corpus.upsample_primary(self.upsample_primary)?)
    }

    /// Opens and checks a split, for [`Task::load`](crate::Task::load).
    pub fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        let parts = self.directions.iter().map(|direction| self.open(direction, plan));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        let mut corpus = match &self.mixing {
            None => parts.remove(0),
            Some(mixing) => {
                if plan.is_training {
                    let sizes = parts.iter().map(ParallelCorpus::count).collect();
                    let names: Vec<_> = self.directions.iter().map(Direction::name).collect();
                    self.mixture = mixing.mixture(&names, sizes)?;
                }
                ParallelCorpus::join(parts, plan.is_training)?
            }
        };
        if self.truncates_sources {
            corpus.truncate_sources(self.max_lengths.source);
        }
        corpus.check(self.folder().dictionaries(), self.length_limits(plan))?;
        let batches = self.batches(&corpus, plan, 1);
        if plan.is_training {
            self.text.settings.set("train_data", corpus.fingerprint());
        }
        // A split that is both trained and validated on was first loaded with its further parts.
        self.splits.entry(plan.name.to_owned()).or_insert(corpus);
        Ok(batches)
    }

    fn length_limits(&self, plan: &SplitPlan<'_>) -> LengthLimits {
        let Sides { source, target } =
            self.max_lengths.map(|limit| limit.min(plan.longest_example()));
        LengthLimits { source, target, overlong: plan.overlong }
    }

    /// The pairs that an `epoch` has of `corpus`.
    pub(super) fn examples(
        &self,
        corpus: &ParallelCorpus,
        plan: &SplitPlan<'_>,
        epoch: u32,
    ) -> Vec<u32> {
        match &self.mixture {
            Some(mixture) if plan.is_training => mixture.draw(epoch),
            _ => (0..corpus.count() as u32).collect(),
        }
    }

    fn batches(&self, corpus: &ParallelCorpus, plan: &SplitPlan<'_>, epoch: u32) -> Batches {
        let limits = self.length_limits(plan);
        let examples = self.examples(corpus, plan, epoch);
        corpus.batches_by(examples, plan.limits, plan.seed, |pair| {
            corpus.fitting_lengths(pair, limits)
        })
    }

    /// Those of the training split, if each epoch has other pairs.
    pub(super) fn batches_of_epoch(&self, plan: &SplitPlan<'_>, epoch: u32) -> Option<Batches> {
        self.mixture.as_ref().map(|_| self.batches(self.corpus(plan.name), plan, epoch))
    }

    /// The ids of a job's sentences. Each ends in `</s>`.
    pub fn sentences(&self, job: &Job<'_>) -> Sides<Vec<Vec<u32>>> {
        let corpus = &self.splits[job.split];
        Sides {
            source: job.examples.iter().map(|&pair| corpus.source(pair)).collect(),
            target: job.examples.iter().filter_map(|&pair| corpus.target(pair)).collect(),
        }
    }

    /// For each of a job's sentences, the index of its direction.
    pub(super) fn directions_of(&self, job: &Job<'_>) -> Vec<usize> {
        let corpus = &self.splits[job.split];
        job.examples.iter().map(|&pair| corpus.direction(pair)).collect()
    }

    pub(super) fn corpus(&self, split: &str) -> &ParallelCorpus {
        &self.splits[split]
    }

    pub(super) fn lengths(&self, split: &str, pair: u32) -> Sides<usize> {
        self.splits[split].lengths(pair).into()
    }
}
