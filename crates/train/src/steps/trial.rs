//! Finding out, before the first update, how large a micro-batch fits in memory.

use std::cmp::Reverse;

use ferroseq_data::Batches;
use ferroseq_kernels::{hold_back_gpu_memory, release_idle_gpu_memory};
use ferroseq_model::{DropoutSeed, Parameters, Pass};

use super::accumulator::Accumulator;
use super::micro_batches::{Joined, MicroBatcher, cost};
use crate::{Job, Result, Task};

/// A split to try.
pub(crate) struct Trial<'a> {
    pub(crate) split: &'a str,
    pub(crate) batches: &'a Batches,
    /// For the training split, the most batches that a rank has in one update.
    pub(crate) update_freq: Option<usize>,
}

impl Trial<'_> {
    /// Tries the split's costliest example and, in training, the costliest job that an update may
    /// have, and lowers the batcher's limit until they fit. Nothing is learned from them.
    pub(crate) fn run(
        &self,
        task: &dyn Task,
        parameters: &Parameters,
        batcher: &mut MicroBatcher,
    ) -> Result<()> {
        let all = self.batches.iter().flatten().copied();
        let example = all
            .max_by_key(|&example| (task.size(self.split, example).activations, example))
            .unwrap_or_default();
        let device = &parameters.compute().device;
        if device.is_cpu() {
            // Validation keeps one layer's activations at a time, which is a fraction.
            let share = if self.update_freq.is_some() { 1 } else { 2 };
            if cost(task, self.split, &[example]) / share > batcher.limit {
                return Err(batcher.refusal(task, self.split, example));
            }
            return Ok(());
        }
        self.run_on_gpu(task, parameters, batcher, example)?;
        if let Some(held) = hold_back_gpu_memory(device)? {
            self.run_on_gpu(task, parameters, batcher, example)?;
            drop(held);
            release_idle_gpu_memory(device)?;
        }
        batcher.has_retried = false;
        Ok(())
    }

    /// Whether the batcher has to cut a batch.
    pub(crate) fn has_cut_batch(&self, task: &dyn Task, batcher: &MicroBatcher) -> bool {
        self.batches.iter().any(|batch| cost(task, self.split, batch) > batcher.limit)
    }

    fn run_on_gpu(
        &self,
        task: &dyn Task,
        parameters: &Parameters,
        batcher: &mut MicroBatcher,
        example: u32,
    ) -> Result<()> {
        let accumulator = Accumulator::new(task, parameters.compute())?;
        let alone = [example];
        let mut job =
            Job::new(self.split, &alone, 1, Pass::inference(parameters), &accumulator.of_task);
        let mut tried = Vec::new();
        if let Some(update_freq) = self.update_freq {
            job.pass = Pass::training(parameters, DropoutSeed { seed: 0, update: 0 });
            job.loss_scale = Some(1.0);
            loop {
                let joined = self.costliest_job(task, update_freq, batcher.join_limit(task));
                tried = joined.examples;
                if batcher
                    .run_joined(task, &Job { examples: &tried, ..job }, joined.largest_batch)?
                    .is_some()
                {
                    break;
                }
            }
        }
        if !tried.contains(&example) {
            while batcher.run(task, &job)?.is_none() {}
        }
        Ok(parameters.gradients()?.zero_set()?)
    }

    /// The costliest batch, and as many examples of the next costliest as could be joined to it.
    fn costliest_job(&self, task: &dyn Task, update_freq: usize, join_limit: usize) -> Joined {
        let mut batches: Vec<&[u32]> = self.batches.iter().collect();
        batches.sort_by_cached_key(|batch| Reverse(cost(task, self.split, batch)));
        let mut examples = batches.first().map_or(Vec::new(), |batch| batch.to_vec());
        let largest_batch = cost(task, self.split, &examples);
        let mut sum = largest_batch;
        let others = batches.into_iter().take(update_freq).skip(1).flatten();
        examples.extend(others.take_while(|&&example| {
            sum += task.size(self.split, example).activations;
            sum <= join_limit
        }));
        Joined { examples, largest_batch }
    }
}
