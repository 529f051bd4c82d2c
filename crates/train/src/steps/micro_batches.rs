//! Fitting an update's batches to the device: cut into micro-batches if one does not fit in memory,
//! and on a GPU joined while they do. Dropout depends on the sentence and not on the batch, so
//! either way they add up to the same update, unless there is batch norm or a sampled softmax.

use std::cmp::Reverse;

use ferroseq_kernels::{MOST_PACKED, release_idle_gpu_memory};
use ferroseq_model::{Budget, Compute, Layout, format_bytes};

use crate::{Error, ErrorKind, Job, Outcome, Result, Task};

/// Joined batches have at most so many activations, 8 GB in a half type or some 40,000 tokens of the
/// base transformer. That fills any card, so more would only take memory.
const MOST_JOINED: usize = u32::MAX as usize;

/// Cuts and joins batches to fit the memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MicroBatcher {
    /// The most activations that a micro-batch may have.
    pub(crate) limit: usize,
    /// How many it has run.
    pub(super) runs: usize,
    budget: Budget,
    /// The bytes of one activation.
    value_size: usize,
    is_on_gpu: bool,
    /// Whether it has met a lack of memory, and only emptied the GPU's pool.
    pub(super) has_retried: bool,
}

/// One or more batches, as one job.
pub(super) struct Joined {
    pub(super) examples: Vec<u32>,
    /// The activations of the costliest of them.
    pub(super) largest_batch: usize,
}

pub(super) fn cost(task: &dyn Task, split: &str, examples: &[u32]) -> usize {
    examples.iter().map(|&example| task.size(split, example).activations).sum()
}

pub(super) fn say_that_memory_is_short() {
    log::warn!(
        "out of memory for a whole batch, so large ones are run in micro-batches; no data is skipped"
    );
}

impl MicroBatcher {
    /// The `budget` is from before the model was allocated.
    pub(crate) fn within(budget: Budget, layout: &Layout, compute: &Compute) -> Self {
        let value_size = compute.dtype.size_in_bytes();
        // GEMMs pack their weights, the loss has a chunk of logits, and saving copies a weight. All
        // three take a very large one in slices.
        let room = (budget.available - budget.fixed)
            .saturating_sub(16 * layout.largest_weight().min(MOST_PACKED) + (16 << 20));
        // A GPU says when it is full, but a host that is full ends the process, so it is kept well below that.
        let limit = if compute.device.is_cpu() { room / value_size / 3 * 2 } else { usize::MAX };
        Self {
            limit,
            runs: 0,
            budget,
            value_size,
            is_on_gpu: !compute.device.is_cpu(),
            has_retried: false,
        }
    }

    /// The most activations that batches are joined up to.
    pub(super) fn join_limit(&self, task: &dyn Task) -> usize {
        if self.is_on_gpu && task.can_join_batches() { self.limit.min(MOST_JOINED) } else { 0 }
    }

    /// Each job: whole batches, joined in their order. This depends on nothing but the
    /// limit, so that a resumed run joins the same.
    pub(super) fn join<'b>(
        &self,
        task: &dyn Task,
        split: &str,
        batches: impl Iterator<Item = &'b [u32]>,
    ) -> Vec<Joined> {
        let limit = self.join_limit(task);
        let mut jobs: Vec<Joined> = Vec::new();
        let mut sum = 0;
        for batch in batches {
            let more = cost(task, split, batch);
            match jobs.last_mut() {
                Some(job) if limit > 0 && sum + more <= limit => {
                    job.examples.extend(batch);
                    job.largest_batch = job.largest_batch.max(more);
                    sum += more;
                }
                _ => {
                    jobs.push(Joined { examples: batch.to_vec(), largest_batch: more });
                    sum = more;
                }
            }
        }
        if limit > 0 {
            for job in &mut jobs {
                // Attention takes a job's long sentences as one run.
                job.examples
                    .sort_by_cached_key(|&example| Reverse(task.size(split, example).tokens));
            }
        }
        jobs
    }

    /// As [`run`](Self::run). That joined batches do not fit is no reason to cut a single one.
    pub(super) fn run_joined(
        &mut self,
        task: &dyn Task,
        job: &Job<'_>,
        largest_batch: usize,
    ) -> Result<Option<Outcome>> {
        let outcome = self.run(task, job)?;
        if outcome.is_none() && cost(task, job.split, job.examples) > largest_batch {
            self.limit = self.limit.max(largest_batch);
        }
        Ok(outcome)
    }

    /// Runs the job. If memory runs out, the result is `None`: the accumulator and the gradients are
    /// then spoilt, and the caller begins again, with a limit that may now be lower.
    pub(super) fn run(&mut self, task: &dyn Task, job: &Job<'_>) -> Result<Option<Outcome>> {
        let mut outcome = Outcome::default();
        let mut rest = job.examples;
        while !rest.is_empty() {
            let mut sum = 0;
            let fits = |&&example: &&u32| {
                sum += task.size(job.split, example).activations;
                sum <= self.limit
            };
            let mut micro_batch = *job;
            (micro_batch.examples, rest) =
                rest.split_at(rest.iter().take_while(fits).count().max(1));
            if micro_batch.examples.len() < job.examples.len() {
                micro_batch.prepared = None;
            }
            if !rest.is_empty() {
                micro_batch.pass.on_layers_done = None;
            }
            match task.run(&micro_batch) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    release_idle_gpu_memory(job.device())?;
                    // The pool may have held what a library needed, and the same cut gives the same bits.
                    if self.is_on_gpu && !std::mem::replace(&mut self.has_retried, true) {
                        return Ok(None);
                    }
                    if let &[example] = micro_batch.examples {
                        return Err(self.refusal(task, job.split, example));
                    }
                    self.limit = cost(task, job.split, micro_batch.examples) * 3 / 5;
                    return Ok(None);
                }
                result => outcome += result?,
            }
            self.runs += 1;
        }
        Ok(Some(outcome))
    }

    /// The error for an example that does not fit even alone.
    pub(super) fn refusal(&self, task: &dyn Task, split: &str, example: u32) -> Error {
        let size = task.size(split, example);
        let Budget { fixed, available, limit, .. } = self.budget;
        Error::new(
            ErrorKind::OutOfMemory,
            format!(
                "out of memory: example {} of {split} does not fit even alone; its {} tokens need at least {}, beside {} for the model, and {limit} {}",
                u64::from(example) + 1,
                size.tokens,
                format_bytes(size.activations.saturating_mul(self.value_size)),
                format_bytes(fixed),
                format_bytes(available)
            ),
            "add --checkpoint-activations, leave out long examples with --max-source-positions and --max-target-positions (for music, --tokens-per-sample), or use a smaller model",
        )
    }
}
