//! What the loop needs of a task.

use std::f64::consts::LN_2;

use ferroseq_data::{BatchLimits, Batches, Confusion, Draws, Overlong};
use ferroseq_model::{Description, Layout};

use super::{Drawn, Job, Outcome, Prepared, Totals, Visiting};
use crate::{Meters, Result};

/// A kind of data, a model for it and a loss.
pub trait Task {
    /// What checkpoints should say of the model.
    fn description(&self) -> Description;

    /// The model's weights.
    fn layout(&self) -> &Layout;

    /// Opens and checks a split, and cuts it into batches.
    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches>;

    /// New batches for an `epoch` of the training split, in place of those that [`load`](Self::load)
    /// gave for the first. They must depend on nothing but the plan and the epoch, since every rank
    /// and a resumed run make them again.
    fn batches_of_epoch(&self, _plan: &SplitPlan<'_>, _epoch: u32) -> Result<Option<Batches>> {
        Ok(None)
    }

    /// Adds a batch's losses to the job's accumulator and, in training, their gradients to the weights'.
    fn run(&self, job: &Job<'_>) -> Result<Outcome>;

    /// How large an example of a loaded split is. With it, the costliest batch is tried first, and
    /// one that does not fit in memory is cut into even micro-batches.
    fn size(&self, _split: &str, _example: u32) -> Size {
        Size { tokens: 1, activations: 1 }
    }

    /// Whether several batches may be run as one, which a GPU does faster. That is so if no example's
    /// loss depends on the others in its batch or on their order, and no padding is computed.
    fn can_join_batches(&self) -> bool {
        false
    }

    /// Does the host's part of a job to come, while a GPU is still busy with the one before.
    fn prepare(&self, _job: &Job<'_>) -> Result<Option<Prepared>> {
        Ok(None)
    }

    /// What a batch takes from the run's one generator, which is saved with the run.
    #[doc(hidden)]
    fn draw(&self, _: Visiting<'_>, _examples: &[u32], _generator: &mut Draws) -> Option<Drawn> {
        None
    }

    /// Says which `examples` this rank runs next, in their order, so that they can be decoded meanwhile.
    #[doc(hidden)]
    fn read_ahead(&self, _: Visiting<'_>, _examples: &mut dyn Iterator<Item = u32>) {}

    /// How many sums [`run`](Self::run) keeps in [`Job::accumulator`]. By default there is one, the loss.
    fn accumulator_size(&self) -> usize {
        #[expect(deprecated, reason = "a task may implement the old name")]
        self.tally_size()
    }

    /// The same.
    #[deprecated(note = "renamed to `accumulator_size`")]
    fn tally_size(&self) -> usize {
        1
    }

    /// Adds the totals of one update, or of one validation batch, to the meters. By default the first
    /// sum is a loss in nats, and is measured in bits for each unit of the sample size.
    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        if let Some(&loss) = totals.sums.first() {
            meters.add("loss", f64::from(loss) / LN_2, totals.counts.sample_size as f64);
        }
    }

    /// The task's part of a record in the log, rounded for printing. Its keys must be there even
    /// for empty meters, so that `--best-checkpoint-metric` can be checked before training.
    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        vec![meters.entry("loss", 3)]
    }

    /// The confusion matrix of a validation, if the task has one.
    #[doc(hidden)]
    fn confusion(&self, _meters: &Meters) -> Option<Confusion> {
        None
    }
}

/// How large an example is.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Size {
    /// Its tokens, on its longer side.
    pub tokens: usize,
    /// About how many values training holds at once for it.
    pub activations: usize,
}

impl Size {
    /// An example of so many `tokens`, for which training holds so many `activations`.
    pub fn new(tokens: usize, activations: usize) -> Self {
        Self { tokens, activations }
    }
}

/// How a split is to be batched.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SplitPlan<'a> {
    /// The split's name.
    pub name: &'a str,
    /// Whether it is trained on; then no example may be longer than a batch.
    pub is_training: bool,
    /// Whether `NAME1`, `NAME2` and so on are appended.
    pub combine: bool,
    /// The size of a batch.
    pub limits: BatchLimits,
    /// What becomes of an example that is too long.
    pub overlong: Overlong,
    /// The run's seed.
    pub seed: u32,
}

impl SplitPlan<'_> {
    /// The most tokens that the size of a batch allows an example.
    pub(crate) fn longest_example(&self) -> usize {
        match self.limits.max_tokens {
            Some(limit) if self.is_training => limit,
            _ => usize::MAX,
        }
    }
}
