//! Finding out, before the first update, how large a micro-batch fits in memory.

use ferroseq_data::Batches;
use ferroseq_model::{DropoutSeed, Parameters, Pass};

use super::accumulator::Accumulator;
use super::micro_batches::{MicroBatcher, cost};
use crate::{Job, Result, Task};

/// Tries a split's costliest example and, in training, its costliest batch. Nothing is learned from
/// them. Returns whether that batch has to be cut.
pub(crate) fn try_the_costliest(
    task: &dyn Task,
    parameters: &Parameters,
    batcher: &mut MicroBatcher,
    split: &str,
    batches: &Batches,
    is_training: bool,
) -> Result<bool> {
    let all = batches.iter().flatten().copied();
    let example = all
        .max_by_key(|&example| (task.size(split, example).activations, example))
        .unwrap_or_default();
    let batch = batches.iter().max_by_key(|batch| cost(task, split, batch)).unwrap_or_default();
    if parameters.compute().device.is_cpu() {
        // Validation keeps one layer's activations at a time, which is a fraction.
        if cost(task, split, &[example]) / if is_training { 1 } else { 2 } > batcher.limit {
            return Err(batcher.refusal(task, split, example));
        }
    } else {
        let accumulator = Accumulator::new(task, parameters.compute())?;
        let alone = [example];
        let mut job = Job::new(split, &alone, 1, Pass::inference(parameters), &accumulator.of_task);
        if is_training {
            job.pass = Pass::training(parameters, DropoutSeed { seed: 0, update: 0 });
            job.loss_scale = Some(1.0);
            while batcher.run(task, &Job { examples: batch, ..job })?.is_none() {}
        }
        if !is_training || !batch.contains(&example) {
            while batcher.run(task, &job)?.is_none() {}
        }
        parameters.gradients()?.zero_set()?;
    }
    Ok(is_training && cost(task, split, batch) > batcher.limit)
}
