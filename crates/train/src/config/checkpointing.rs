//! The flags of validating, saving and restoring.

use std::path::PathBuf;

use super::numbers::{check_positive, positive};
use crate::{Error, Result};

/// When and on what a run validates.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Validation")]
#[non_exhaustive]
pub struct ValidationOptions {
    /// The splits to validate on, separated by commas; the first decides what is best
    #[arg(long, value_name = "NAMES", default_value = "valid")]
    pub valid_subset: String,
    /// Append NAME1, NAME2 and so on to each validation split
    #[arg(long, alias = "combine-val")]
    pub combine_valid_subsets: bool,
    /// Validate every this many epochs
    #[arg(long, value_name = "N", default_value_t = Self::default().validate_interval, value_parser = clap::value_parser!(u32).range(1..))]
    pub validate_interval: u32,
    /// Also validate every this many updates
    #[arg(long, value_name = "N", default_value_t = Self::default().validate_interval_updates)]
    pub validate_interval_updates: u64,
    /// Do not validate, or save by updates, before this update
    #[arg(long, value_name = "N", default_value_t = Self::default().validate_after_updates)]
    pub validate_after_updates: u64,
    /// Never validate
    #[arg(long)]
    pub disable_validation: bool,
    /// --max-tokens for validation
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_tokens_valid: Option<usize>,
    /// --batch-size for validation
    #[arg(long, alias = "max-sentences-valid", value_name = "N", value_parser = positive)]
    pub batch_size_valid: Option<usize>,
    /// Validate only up to the batch with this index, from 0
    #[arg(long, alias = "nval", value_name = "N")]
    pub max_valid_steps: Option<usize>,
    /// What counts as best.
    #[command(flatten)]
    #[serde(flatten)]
    pub best: BestOptions,
    /// Stop after this many validations without improvement; -1 never does
    #[arg(long, value_name = "N", default_value_t = Self::default().patience)]
    pub patience: i64,
}

impl Default for ValidationOptions {
    fn default() -> Self {
        Self {
            valid_subset: "valid".to_owned(),
            combine_valid_subsets: false,
            validate_interval: 1,
            validate_interval_updates: 0,
            validate_after_updates: 0,
            disable_validation: false,
            max_tokens_valid: None,
            batch_size_valid: None,
            max_valid_steps: None,
            best: BestOptions::default(),
            patience: -1,
        }
    }
}

impl ValidationOptions {
    pub(super) fn check(&self) -> Result<()> {
        check_positive("validate_interval", [self.validate_interval])?;
        check_positive("max_tokens_valid", self.max_tokens_valid)?;
        check_positive("batch_size_valid", self.batch_size_valid)
    }
}

/// Which validation counts as the best.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct BestOptions {
    /// The value of the validation record that decides what is best
    #[arg(long, value_name = "KEY", default_value = "loss")]
    pub best_checkpoint_metric: String,
    /// More of that value is better
    #[arg(long)]
    pub maximize_best_checkpoint_metric: bool,
}

impl Default for BestOptions {
    fn default() -> Self {
        Self { best_checkpoint_metric: "loss".to_owned(), maximize_best_checkpoint_metric: false }
    }
}

impl BestOptions {
    /// Whether it is chrF, of all directions or of one, of which more is always better.
    pub(crate) fn is_by_chrf(&self) -> bool {
        self.best_checkpoint_metric == "chrf" || self.best_checkpoint_metric.starts_with("chrf_")
    }

    /// Whether score `a` is better than score `b`.
    pub(crate) fn beats(&self, a: f64, b: f64) -> bool {
        if self.maximize_best_checkpoint_metric { a > b } else { a < b }
    }

    pub(crate) fn better_of(&self, a: f64, b: f64) -> f64 {
        if self.beats(a, b) { a } else { b }
    }
}

