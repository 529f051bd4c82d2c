//! The training loop: for each epoch, update, then validate and save when that is due.

mod setup;

use std::path::PathBuf;
use std::time::Instant;

use ferroseq_data::check_mapped_files;
use ferroseq_model::{Compute, DropoutSeed, Parameters, Patience, Settings, TrainingState};

use crate::checkpoint::{Checkpointer, SaveReason, checkpoint_path, limit};
use crate::config::Choices;
use crate::distributed::ProcessGroup;
use crate::logging::{Reporter, Status, log_path};
use crate::optim::{Ema, LossScaler, Schedule, Updater};
use crate::steps::{
    self, Accumulation, Epochs, Generator, Gradients, Update, Validated, ValidationSplit, Validator,
};
use crate::tasks::Visiting;
use crate::{Error, ErrorKind, Observer, Record, Registry, Result, RunSpec, Task, TrainOptions};

/// Where a run has ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunSummary {
    /// The updates done, those of earlier processes included.
    pub updates: u64,
    /// The best value of `--best-checkpoint-metric` at which a checkpoint was due.
    pub best_score: Option<f64>,
    /// The file from which the run would go on.
    pub last_checkpoint: Option<PathBuf>,
    /// The file that has the best score.
    pub best_checkpoint: Option<PathBuf>,
    /// Why it was stopped before any of its limits.
    #[doc(hidden)]
    pub interruption: Option<String>,
    /// The updates that earlier processes had done.
    #[doc(hidden)]
    pub earlier_updates: u64,
    /// The file with the records of all of them, unless nothing is saved.
    #[doc(hidden)]
    pub log: Option<PathBuf>,
}

/// All that a run is made from.
pub(crate) struct Run<'a> {
    /// `None` for a task that the caller has made, which no recipe could repeat.
    pub(crate) spec: Option<&'a RunSpec>,
    pub(crate) task: &'a mut dyn Task,
    pub(crate) options: &'a TrainOptions,
    pub(crate) choices: Choices,
    pub(crate) compute: &'a Compute,
    pub(crate) registry: &'a Registry,
    pub(crate) added_flags: &'a Settings,
    pub(crate) observer: &'a mut dyn Observer,
}

impl Run<'_> {
    pub(crate) fn train(self) -> Result<RunSummary> {
        let placement = self.options.placement()?;
        let spec = self.spec;
        let mut trainer = Trainer::new(self, &placement)?;
        let earlier_updates = trainer.state.updates;
        let result = trainer.begin(&placement, spec).and_then(|()| trainer.train());
        trainer.group.leave(result)?;
        let saves = trainer.checkpointer.saves;
        let best = checkpoint_path(&trainer.options.checkpoints, "_best");
        Ok(RunSummary {
            best_checkpoint: (saves && trainer.state.best.is_some() && best.exists())
                .then_some(best),
            earlier_updates,
            log: saves.then(|| log_path(&trainer.options.checkpoints)),
            updates: trainer.state.updates,
            best_score: trainer.state.best,
            last_checkpoint: trainer.checkpointer.last_good,
            interruption: trainer.accumulation.interruption,
        })
    }
}

struct Trainer<'a> {
    task: &'a dyn Task,
    options: &'a TrainOptions,
    parameters: Parameters,
    /// The position and the scores. Its other fields are brought up to date when it is saved.
    state: TrainingState,
    epochs: Epochs<'a>,
    accumulation: Accumulation<'a>,
    schedule: Schedule,
    updater: Updater<'a>,
    ema: Option<Ema<'a>>,
    scaler: Option<LossScaler>,
    validation_splits: Vec<ValidationSplit>,
    checkpointer: Checkpointer<'a>,
    reporter: Reporter<'a>,
    group: ProcessGroup,
}

/// What became of an update.
#[derive(PartialEq, Eq)]
enum Updated {
    Applied,
    /// Its gradient overflowed f16, and was discarded.
    Overflowed,
    Interrupted,
}

/// What follows an update and whatever was due after it.
enum Next {
    Update,
    /// The epoch's record, and then the run stops.
    EndEpoch,
    /// The run stops at once, and the resumed run has the rest to do.
    Stop,
}

impl<'a> Trainer<'a> {
    fn train(&mut self) -> Result<()> {
        let reason = loop {
            if let Some(reason) = self.accumulation.interruption.clone() {
                break reason;
            }
            if self.state.unfinished_validation.is_none()
                && let Some(reason) =
                    self.reason_to_stop().or_else(|| self.reason_not_to_begin_epoch())
            {
                break reason;
            }
            self.train_epoch()?;
        };
        log::info!(
            "stopped after {} updates and {:.1} s: {reason}",
            self.state.updates,
            self.reporter.seconds()
        );
        Ok(())
    }

