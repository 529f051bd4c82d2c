//! The data of any task on sentence pairs.

use std::collections::HashMap;

use ferroseq_data::{Batches, DataFolder, Dictionary, LengthLimits, ParallelCorpus, Sides};
use ferroseq_model::{DICTIONARY_ROLES, Description};

use crate::{Job, Result, SplitPlan, TaskRequest};

/// The folder that `preprocess` wrote, for a task of your own: fairseq's batches, checked ids, and
/// what a checkpoint needs to know of the text.
pub struct SentencePairs {
    pub(super) folder: DataFolder,
    /// The languages, the dictionaries, the tokenizers and the training data's fingerprint.
    pub(super) text: Description,
    pub(super) max_lengths: Sides<usize>,
    pub(super) truncates_sources: bool,
    splits: HashMap<String, ParallelCorpus>,
}

impl TaskRequest<'_> {
    /// Opens the command's data, in the direction and with the tokenizers that its flags give.
    pub fn sentence_pairs(&self) -> Result<SentencePairs> {
        let folder = self.options.languages.open(self.data, self.settings)?;
        let mut text = Description::default();
        if let Some(file) = self.file {
            text.tokenizers = file.description().tokenizers.clone();
        }
        text.take_text_from(Some(&folder), &self.options.tokenizers)?;
        Ok(SentencePairs {
            folder,
            text,
            max_lengths: self.max_lengths,
            truncates_sources: false,
            splits: HashMap::new(),
        })
    }
}

impl SentencePairs {
    /// The `source` and `target` dictionaries, as [`TaskRequest::model`] takes them.
    pub fn dictionaries(&self) -> [(&str, &Dictionary); 2] {
        let [source, target] = self.folder.dictionaries();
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

    /// Opens and checks a split, for [`Task::load`](crate::Task::load).
    pub fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        let mut corpus = if plan.combine {
            self.folder.combined_split(plan.name)?
        } else {
            self.folder.split(plan.name)?
        };
        corpus.require_targets()?;
        if self.truncates_sources {
            corpus.truncate_sources(self.max_lengths.source);
        }
        let longest = plan.longest_example();
        let lengths = LengthLimits {
            source: self.max_lengths.source.min(longest),
            target: self.max_lengths.target.min(longest),
            overlong: plan.overlong,
        };
        let batches =
            corpus.batches(self.folder.dictionaries(), lengths, plan.limits, plan.seed)?;
        if plan.is_training {
            self.text.settings.set("train_data", corpus.fingerprint());
        }
        // A split that is both trained and validated on was first loaded with its further parts.
        self.splits.entry(plan.name.to_owned()).or_insert(corpus);
        Ok(batches)
    }

    /// The ids of a job's sentences. Each ends in `</s>`.
    pub fn sentences(&self, job: &Job<'_>) -> Sides<Vec<Vec<u32>>> {
        let corpus = &self.splits[job.split];
        Sides {
            source: job.examples.iter().map(|&pair| corpus.source(pair)).collect(),
            target: job.examples.iter().filter_map(|&pair| corpus.target(pair)).collect(),
        }
    }

    pub(super) fn corpus(&self, split: &str) -> &ParallelCorpus {
        &self.splits[split]
    }

    pub(super) fn lengths(&self, split: &str, pair: u32) -> Sides<usize> {
        self.splits[split].lengths(pair).into()
    }
}
