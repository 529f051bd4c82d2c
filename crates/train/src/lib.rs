//! Training: a run's options and recipes, tasks, optimisers, checkpoints, and the loop.
//!
//! A [`RunSpec`] says what to train, a [`Registry`] has the families, tasks and optimisers that it
//! names, and an [`Observer`] is told how it goes. The loop itself knows none of them by name.
//!
//! ```
//! use ferroseq_train::{Record, Registry, RunSpec};
//!
//! # let data = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/joined");
//! let mut spec = RunSpec::new(data);
//! spec.model.arch = Some("transformer_tiny".into());
//! spec.compute.cpu = true;
//! spec.training.schedule.lr = Some(1e-3.into());
//! spec.training.batching.max_tokens = Some(300);
//! spec.training.max_epoch = 2;
//! spec.training.checkpoints.no_save = true;
//!
//! let mut records: Vec<Record> = Vec::new();
//! spec.train(&Registry::default(), &mut records)?;
//! let losses: Vec<f64> = records.iter().filter_map(|record| record.get("loss")).collect();
//! assert!(losses.last() < losses.first());
//! # Ok::<(), ferroseq_train::Error>(())
//! ```

mod checkpoint;
mod config;
mod distributed;
mod logging;
mod optim;
mod registry;
mod run;
mod steps;
mod tasks;
mod trainer;

pub use checkpoint::{Series, select_checkpoints};
pub use config::{
    AdamOptions, BatchOptions, BestOptions, BleuOptions, CheckpointOptions, DistributedOptions,
    EmaOptions, EvaluationOptions, LogFormat, LogOptions, LossScaleOptions, MixingOptions,
    MuonOptions, MusicOptions, OptimizerOptions, PerEpoch, RunSpec, ScheduleOptions, Scheduler,
    SubwordSamplingOptions, TaskOptions, TrainOptions, ValidationOptions,
};
pub use ferroseq_model::{Error, ErrorKind, Result};
pub use logging::{Meters, Observer, Progress, Record, Stage};
pub use optim::{Optimizer, Step, StepWeight};
pub use registry::{DeclaredModel, Registry, TaskRequest};
pub use run::train;
pub use steps::validate;
pub use tasks::music::Classes;
pub use tasks::translation::SentencePairs;
pub use tasks::{
    Counts, Criterion, Decoded, Job, Outcome, Prepared, Size, SplitPlan, Task, Totals,
};
pub use trainer::RunSummary;

// For ferroseq's other crates. These may change in any release.
#[doc(hidden)]
pub use {
    config::{Host, flags},
    distributed::Placement,
    registry::{StoredTask, usage_error},
    steps::validate_with_seed,
    tasks::{Drawn, Visiting, music::split_of},
};

/// The old name of [`Registry`].
#[deprecated(note = "renamed to `Registry`")]
pub type Extensions = Registry;