    /// Runs the rest of the current epoch, or until the run stops.
    fn train_epoch(&mut self) -> Result<()> {
        let epoch = self.state.epoch;
        if self.epochs.enter(self.task, epoch)? {
            self.keep_limit_that_cuts();
        }
        self.state.batches_in_epoch = Some(self.epochs.batches.count());
        let order = self.epochs.order(epoch);
        let mut updates = order[self.state.batches_done..]
            .chunks(self.epochs.batches_per_update(epoch))
            .peekable();
        loop {
            let was_applied = match self.state.unfinished_validation.take() {
                Some(was_applied) => was_applied,
                None => {
                    let Some(batches) = updates.next() else { break };
                    let updated =
                        self.update(batches, updates.peek().copied().unwrap_or_default())?;
                    if updated == Updated::Interrupted {
                        return self.save(SaveReason::interruption(epoch));
                    }
                    self.state.batches_done += batches.len();
                    self.report(updated == Updated::Applied)?;
                    updated == Updated::Applied
                }
            };
            let ends_epoch = self.state.batches_done == order.len();
            match self.validate_and_save(epoch, ends_epoch, was_applied)? {
                Next::Update => {}
                Next::EndEpoch => break,
                Next::Stop => return Ok(()),
            }
        }
        self.reporter.end_epoch(self.status(epoch))
    }

    /// Accumulates the gradients of some batches, checks and clips them, and takes a step.
    fn update(&mut self, indices: &[usize], next_indices: &[usize]) -> Result<Updated> {
        let started = Instant::now();
        let loss_scale = self.loss_scale().unwrap_or(1.0);
        let (split, batches) = (&*self.options.train_subset, &self.epochs.batches);
        let visiting = Visiting { split, epoch: self.state.epoch, is_training: true };
        let mut generator = Generator::of(&self.state, self.options.seed);
        let drawn =
            generator.draw(self.task, visiting, indices.iter().map(|&index| batches.get(index)));
        let coming = self.group.shard(indices).chain(self.group.shard(next_indices));
        self.task.read_ahead(visiting, &mut coming.flat_map(|&index| batches.get(index)).copied());
        let update = Update {
            split,
            batches,
            indices,
            next_indices,
            drawn: &drawn,
            epoch: self.state.epoch,
            seed: DropoutSeed { seed: self.options.seed, update: self.state.updates as u32 },
            loss_scale,
        };
        let gradients = check_mapped_files().map_err(Error::from).and_then(|()| {
            self.accumulation.run(&update, &self.parameters, &self.group, &self.reporter)
        });
        let Some(Gradients { totals, squares, micro_batches }) =
            self.unless_data_failed(gradients)?
        else {
            return Ok(Updated::Interrupted);
        };
        generator.commit(&mut self.state);

        let to_mean = 1.0 / (loss_scale * totals.counts.sample_size.max(1) as f64);
        let norm = f64::from(squares).sqrt() * to_mean;
        if !norm.is_finite() || totals.sums.iter().any(|sum| !sum.is_finite()) {
            self.discard_update()?;
            return Ok(Updated::Overflowed);
        }

        let rate = self.rate(self.state.epoch);
        let gradient_scale = to_mean * self.updater.clipping(norm);
        self.updater.move_buffers(&self.parameters, micro_batches)?;
        self.updater.step(
            &self.parameters,
            rate,
            gradient_scale,
            &steps::skipped_by_all(&drawn),
        )?;
        self.state.updates += 1;
        if let Some(ema) = &self.ema {
            ema.update(&self.parameters, self.state.updates)?;
        }
        if let Some(scaler) = &mut self.scaler {
            scaler.note_success();
        }
        self.reporter.add_update(&totals, norm, started.elapsed());
        Ok(Updated::Applied)
    }

    /// Lowers the loss scale if that may help, and else ends the run.
    fn discard_update(&mut self) -> Result<()> {
        let gradients = self.parameters.gradients()?;
        if let Some(scaler) = &mut self.scaler
            && scaler.note_overflow()
        {
            log::info!(
                "the gradient overflowed f16, so the update is discarded; the loss scale is now {}",
                scaler.state.scale
            );
            return Ok(gradients.zero_set()?);
        }
        let weights = self.parameters.layout().weights();
        if let Some(name) = steps::first_not_finite(weights, self.parameters.weights())? {
            return Err(self.checkpointer.divergence(self.state.updates, name));
        }
        let trained = weights.iter().filter(|weight| weight.is_trainable());
        let culprit = match steps::first_not_finite(trained, gradients)? {
            Some(name) => format!("the gradient of {name}"),
            None => "the loss or the gradient's norm".to_owned(),
        };
        Err(self.checkpointer.divergence(self.state.updates + 1, &culprit))
    }

