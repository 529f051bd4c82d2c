//! Gradient accumulation: running an update's batches, on every rank, until all have succeeded.

use std::time::Duration;

use ferroseq_data::Batches;
use ferroseq_kernels::add_sum_of_squares;
use ferroseq_model::{DropoutSeed, Parameters, Pass, Weight};
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::micro_batches::{Joined, MicroBatcher, say_that_memory_is_short};
use crate::distributed::{GradientAllReduce, ProcessGroup};
use crate::logging::Reporter;
use crate::tasks::Drawn;
use crate::{Job, Outcome, Prepared, Result, Task, Totals};

/// A rank may have to wait for rank 0 to save a large checkpoint.
const LONGEST_ALL_REDUCE: Duration = Duration::from_secs(1800);

/// The work of one update.
pub(crate) struct Update<'a> {
    pub(crate) split: &'a str,
    pub(crate) batches: &'a Batches,
    /// The indices of its batches, over all ranks, and of those of the update after it.
    pub(crate) indices: &'a [usize],
    pub(crate) next_indices: &'a [usize],
    /// For each of the `indices`.
    pub(crate) drawn: &'a [Option<Drawn>],
    pub(crate) epoch: u32,
    pub(crate) seed: DropoutSeed,
    pub(crate) loss_scale: f64,
}

/// What the gradients in the flat buffer were summed from.
pub(crate) struct Gradients {
    pub(crate) totals: Totals,
    /// The sum of their squares, for the trainable weights.
    pub(crate) squares: f32,
    pub(crate) micro_batches: usize,
}

/// What a rank tells the others of its attempt at an update, so that all decide alike.
#[derive(Serialize, Deserialize)]
struct Report {
    totals: Totals,
    /// The bits of the all-reduced gradient's sum of squares.
    squares: u32,
    micro_batches: usize,
    is_complete: bool,
    interruption: Option<String>,
    seconds: f64,
}

pub(crate) struct Accumulation<'a> {
    task: &'a dyn Task,
    pub(crate) batcher: MicroBatcher,
    has_run_short: bool,
    has_checked_weights: bool,
    /// This rank's first job of the next update.
    ahead: Option<Prepared>,
    /// Why some rank was asked to stop, as all have last heard.
    pub(crate) interruption: Option<String>,
    /// How long rank 0 has trained, as all have last heard.
    pub(crate) seconds: f64,
}

impl<'a> Accumulation<'a> {
    pub(crate) fn new(task: &'a dyn Task, batcher: MicroBatcher) -> Self {
        Self {
            task,
            batcher,
            has_run_short: false,
            has_checked_weights: false,
            ahead: None,
            interruption: None,
            seconds: 0.0,
        }
    }

    /// Warns, once, that batches are being cut.
    pub(crate) fn note_short_memory(&mut self) {
        if !std::mem::replace(&mut self.has_run_short, true) {
            say_that_memory_is_short();
        }
    }

    /// Sums the gradients of the batches, again in smaller micro-batches for as long as any rank runs
    /// out of memory. The result is `None` if the run is interrupted first.
    pub(crate) fn run(
        &mut self,
        update: &Update<'_>,
        parameters: &Parameters,
        group: &ProcessGroup,
        reporter: &Reporter<'_>,
    ) -> Result<Option<Gradients>> {
        // A lower limit holds for this update only, so that a resumed run cuts the same micro-batches.
        let mut batcher = self.batcher;
        // A GPU's second try cuts as its first did.
        let mut tries_alike = !parameters.compute().device.is_cpu();
        loop {
            let report = self.attempt(update, parameters, group, reporter, &mut batcher)?;
            let reports = group.all_gather(report)?;
            self.interruption = reports.iter().find_map(|report| report.interruption.clone());
            self.seconds = reports[0].seconds;
            if reports.iter().all(|report| report.is_complete) {
                let squares = f32::from_bits(reports[0].squares);
                let mut gradients =
                    Gradients { totals: Totals::default(), squares, micro_batches: 0 };
                for report in reports {
                    gradients.totals.add(report.totals);
                    gradients.micro_batches += report.micro_batches;
                }
                return Ok(Some(gradients));
            }
            self.ahead = None;
            parameters.gradients()?.zero_set()?;
            if self.interruption.is_some() {
                return Ok(None);
            }
            if !std::mem::take(&mut tries_alike) {
                self.note_short_memory();
            }
        }
    }

    /// Runs this rank's shard, and joins the all-reduce however far it got. On a GPU it also prepares
    /// its first job of the next update, before it waits.
    fn attempt(
        &mut self,
        update: &Update<'_>,
        parameters: &Parameters,
        group: &ProcessGroup,
        reporter: &Reporter<'_>,
        batcher: &mut MicroBatcher,
    ) -> Result<Report> {
        let accumulator = Accumulator::new(self.task, parameters.compute())?;
        let all_reduce = GradientAllReduce::new(group, parameters)?;
        let pass = Pass::training(parameters, update.seed);
        let mut job = Job::new(update.split, &[], update.epoch, pass, &accumulator.of_task);
        job.loss_scale = Some(update.loss_scale as f32);
        let jobs_of = |indices: &[usize], batcher: &MicroBatcher| {
            let batches = group.shard(indices).map(|&index| update.batches.get(index));
            batcher.join(self.task, update.split, batches)
        };
        let layers_done = |first| all_reduce.layers_done(first);
        let shard = jobs_of(update.indices, batcher);
        // A task that draws joins no batches, so its jobs are its batches.
        let mut drawn = group.shard(update.drawn);
        let ahead = self.ahead.take();
        let mut outcome = Outcome::default();
        let mut done = 0;
        batcher.runs = 0;
        while done < shard.len() && reporter.observer.interruption().is_none() {
            group.check_alive()?;
            let mut job = Job { examples: &shard[done].examples, ..job };
            job.drawn = drawn.next().and_then(Option::as_ref);
            if done == 0 {
                job.prepared = ahead.as_ref();
            }
            if done + 1 == shard.len() && all_reduce.overlaps() {
                job.pass.on_layers_done = Some(&layers_done);
            }
            let Some(more) = batcher.run_joined(self.task, &job, shard[done].largest_batch)? else {
                break;
            };
            outcome += more;
            done += 1;
        }
        let is_complete = done == shard.len();
        if is_complete && done > 0 && !std::mem::replace(&mut self.has_checked_weights, true) {
            parameters.check_gradients()?;
        }
        if !parameters.compute().device.is_cpu()
            && let Some(Joined { examples, .. }) =
                jobs_of(update.next_indices, &self.batcher).first()
        {
            // A fault here comes again, and is dealt with, when the batch is run.
            self.ahead = self.task.prepare(&Job { examples, ..job }).ok().flatten();
        }
        // An upload may block, so it must not stand behind an all-reduce that waits for another rank.
        all_reduce.finish()?;
        for range in parameters.layout().ranges(Weight::is_trainable) {
            let gradients = parameters.gradients()?.narrow(0, range.start, range.len())?;
            add_sum_of_squares(&gradients, &accumulator.squares)?;
        }
        group.wait(LONGEST_ALL_REDUCE)?;
        let (totals, squares) = accumulator.read(outcome)?;
        Ok(Report {
            totals,
            squares: squares.to_bits(),
            micro_batches: batcher.runs,
            is_complete,
            interruption: reporter.observer.interruption(),
            seconds: reporter.seconds(),
        })
    }
}
