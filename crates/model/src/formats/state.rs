//! Where a run stands: the part of a checkpoint that is neither tensors nor settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Settings;

/// A run's position and its counters.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TrainingState {
    /// The updates done.
    pub updates: u64,
    /// The epoch that the next batch belongs to, from 1.
    pub epoch: u32,
    /// How many of that epoch's batches are done.
    pub batches_done: usize,
    /// How many batches that epoch has, if the file says.
    pub batches_in_epoch: Option<usize>,
    /// Set if the run was stopped while it validated: whether the last update had been applied.
    pub unfinished_validation: Option<bool>,
    /// Adam's step and settings, if the moments are stored.
    pub adam: Option<AdamState>,
    /// The state of any other optimiser.
    #[serde(skip_serializing_if = "Option::is_none")]
    optimizer: Option<OptimizerState>,
    /// The loss scale of an f16 run.
    pub loss_scale: Option<LossScale>,
    /// The best validation score among those at which a checkpoint was due.
    pub best: Option<f64>,
    /// The validations done.
    pub validations: u32,
    /// How long validation has not improved.
    pub patience: Option<Patience>,
    /// The sums behind this epoch's record in the log.
    pub epoch_meters: BTreeMap<String, RunningMean>,
    /// The sums behind the next record within the epoch.
    pub interval_meters: BTreeMap<String, RunningMean>,
    /// The time spent training, over all restarts.
    pub seconds: f64,
    /// The flags that began the run with another checkpoint or with something reset, if any did.
    pub origin: Option<String>,
    /// How batches were cut, if they did not fit in memory.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_batch_limit: Option<MicroBatchLimit>,
    /// Where the run's generator stands, if its task has drawn from that.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generator: Option<String>,
    /// By a weight's name, the steps that Adam has left it out of, as it does a dropped layer.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped_steps: BTreeMap<String, u64>,
}

impl Default for TrainingState {
    fn default() -> Self {
        Self {
            updates: 0,
            epoch: 1,
            batches_done: 0,
            batches_in_epoch: None,
            unfinished_validation: None,
            adam: None,
            optimizer: None,
            loss_scale: None,
            best: None,
            validations: 0,
            patience: None,
            epoch_meters: BTreeMap::new(),
            interval_meters: BTreeMap::new(),
            seconds: 0.0,
            origin: None,
            micro_batch_limit: None,
            generator: None,
            skipped_steps: BTreeMap::new(),
        }
    }
}

impl TrainingState {
    /// The optimiser's state, if its slots are stored.
    #[doc(hidden)]
    pub fn optimizer(&self) -> Option<OptimizerState> {
        self.optimizer.clone().or_else(|| self.adam.map(AdamState::general))
    }

    /// Adam's is kept in the form in which it has always been stored.
    #[doc(hidden)]
    pub fn set_optimizer(&mut self, state: Option<OptimizerState>) {
        self.adam = state.as_ref().and_then(AdamState::of_general);
        self.optimizer = if self.adam.is_some() { None } else { state };
    }
}

/// What an optimiser keeps besides its slots' tensors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OptimizerState {
    /// Its `--optimizer`.
    pub name: String,
    /// The steps taken.
    pub step: u64,
    /// The names of its slots.
    pub slots: Vec<String>,
    /// Whatever else it needs to go on.
    pub settings: Settings,
}

/// What Adam keeps besides its moments.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct AdamState {
    /// The steps taken.
    pub step: u64,
    /// How much of each moment is kept.
    pub betas: [f64; 2],
    /// Added to the root of the second moment.
    pub epsilon: f64,
    /// The decoupled weight decay.
    pub weight_decay: f64,
}

impl AdamState {
    /// The slots of its two moments, under torch's names.
    pub const SLOTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];

    fn general(self) -> OptimizerState {
        let settings = serde_json::json!({"betas": self.betas, "eps": self.epsilon, "weight_decay": self.weight_decay});
        OptimizerState {
            name: "adam".to_owned(),
            step: self.step,
            slots: Self::SLOTS.map(str::to_owned).into(),
            settings: Settings::of(&settings),
        }
    }

    /// `None` unless nothing of `state` would be lost.
    fn of_general(state: &OptimizerState) -> Option<Self> {
        let adam = Self {
            step: state.step,
            betas: state.settings.get("betas").ok()??,
            epsilon: state.settings.get("eps").ok()??,
            weight_decay: state.settings.get("weight_decay").ok()??,
        };
        (adam.general() == *state).then_some(adam)
    }
}

/// The state of dynamic loss scaling.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LossScale {
    /// What the loss is multiplied by.
    pub scale: f64,
    /// The updates since the last overflow.
    pub clean_updates: u64,
}

/// The size of a run's micro-batches, which decides the last bits of its gradients.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct MicroBatchLimit {
    /// The most values that the activations of one may have.
    pub activations: usize,
    /// Whether they were cut for the host's memory, and not for a GPU's.
    pub is_for_cpu: bool,
}

/// The state of early stopping.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Patience {
    /// The best score of any validation.
    pub best: f64,
    /// The validations since that one.
    pub stale: u32,
}

/// The two sums of a weighted mean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RunningMean {
    /// The sum of the weighted values.
    pub sum: f64,
    /// The sum of the weights.
    pub weight: f64,
}

impl RunningMean {
    /// The mean so far, or 0 of nothing.
    pub fn mean(&self) -> f64 {
        if self.weight > 0.0 { self.sum / self.weight } else { 0.0 }
    }
}
