//! All that comes before a run's first update.

use candle_core::DType;
use ferroseq_model::{Budget, Layout, MicroBatchLimit, Parameters, Purpose, Weight};

use super::{Run, Trainer};
use crate::checkpoint::{Checkpointer, Start, check_same_model, fresh_state};
use crate::distributed::{GradientAllReduce, ProcessGroup};
use crate::logging::Reporter;
use crate::optim::{Ema, LossScaler, Schedule, Updater};
use crate::steps::{self, Accumulation, Epochs, MicroBatcher, Trial, ValidationSplit};
use crate::{Error, Placement, Result, RunSpec, TrainOptions};

impl<'a> Trainer<'a> {
    /// Loads the data, the model and the checkpoint. What is cheap to check is checked first.
    pub(super) fn new(run: Run<'a>, placement: &Placement) -> Result<Self> {
        let Run { task, options, mut choices, compute, registry, added_flags, observer, .. } = run;
        let (optimizer, optimizer_settings) =
            registry.build_optimizer(&options.optimizer, added_flags)?;
        ProcessGroup::check(&options.distributed, placement, compute)?;
        steps::check_metric(task, &options.validation.best)?;
        let slots = optimizer.slots().len();
        let budget =
            |layout: &Layout| Budget::for_run(layout, compute, slots, options.ema.is_kept());
        budget(&with_frozen(task.layout(), options)?)?;

        let mut epochs = Epochs::load(task, options, placement.ranks)?;
        let mut schedule = options.schedule.clone();
        choices.fit_warm_up(&mut schedule, epochs.expected_updates());
        let schedule = Schedule::new(schedule, options.max_update, options.max_epoch)?;
        options.ema.warn_if_slow(epochs.expected_updates());
        let validation_splits = ValidationSplit::load_for_training(task, options)?;
        let mut description = task.description();
        description.settings.extend(options.settings());
        description.settings.extend(schedule.options.settings());
        description.settings.extend(optimizer_settings);
        description.settings.set("distributed_world_size", placement.ranks);

        let layout = with_frozen(task.layout(), options)?;
        let batcher = MicroBatcher::within(budget(&layout)?, &layout, compute);
        let parameters = Parameters::new(layout, compute, Purpose::Training)?;
        let mut updater = Updater::new(&options.optimizer, optimizer, &parameters)?;

        let mut checkpointer = Checkpointer::new(options, description, placement.rank == 0)?;
        let mut start = Start::find(&options.checkpoints, &checkpointer.description)?;
        let mut state = match &mut start {
            Some(start) => {
                checkpointer.last_good = Some(start.path().to_owned());
                start.restore(
                    &checkpointer.description,
                    registry.families(),
                    options,
                    &parameters,
                    &mut updater,
                )?
            }
            None => {
                parameters.initialize(options.seed)?;
                fresh_state(&options.checkpoints)
            }
        };
        let ema = Ema::new(
            &options.ema,
            &parameters,
            start.as_ref().and_then(Start::continued),
            |seed| check_same_model(seed, &checkpointer.description, registry.families()),
        )?;
        checkpointer.protect_earlier(start.as_ref(), &state)?;
        epochs.enter(task, state.epoch)?;
        epochs.find_position(&mut state);
        choices.log();

        Ok(Self {
            task,
            options,
            parameters,
            epochs,
            accumulation: Accumulation::new(task, batcher),
            schedule,
            updater,
            ema,
            scaler: (compute.dtype == DType::F16)
                .then(|| LossScaler::new(options, placement.ranks, state.loss_scale)),
            validation_splits,
            checkpointer,
            reporter: Reporter::new(task, options, observer, placement.rank == 0, &state),
            group: ProcessGroup::alone(),
            state,
        })
    }