/// What a run starts from, and which checkpoints it saves and keeps.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Checkpoints")]
#[non_exhaustive]
pub struct CheckpointOptions {
    /// The folder for checkpoints; a run resumes from the last one there
    #[arg(long, value_name = "DIR", default_value = "checkpoints")]
    #[serde(skip)]
    pub save_dir: PathBuf,
    /// Continue from this checkpoint, ours or fairseq's
    #[arg(long, value_name = "FILE")]
    pub restore_file: Option<PathBuf>,
    /// Continue from this checkpoint, unless the save folder has a last one
    #[arg(long, value_name = "FILE", conflicts_with = "finetune_from_model")]
    pub continue_once: Option<PathBuf>,
    /// Start from this model's weights, unless the save folder has a last checkpoint
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reset_optimizer", "reset_dataloader", "reset_lr_scheduler", "reset_meters"])]
    pub finetune_from_model: Option<PathBuf>,
    /// The source dictionary that a .pt to fine-tune was trained with, if the data has another
    #[arg(long, value_name = "FILE", requires = "finetune_from_model")]
    pub old_srcdict: Option<PathBuf>,
    /// The target dictionary that it was trained with
    #[arg(long, value_name = "FILE", requires = "finetune_from_model")]
    pub old_tgtdict: Option<PathBuf>,
    /// Do not restore the optimiser's state or the count of updates
    #[arg(long)]
    pub reset_optimizer: bool,
    /// Do not restore the epoch or the position in it
    #[arg(long)]
    pub reset_dataloader: bool,
    /// Accepted; the rate always follows from the flags and the count of updates
    #[arg(long)]
    pub reset_lr_scheduler: bool,
    /// Do not restore the best score or the log's running sums
    #[arg(long)]
    pub reset_meters: bool,
    /// Save every this many epochs
    #[arg(long, value_name = "N", default_value_t = Self::default().save_interval, value_parser = clap::value_parser!(u32).range(1..))]
    pub save_interval: u32,
    /// Also validate and save every this many updates
    #[arg(long, value_name = "N", default_value_t = Self::default().save_interval_updates)]
    pub save_interval_updates: u64,
    /// Keep only this many of those; -1 keeps all
    #[arg(long, value_name = "N", default_value_t = Self::default().keep_interval_updates)]
    pub keep_interval_updates: i64,
    /// But keep those whose update is a multiple of this
    #[arg(long, value_name = "N", default_value_t = Self::default().keep_interval_updates_pattern)]
    pub keep_interval_updates_pattern: i64,
    /// Keep only this many epochs' checkpoints; -1 keeps all
    #[arg(long, value_name = "N", default_value_t = Self::default().keep_last_epochs)]
    pub keep_last_epochs: i64,
    /// Also keep this many best checkpoints, named by their scores
    #[arg(long, value_name = "N", default_value_t = Self::default().keep_best_checkpoints)]
    pub keep_best_checkpoints: i64,
    /// Save nothing
    #[arg(long)]
    pub no_save: bool,
    /// Save no checkpoint for each epoch
    #[arg(long)]
    pub no_epoch_checkpoints: bool,
    /// Save no checkpoint_last, so that the run cannot be resumed
    #[arg(long)]
    pub no_last_checkpoints: bool,
    /// Leave the optimiser's state out of checkpoints
    #[arg(long)]
    pub no_save_optimizer_state: bool,
    /// Added to the name of each checkpoint
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    pub checkpoint_suffix: String,
}

impl Default for CheckpointOptions {
    fn default() -> Self {
        Self {
            save_dir: "checkpoints".into(),
            restore_file: None,
            continue_once: None,
            finetune_from_model: None,
            old_srcdict: None,
            old_tgtdict: None,
            reset_optimizer: false,
            reset_dataloader: false,
            reset_lr_scheduler: false,
            reset_meters: false,
            save_interval: 1,
            save_interval_updates: 0,
            keep_interval_updates: -1,
            keep_interval_updates_pattern: -1,
            keep_last_epochs: -1,
            keep_best_checkpoints: -1,
            no_save: false,
            no_epoch_checkpoints: false,
            no_last_checkpoints: false,
            no_save_optimizer_state: false,
            checkpoint_suffix: String::new(),
        }
    }
}

impl CheckpointOptions {
    /// The `--reset-*` flags that are given.
    pub(crate) fn resets(&self) -> Vec<&'static str> {
        let flags = [
            ("--reset-optimizer", self.reset_optimizer),
            ("--reset-dataloader", self.reset_dataloader),
            ("--reset-lr-scheduler", self.reset_lr_scheduler),
            ("--reset-meters", self.reset_meters),
        ];
        flags.into_iter().filter(|&(_, is_given)| is_given).map(|(flag, _)| flag).collect()
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.finetune_from_model.is_some() {
            let mut others = self.resets();
            others.extend(self.continue_once.is_some().then_some("--continue-once"));
            if let Some(other) = others.first() {
                return Err(Error::settings(
                    format!("--finetune-from-model cannot be used with {other}"),
                    "give one of them",
                ));
            }
        } else if self.old_srcdict.is_some() || self.old_tgtdict.is_some() {
            return Err(Error::settings(
                "--old-srcdict and --old-tgtdict apply only to --finetune-from-model",
                "add that, or leave them out",
            ));
        }
        check_positive("save_interval", [self.save_interval])
    }
}