    /// Does what is due after an update, by fairseq's rules.
    fn validate_and_save(
        &mut self,
        epoch: u32,
        ends_epoch: bool,
        was_applied: bool,
    ) -> Result<Next> {
        let TrainOptions { checkpoints, validation, .. } = self.options;
        let updates = self.state.updates;
        let is_late_enough = updates >= validation.validate_after_updates;
        let every_updates = |interval| was_applied && updates.is_multiple_of(interval);
        let every_epochs = |interval| ends_epoch && epoch.is_multiple_of(interval);
        let saves = every_epochs(checkpoints.save_interval)
            || every_updates(checkpoints.save_interval_updates) && is_late_enough;
        let is_due = saves && !ends_epoch
            || every_epochs(validation.validate_interval)
            || every_updates(validation.validate_interval_updates);
        let validates = is_due || self.reason_to_stop().is_some();

        let mut score = None;
        if validates && is_late_enough && !self.validation_splits.is_empty() {
            // If it is cut short, the resumed run does it instead, and so goes on as if it had not been stopped.
            self.state.unfinished_validation = Some(was_applied);
            let Some(records) = self.validate(is_due)? else {
                self.save(SaveReason::interruption(epoch))?;
                return Ok(Next::Stop);
            };
            self.state.unfinished_validation = None;
            score = self.judge(epoch, records)?;
        }
        if ends_epoch {
            self.state.epoch = epoch + 1;
            self.state.batches_done = 0;
        }

        let stops = self.reason_to_stop().is_some();
        let is_interrupted = self.accumulation.interruption.is_some();
        // fairseq loses the last epochs if they do not end on a --save-interval.
        let is_last_epoch = ends_epoch && self.reason_not_to_begin_epoch().is_some();
        if saves || stops || is_last_epoch {
            self.save(SaveReason { epoch, ends_epoch, is_due: true, score })?;
        } else if is_interrupted {
            self.save(SaveReason { ends_epoch, ..SaveReason::interruption(epoch) })?;
        }
        Ok(if stops || is_interrupted { Next::EndEpoch } else { Next::Update })
    }

    /// A record for each split, unless the run is interrupted. Unless it `is_due`, a run that does not
    /// stop here has none, so it leaves the generator alone.
    fn validate(&mut self, is_due: bool) -> Result<Option<Vec<Record>>> {
        let mut generator = Generator::of(&self.state, self.options.seed);
        let records = self.run_validation_splits(&mut generator);
        let Some(records) = self.unless_data_failed(records)? else { return Ok(None) };
        if is_due {
            generator.commit(&mut self.state);
        }
        self.state.validations += 1;
        Ok(Some(records))
    }

    fn run_validation_splits(&mut self, generator: &mut Generator) -> Result<Option<Vec<Record>>> {
        let most_batches = self
            .options
            .validation
            .max_valid_steps
            .map_or(usize::MAX, |last| last.saturating_add(1));
        let averaged = match &self.ema {
            Some(ema) => ema.for_validation(&self.parameters)?,
            None => None,
        };
        let validator = Validator {
            task: self.task,
            parameters: averaged.as_ref().unwrap_or(&self.parameters),
            group: &self.group,
            batcher: self.accumulation.batcher,
        };
        let number = self.state.validations + 1;
        let mut records = Vec::new();
        for split in &self.validation_splits {
            let interruption = || self.reporter.observer.interruption();
            match split.run(validator, generator, number, most_batches, interruption)? {
                Validated::Done(window) => records.push(split.record(self.task, &window)),
                Validated::Interrupted(reason) => {
                    self.accumulation.interruption = Some(reason);
                    return Ok(None);
                }
            }
        }
        Ok(Some(records))
    }

    /// Logs a validation's records and counts it towards patience. Returns the first split's score.
    fn judge(&mut self, epoch: u32, records: Vec<Record>) -> Result<Option<f64>> {
        let options = &self.options.validation.best;
        let metric = &options.best_checkpoint_metric;
        let score = records[0].get(metric).filter(|score| score.is_finite());
        for (index, mut record) in records.into_iter().enumerate() {
            if record.get("loss").is_some_and(|loss| !loss.is_finite()) {
                self.check_weights()?;
                return Err(self
                    .checkpointer
                    .divergence(self.state.updates, "the validation loss"));
            }
            record.epoch = Some(epoch);
            record.values.push(("num_updates".to_owned(), self.state.updates as f64));
            if index == 0
                && let Some(best) = self.state.best
            {
                record.values.push((
                    format!("best_{metric}"),
                    options.better_of(best, score.unwrap_or(best)),
                ));
            }
            self.reporter.publish(&record)?;
        }
        if let Some(score) = score {
            self.state.patience = Some(match self.state.patience {
                Some(Patience { best, stale }) if !options.beats(score, best) => {
                    Patience { best, stale: stale + 1 }
                }
                _ => Patience { best: score, stale: 0 },
            });
        }
        Ok(score)
    }

