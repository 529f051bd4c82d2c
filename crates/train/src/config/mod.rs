//! What a run is: its typed options, and the flags and recipes that fill them.

mod batching;
mod checkpointing;
mod distributed;
mod fairseq_flags;
pub mod flags;
mod from_flags;
mod idle_flags;
mod log;
mod numbers;
mod optimization;
mod recipe;
mod run_spec;
mod task;
mod training;
mod working_defaults;

pub use self::log::{LogFormat, LogOptions};
pub use batching::BatchOptions;
pub use checkpointing::{BestOptions, CheckpointOptions, ValidationOptions};
pub use distributed::DistributedOptions;
pub use numbers::PerEpoch;
pub use optimization::{
    AdamOptions, LossScaleOptions, OptimizerOptions, ScheduleOptions, Scheduler,
};
pub use run_spec::RunSpec;
pub use task::{BleuOptions, EvaluationOptions, MusicOptions, TaskOptions};
pub use training::TrainOptions;
pub(crate) use working_defaults::{BatchSize, Choices, USUAL_EPOCHS, WorkingDefaults, keep_course};