    /// Joins the other ranks, tries the memory, and makes what is left of the save folder.
    pub(super) fn begin(&mut self, placement: &Placement, spec: Option<&RunSpec>) -> Result<()> {
        let compute = self.parameters.compute();
        if placement.ranks > 1 {
            self.group.join(&self.options.distributed, placement, compute, self.fingerprint()?)?;
            GradientAllReduce::warm_up(&self.group, &self.parameters)?;
        }
        self.try_memory()?;
        self.accumulation.seconds = self.group.all_gather(self.state.seconds)?[0];
        self.checkpointer.open_folder()?;
        let settings = &self.checkpointer.description.settings;
        if let Some(spec) = spec.filter(|_| self.checkpointer.saves) {
            let has_start = self.checkpointer.last_good.is_some();
            spec.write_recipe(self.options, &self.schedule.options, settings, has_start)?;
        }
        self.reporter.begin(settings)?;

        let compute = self.parameters.compute();
        let layout = self.parameters.layout();
        let trained = layout.weights().iter().filter(|weight| weight.is_trainable());
        let trained: usize = trained.map(|weight| weight.range().len()).sum();
        let of_all = if trained < layout.count() {
            format!(" of {}", layout.count())
        } else {
            String::new()
        };
        let on_ranks = if placement.ranks > 1 {
            format!(", on each of {} ranks", placement.ranks)
        } else {
            String::new()
        };
        log::info!(
            "training {trained}{of_all} parameters on {compute}{on_ranks}; {} batches an epoch",
            self.epochs.batches.count()
        );
        if compute.could_use_tf32() {
            log::info!("on this GPU, --bf16 trains several times faster than f32");
        }
        Ok(())
    }

    /// Finds the limit of a micro-batch. One that decides how batches are cut or joined goes into
    /// checkpoints, so that a resumed run gives the same bits.
    fn try_memory(&mut self) -> Result<()> {
        let is_for_cpu = self.parameters.compute().device.is_cpu();
        let stored =
            self.state.micro_batch_limit.take().filter(|limit| limit.is_for_cpu == is_for_cpu);
        let batcher = &mut self.accumulation.batcher;
        if let Some(stored) = stored {
            batcher.limit = batcher.limit.min(stored.activations);
        }
        let training = Trial {
            split: &self.options.train_subset,
            batches: &self.epochs.batches,
            update_freq: self.options.update_freq.values().max().or(Some(1)),
        };
        training.run(self.task, &self.parameters, batcher)?;
        for split in &self.validation_splits {
            let validation =
                Trial { split: &split.name, batches: &split.batches, update_freq: None };
            validation.run(self.task, &self.parameters, batcher)?;
        }
        // Only rank 0's limit is stored, so all take the lowest.
        batcher.limit =
            self.group.all_gather(batcher.limit)?.into_iter().fold(usize::MAX, usize::min);

        let limit = MicroBatchLimit { activations: batcher.limit, is_for_cpu };
        let has_cut_batch = training.has_cut_batch(self.task, batcher);
        if has_cut_batch {
            self.accumulation.note_short_memory();
        }
        // A GPU has no limit until it has run out of memory.
        if has_cut_batch || !is_for_cpu && limit.activations < usize::MAX {
            if !has_cut_batch && training.update_freq > Some(1) {
                log::info!(
                    "memory limits how many of an update's batches run at once, and a resumed run keeps that limit"
                );
            }
            if self.state.updates > 0 && stored != Some(limit) {
                log::warn!(
                    "the micro-batches are smaller than they were, so the last bits will differ from an unbroken run's"
                );
            }
            self.state.micro_batch_limit = Some(limit);
        } else if stored.is_some() && self.epochs.are_redrawn {
            self.state.micro_batch_limit = Some(limit);
        }
        Ok(())
    }

    /// New batches may be the first that the limit cuts.
    pub(super) fn keep_limit_that_cuts(&mut self) {
        let batcher = self.accumulation.batcher;
        let split = &self.options.train_subset;
        let training = Trial { split, batches: &self.epochs.batches, update_freq: None };
        if training.has_cut_batch(self.task, &batcher) {
            self.accumulation.note_short_memory();
            let is_for_cpu = self.parameters.compute().device.is_cpu();
            self.state.micro_batch_limit =
                Some(MicroBatchLimit { activations: batcher.limit, is_for_cpu });
        }
    }

    /// What must be the same on every rank at the start.
    fn fingerprint(&self) -> Result<String> {
        let settings = serde_json::json!(self.checkpointer.description.settings).to_string();
        let checksum = ferroseq_data::checksum(settings.bytes().map(u32::from));
        let norm = steps::squared_weights(self.parameters.weights())?.sqrt();
        Ok(format!(
            "update {}, weights of norm {norm}, settings and data of checksum {checksum:08x}",
            self.state.updates
        ))
    }
}

fn with_frozen(layout: &Layout, options: &TrainOptions) -> Result<Layout> {
    let mut layout = layout.clone();
    for pattern in &options.freeze {
        layout.freeze(pattern.trim())?;
    }
    for pattern in &options.unfreeze {
        layout.unfreeze(pattern.trim())?;
    }
    if !layout.weights().iter().any(Weight::is_trainable) {
        return Err(Error::settings("the model has no weight that can be trained", "freeze fewer"));
    }
    Ok(layout)
}
