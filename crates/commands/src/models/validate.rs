//! `validate`.

use std::path::PathBuf;

use ferroseq_model::{ComputeOptions, ModelOptions, Result, Settings};
use ferroseq_train::{
    BatchOptions, Observer, Registry, StoredTask, TaskOptions, validate_with_seed,
};

use crate::PositionLimits;

/// Measuring a model's loss on some splits.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Validate {
    /// The data, as for `train`
    pub data: PathBuf,
    /// The splits to measure, separated by commas; of MIDI files, `all` is every song
    #[arg(long, value_name = "NAMES", default_value = "valid")]
    pub valid_subset: String,
    /// The trained model.
    #[command(flatten)]
    pub model: ModelOptions,
    /// Decides the masks of binarised music and of speech, in place of the checkpoint's seed
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Limits on length.
    #[command(flatten)]
    pub limits: PositionLimits,
    /// The task's flags.
    #[command(flatten)]
    pub task: TaskOptions,
    /// The size of a batch.
    #[command(flatten)]
    pub batching: BatchOptions,
    /// The device and the precision.
    #[command(flatten)]
    pub compute: ComputeOptions,
    #[arg(skip)]
    added_flags: Settings,
}

impl Validate {
    /// Of the model in one file, on the split `valid` of `data`.
    pub fn new(data: impl Into<PathBuf>, model: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            valid_subset: "valid".to_owned(),
            model: ModelOptions::new(model),
            seed: None,
            limits: PositionLimits::default(),
            task: TaskOptions::default(),
            batching: BatchOptions::default(),
            compute: ComputeOptions::default(),
            added_flags: Settings::default(),
        }
    }

    /// Gives an added task or criterion these `flags`, in place of the checkpoint's.
    pub fn set_flags(&mut self, flags: &impl serde::Serialize) {
        self.added_flags.extend(Settings::with_nulls(flags));
    }

    /// Gives `observer` a record for each split.
    pub fn run(&self, registry: &Registry, observer: &mut dyn Observer) -> Result<()> {
        let compute = self.compute.open()?;
        let mut model = self.model.clone();
        // An extension may have had such a flag before the program did.
        model.ema.use_ema &= !self.added_flags.contains("use_ema");
        let mut file = model.open_one()?;
        registry.adopt(&mut file);
        self.task.languages.many.complete(file.description_mut())?;
        let task = StoredTask {
            data: &self.data,
            options: &self.task,
            added_flags: &self.added_flags,
            max_lengths: self.limits.max_lengths(),
        };
        let mut task = registry.stored_task(&file, task)?;
        validate_with_seed(
            &mut *task,
            &file,
            &self.valid_subset,
            &self.batching,
            self.seed,
            &compute,
            observer,
        )
    }
}
