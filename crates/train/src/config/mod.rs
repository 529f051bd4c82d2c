//! What a run is: its typed options, and the flags and recipes that fill them.

mod batching;
mod checkpointing;
mod distributed;
mod ema;
mod fairseq_flags;
pub mod flags;
mod from_flags;
mod idle_flags;
mod log;
mod music;
mod numbers;
mod optimization;
mod recipe;
mod run_spec;
mod schedule;
mod task;
mod training;
mod working_defaults;

pub use self::log::{LogFormat, LogOptions};
pub use batching::BatchOptions;
pub use checkpointing::{BestOptions, CheckpointOptions, ValidationOptions};
pub use distributed::{DistributedOptions, Host};
pub use ema::EmaOptions;
pub use music::MusicOptions;
pub use numbers::PerEpoch;
pub use optimization::{AdamOptions, LossScaleOptions, MuonOptions, OptimizerOptions};
pub use run_spec::RunSpec;
pub use schedule::{ScheduleOptions, Scheduler};
pub use task::{
    BleuOptions, EvaluationOptions, MixingOptions, SubwordSamplingOptions, TaskOptions,
};
pub use training::TrainOptions;
pub(crate) use working_defaults::{
    BatchSize, Choices, Tuning, USUAL_EPOCHS, WorkingDefaults, keep_course,
};