    fn save(&mut self, reason: SaveReason) -> Result<()> {
        if let Some(score) = reason.score {
            let best = self.state.best.unwrap_or(score);
            self.state.best = Some(self.options.validation.best.better_of(score, best));
        }
        self.group.compare_weights(&self.parameters)?;
        if !self.checkpointer.saves {
            return Ok(());
        }
        self.check_weights()?;
        let mut state = self.state.clone();
        self.reporter.store(&mut state, reason.ends_epoch);
        state.loss_scale = self.scaler.as_ref().map(|scaler| scaler.state);
        let mut slots = &[][..];
        if !self.options.checkpoints.no_save_optimizer_state {
            state.set_optimizer(Some(self.updater.state()));
            state.skipped_steps.clone_from(&self.updater.skipped_steps);
            slots = &self.updater.slots;
        }
        let ema = self.ema.as_ref().map(|ema| &ema.values);
        self.checkpointer.save(&self.parameters, slots, ema, &state, reason)
    }

    /// The `result` of some work, unless data has changed under it or could not be read. The weights
    /// have seen nothing of that, so a run of one rank saves them first.
    fn unless_data_failed<T>(&mut self, result: Result<T>) -> Result<T> {
        let result = check_mapped_files().map_err(Error::from).and(result);
        if let Err(error) = &result
            && [ErrorKind::BadInput, ErrorKind::NotFound, ErrorKind::Io].contains(&error.kind())
            && self.group.size == 1
            && self.state.updates > 0
            && let Err(failure) = self.save(SaveReason::interruption(self.state.epoch))
        {
            log::warn!("{failure}");
        }
        result
    }

    /// Fails unless every weight is finite.
    fn check_weights(&self) -> Result<()> {
        let values = self.parameters.weights();
        if steps::squared_weights(values)?.is_finite() {
            return Ok(());
        }
        let culprit = steps::first_not_finite(self.parameters.layout().weights(), values)?;
        Err(self
            .checkpointer
            .divergence(self.state.updates, culprit.unwrap_or("the weights' norm")))
    }

    fn reason_to_stop(&self) -> Option<String> {
        let TrainOptions { max_update, stop_time_hours, .. } = *self.options;
        if max_update > 0 && self.state.updates >= max_update {
            return Some(format!("--max-update {max_update} is reached"));
        }
        if stop_time_hours > 0.0 && self.accumulation.seconds > stop_time_hours * 3600.0 {
            return Some(format!("--stop-time-hours {stop_time_hours} is reached"));
        }
        let stale = self.state.patience?.stale as usize;
        let patience = limit(self.options.validation.patience)?;
        (stale >= patience).then(|| format!("validation has not improved {stale} times in a row"))
    }

    fn reason_not_to_begin_epoch(&self) -> Option<String> {
        let TrainingState { epoch, updates, batches_done, .. } = self.state;
        let max_epoch = self.options.max_epoch;
        if max_epoch > 0 && epoch > max_epoch {
            return Some(format!("--max-epoch {max_epoch} is reached"));
        }
        let is_spent = batches_done == 0
            && self.schedule.is_spent(updates, epoch, self.epochs.goal(&self.state));
        is_spent.then(|| "the learning rate has fallen to --stop-min-lr".to_owned())
    }

    fn report(&mut self, was_applied: bool) -> Result<()> {
        let status = self.status(self.state.epoch);
        if was_applied && self.state.updates.is_multiple_of(self.options.log_interval) {
            self.reporter.end_interval(status, self.epochs.stage(&self.state))?;
        }
        self.reporter.show_progress(status, self.epochs.goal(&self.state));
        Ok(())
    }

    fn status(&self, epoch: u32) -> Status {
        let updates = self.state.updates;
        Status { epoch, updates, learning_rate: self.rate(epoch), loss_scale: self.loss_scale() }
    }

    /// That of the next update.
    fn rate(&self, epoch: u32) -> f64 {
        self.schedule.rate(self.state.updates, epoch, self.epochs.goal(&self.state))
    }

    fn loss_scale(&self) -> Option<f64> {
        self.scaler.as_ref().map(|scaler| scaler.state.scale)
    }
}
