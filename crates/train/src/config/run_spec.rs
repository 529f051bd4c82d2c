//! The whole of a run, as one typed value.

use std::path::PathBuf;

use ferroseq_model::{ArchitectureOptions, ComputeOptions, Settings};

use super::numbers::FINITE;
use super::recipe::RecipeRemarks;
use super::{LogOptions, TaskOptions, TrainOptions};
use crate::Result;

/// A training run. Flags, a recipe and a Rust program all make one of these. Each field of its
/// options is named as its flag is, and has that flag's default.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunSpec {
    /// The folder that `preprocess` wrote, or whatever else the task reads.
    pub data: PathBuf,
    /// The architecture, which decides the model's family, and its shape.
    pub model: ArchitectureOptions,
    /// The task and its loss.
    pub task: TaskOptions,
    /// The batches, the optimiser, the schedule, validation and checkpoints.
    pub training: TrainOptions,
    /// The device and the precision.
    pub compute: ComputeOptions,
    /// How the command line prints the run.
    pub log: LogOptions,
    /// The flags of added families, tasks, criteria and optimisers that are not left to their defaults.
    pub(crate) added_flags: Settings,
    pub(crate) recipe: RecipeRemarks,
}

impl RunSpec {
    /// A run on `data`, with every default.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            model: ArchitectureOptions::default(),
            task: TaskOptions::default(),
            training: TrainOptions::default(),
            compute: ComputeOptions::default(),
            log: LogOptions::default(),
            added_flags: Settings::default(),
            recipe: RecipeRemarks::default(),
        }
    }

    /// Settings have no place for a number that is not finite, and would take it for one not given.
    pub(crate) fn check_finite(&self) -> Result<()> {
        let Self { model, task, .. } = self;
        let numbers = [
            ("dropout", model.dropout),
            ("attention_dropout", model.attention_dropout),
            ("activation_dropout", model.activation_dropout),
            ("pooler_dropout", model.pooler_dropout),
            ("lora_alpha", model.lora_alpha),
            ("sampling_temperature", task.mixing.sampling_temperature),
            ("label_smoothing", task.label_smoothing),
            ("rdrop_alpha", task.rdrop_alpha),
            ("bpe_dropout", task.subword_sampling.bpe_dropout),
            ("unigram_alpha", task.subword_sampling.unigram_alpha),
            ("mask_prob", task.music.mask_prob),
            ("leave_unmasked_prob", task.music.leave_unmasked_prob),
            ("random_token_prob", task.music.random_token_prob),
            ("held_out", task.music.held_out),
        ];
        numbers.into_iter().try_for_each(|(key, number)| FINITE.check(key, number))
    }

    /// Gives an added family, task, criterion or optimiser its `flags`: the struct that it was
    /// registered with.
    pub fn set_flags(&mut self, flags: &impl serde::Serialize) {
        self.added_flags.extend(Settings::with_nulls(flags));
    }
}
