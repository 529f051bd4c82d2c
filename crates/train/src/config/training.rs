//! The options of the training loop, under fairseq's names and with its defaults.

use ferroseq_model::Settings;

use super::numbers::{NOT_NEGATIVE, PerEpoch, at_least_zero, check_positive, counts};
use super::{
    BatchOptions, CheckpointOptions, DistributedOptions, EmaOptions, LossScaleOptions,
    OptimizerOptions, ScheduleOptions, ValidationOptions,
};
use crate::Result;

/// Everything about a run but its task and its model. The fields that are serialised decide its
/// course: checkpoints keep them, and a resumed run lists any that have changed.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Training")]
#[non_exhaustive]
pub struct TrainOptions {
    /// Decides the starting weights, the order of the batches and dropout
    #[arg(long, value_name = "N", default_value_t = Self::default().seed)]
    pub seed: u32,
    /// The split to train on; NAME1, NAME2 and so on are appended to it
    #[arg(long, value_name = "NAME", default_value = "train")]
    pub train_subset: String,
    /// Stop after this epoch; 0 never does
    #[arg(long, value_name = "N", default_value_t = Self::default().max_epoch)]
    #[serde(skip)]
    pub max_epoch: u32,
    /// Stop after this update; 0 never does
    #[arg(long, value_name = "N", default_value_t = Self::default().max_update)]
    #[serde(skip)]
    pub max_update: u64,
    /// Stop after training for this long; 0 never does
    #[arg(long, value_name = "HOURS", default_value_t = Self::default().stop_time_hours, value_parser = at_least_zero)]
    #[serde(skip)]
    pub stop_time_hours: f64,
    /// Batches to an update; a list has one number for each epoch
    #[arg(long, value_name = "N", default_value = "1", value_parser = counts)]
    pub update_freq: PerEpoch<usize>,
    /// Leave out an epoch's last batch, and then its last update if that has too few
    #[arg(long)]
    pub skip_remainder_batch: bool,
    /// Do not shuffle the batches in this many first epochs
    #[arg(long, value_name = "N", default_value_t = Self::default().curriculum)]
    pub curriculum: u32,
    /// Do not train these weights or modules, as in encoder.embed_tokens,decoder.layers.*.fc1
    #[arg(long, value_name = "NAMES", value_delimiter = ',', action = clap::ArgAction::Set)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub freeze: Vec<String>,
    /// Train these after all, although --freeze or --lora-rank covers them
    #[arg(long, value_name = "NAMES", value_delimiter = ',', action = clap::ArgAction::Set)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfreeze: Vec<String>,
    /// Log every this many updates
    #[arg(long, value_name = "N", default_value_t = Self::default().log_interval, value_parser = clap::value_parser!(u64).range(1..))]
    #[serde(skip)]
    pub log_interval: u64,
    /// Also write the log as TensorBoard's events, into this folder
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub tensorboard_logdir: Option<std::path::PathBuf>,
    /// The size of a batch.
    #[command(flatten)]
    #[serde(flatten)]
    pub batching: BatchOptions,
    /// The optimiser.
    #[command(flatten)]
    #[serde(flatten)]
    pub optimizer: OptimizerOptions,
    /// The learning rate.
    #[command(flatten)]
    #[serde(skip)]
    pub schedule: ScheduleOptions,
    /// The average of the weights.
    #[command(flatten)]
    #[serde(skip)]
    pub ema: EmaOptions,
    /// Loss scaling.
    #[command(flatten)]
    #[serde(skip)]
    pub loss_scale: LossScaleOptions,
    /// Validation.
    #[command(flatten)]
    #[serde(skip)]
    pub validation: ValidationOptions,
    /// Saving and restoring.
    #[command(flatten)]
    #[serde(skip)]
    pub checkpoints: CheckpointOptions,
    /// Several ranks.
    #[command(flatten)]
    #[serde(skip)]
    pub distributed: DistributedOptions,
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self {
            seed: 1,
            train_subset: "train".to_owned(),
            max_epoch: 0,
            max_update: 0,
            stop_time_hours: 0.0,
            update_freq: 1.into(),
            skip_remainder_batch: false,
            curriculum: 0,
            freeze: Vec::new(),
            unfreeze: Vec::new(),
            log_interval: 100,
            tensorboard_logdir: None,
            batching: BatchOptions::default(),
            optimizer: OptimizerOptions::default(),
            schedule: ScheduleOptions::default(),
            ema: EmaOptions::default(),
            loss_scale: LossScaleOptions::default(),
            validation: ValidationOptions::default(),
            checkpoints: CheckpointOptions::default(),
            distributed: DistributedOptions::default(),
        }
    }
}

impl TrainOptions {
    /// Fails if a field has a value that its flag could not have.
    pub(crate) fn check(&self) -> Result<()> {
        NOT_NEGATIVE.check("stop_time_hours", [self.stop_time_hours])?;
        check_positive("update_freq", self.update_freq.values())?;
        check_positive("log_interval", [self.log_interval])?;
        self.batching.check()?;
        self.optimizer.check()?;
        self.schedule.check()?;
        self.ema.check()?;
        self.loss_scale.check()?;
        self.validation.check()?;
        self.checkpoints.check()?;
        self.distributed.check()
    }

    /// What decides the course of a run, but for its schedule, and not where it stops.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::of(self);
        settings.extend(Settings::of(&self.validation.best));
        settings.extend(self.ema.settings());
        settings
    }
}
