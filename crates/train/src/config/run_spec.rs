//! The whole of a run, as one typed value.

use std::path::PathBuf;

use ferroseq_model::{ArchitectureOptions, ComputeOptions, Settings};

use super::{LogOptions, TaskOptions, TrainOptions};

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
        }
    }

    /// Gives an added family, task, criterion or optimiser its `flags`: the struct that it was
    /// registered with.
    pub fn set_flags(&mut self, flags: &impl serde::Serialize) {
        self.added_flags.extend(Settings::with_nulls(flags));
    }
}
