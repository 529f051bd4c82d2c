//! The two ways into the trainer: with a whole [`RunSpec`], or with a task that is already made.

use ferroseq_model::{Compute, Settings};

use crate::checkpoint::Start;
use crate::config::{Choices, WorkingDefaults, keep_course};
use crate::trainer::Run;
use crate::{
    EmaOptions, Error, ErrorKind, Host, Observer, Registry, Result, RunSpec, RunSummary, Task,
    TrainOptions,
};

impl RunSpec {
    /// Trains, or resumes doing so, until one of the limits is reached. The options, the data and the
    /// checkpoint are all checked before the first update. If `observer` interrupts the run, it is
    /// saved, and the error is of the kind [`ErrorKind::Interrupted`].
    ///
    /// With several ranks and no launcher, it starts this program again, with the same arguments, for
    /// each of the others. A rank that is stuck when another has failed ends its process.
    pub fn train(&self, registry: &Registry, observer: &mut dyn Observer) -> Result<RunSummary> {
        let summary =
            self.train_as_given(registry, observer).map_err(|error| self.recipe.locate(error))?;
        match summary.interruption {
            Some(reason) => Err(Error::new(
                ErrorKind::Interrupted,
                format!("stopped after {} updates: {reason}", summary.updates),
                "the same run resumes from its last checkpoint",
            )),
            None => Ok(summary),
        }
    }

    /// The same within a `host`. An interruption is not an error here.
    #[doc(hidden)]
    pub fn train_in(
        mut self,
        host: Host,
        registry: &Registry,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        self.training.distributed.host = Some(host);
        self.train_as_given(registry, observer).map_err(|error| self.recipe.locate(error))
    }

    fn train_as_given(
        &self,
        registry: &Registry,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        let mut options = self.training.clone();
        // An extension may have had such a flag before the program did.
        if ["store_ema", "use_ema"].iter().any(|key| self.added_flags.contains(key)) {
            options.ema = EmaOptions::default();
        }
        options.check()?;
        self.check_finite()?;
        options.fit_to_devices(&self.compute)?;
        let best = &mut options.validation.best;
        best.maximize_best_checkpoint_metric |= best.is_by_chrf();
        let start = Start::preview(&options.checkpoints)?;
        let continued = start.as_ref().filter(|start| start.keeps_optimizer(&options.checkpoints));
        let was_auto =
            options.optimizer.settle(continued.map(|start| &start.file().description().settings));
        let may_choose_optimizer = was_auto && start.is_none() && !registry.replaces_an_optimizer();
        if let Some(start) = &start
            && start.keeps_schedule(&options.checkpoints)
        {
            keep_course(&mut options, &start.file().description().settings);
            options.check().map_err(|error| error.within(start.path().display()))?;
        }
        let compute = self.compute.open_at(options.placement()?.device)?;
        let added_flags = &self.added_flags;
        let mut architecture = self.model.settings();
        self.recipe.size_decoder(&mut architecture, start.as_ref().map(Start::file))?;
        let new_task = |architecture| {
            let start = start.as_ref().map(Start::file);
            registry.new_task(&self.data, architecture, &self.task, &options, start, added_flags)
        };
        let mut task = new_task(architecture.clone())?;
        let resumed = start.as_ref().filter(|start| start.is_resumed()).map(Start::file);
        let overruled = self.recipe.overruled(&task.description().settings, resumed);
        if overruled != Settings::default() {
            architecture.extend(overruled);
            task = new_task(architecture)?;
        }
        if start.is_none() && options.checkpoints.restore_file.is_none() {
            for flag in options.checkpoints.resets() {
                log::warn!("{flag} has no effect, since there is no checkpoint to start from");
            }
        }
        drop(start);
        let model = task.description();
        let defaults = if model.is_from_transformers() {
            WorkingDefaults::fine_tuning(model.settings.contains("lora_rank"))
        } else {
            registry.working_defaults(&model, &self.data)
        };
        if self.recipe.is_switched_off("no_epoch_checkpoints") && model.is_from_transformers() {
            // All are kept, whatever fine-tuning would choose.
            options.checkpoints.keep_last_epochs = options.checkpoints.keep_last_epochs.max(0);
        }
        let choices = defaults.apply(&mut options, &model.settings, may_choose_optimizer);
        self.training.schedule.warn_of_unread(options.schedule.scheduler());
        if self.model.no_decoder_final_norm && !model.settings.flag("decoder_normalize_before")? {
            log::warn!("--no-decoder-final-norm has no effect without --decoder-normalize-before");
        }
        drop(model);
        let run = Run {
            spec: Some(self),
            task: &mut *task,
            options: &options,
            choices,
            compute: &compute,
            registry,
            added_flags,
            observer,
        };
        run.train()
    }
}

/// Trains `task`'s model as [`RunSpec::train`] does, with a built-in optimiser and no working defaults.
/// An interruption is not an error here.
pub fn train(
    task: &mut dyn Task,
    options: &TrainOptions,
    compute: &Compute,
    observer: &mut dyn Observer,
) -> Result<()> {
    options.check()?;
    let mut options = options.clone();
    options.optimizer.settle(None);
    let registry = &Registry::default();
    let run = Run {
        spec: None,
        task,
        options: &options,
        choices: Choices::default(),
        compute,
        registry,
        added_flags: &Settings::default(),
        observer,
    };
    run.train().map(drop)
}
