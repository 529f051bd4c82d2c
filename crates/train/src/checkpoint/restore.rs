//! What a run takes over from the file that it starts from.

use std::path::Path;

use ferroseq_data::{Dictionary, Sides};
use ferroseq_model::{
    DICTIONARY_ROLES, Description, Families, Layout, ModelFile, Parameters, Settings,
    TrainingState, Weight,
};

use super::finding::{Intent, Start, origin};
use crate::optim::Updater;
use crate::{BestOptions, CheckpointOptions, Error, ErrorKind, Result, TrainOptions};

impl Start {
    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// The file, if the run goes on from where that stood.
    pub(crate) fn continued(&self) -> Option<&ModelFile> {
        (self.intent != Intent::FineTune && self.file.training().is_some()).then_some(&self.file)
    }

    /// Checks that the file fits the model, loads the weights and the optimiser, and returns where the
    /// run stands.
    pub(crate) fn restore(
        &mut self,
        description: &Description,
        families: &Families,
        options: &TrainOptions,
        parameters: &Parameters,
        updater: &mut Updater<'_>,
    ) -> Result<TrainingState> {
        self.check_architecture(description, families, parameters.layout())?;
        if self.continued().is_some() {
            self.file.use_ema(false)?;
        }
        if self.intent == Intent::FineTune {
            self.file = self.file.merged()?;
            families.untie(&mut self.file);
            self.change_dictionaries(description, parameters.layout(), options)?;
        }
        self.check(description, families, parameters.layout())?;
        let is_whole = self.file.load_weights_to_train(parameters, options.seed)?;
        if !is_whole && self.intent == Intent::Resume {
            let has_adapters = description.settings.contains("lora_rank");
            let part = if has_adapters {
                "adapters of this rank"
            } else {
                "classification head of this name and size"
            };
            return Err(Error::settings(
                format!("{} has no {part}", self.path().display()),
                "to fine-tune it, name it with --finetune-from-model and choose another --save-dir",
            ));
        }
        if !is_whole {
            self.intent = Intent::FineTune;
        }
        match self.file.training() {
            Some(saved) if self.intent != Intent::FineTune => {
                self.restore_state(saved, options, parameters, updater)
            }
            _ => {
                log::info!("starting from the weights of {}", self.path().display());
                Ok(fresh_state(&options.checkpoints))
            }
        }
    }

    /// Moves the model's rows to the ids that their symbols have in the data.
    fn change_dictionaries(
        &mut self,
        description: &Description,
        layout: &Layout,
        options: &TrainOptions,
    ) -> Result<()> {
        let roles = Sides::from(DICTIONARY_ROLES);
        let flags = Sides { source: "--old-srcdict", target: "--old-tgtdict" };
        let mut paths = Sides {
            source: options.checkpoints.old_srcdict.as_ref(),
            target: options.checkpoints.old_tgtdict.as_ref(),
        };
        let tables = roles.map(|role| layout.vocabulary_table(role).map(Weight::name));
        if tables.source == tables.target {
            paths = paths.map(|path| path.or(paths.source).or(paths.target));
        }
        let file = self.path().display().to_string();
        for ((role, flag), path) in roles.zip(flags).zip(paths) {
            let Some(new) = description.dictionaries.get(role) else { continue };
            if layout.vocabulary_table(role).is_none() {
                // The family has not said which rows are symbols, so they cannot be moved.
                self.file.check_dictionary(role, new)?;
            }
            let Some(size) = self.file.vocabulary_size(role, layout) else { continue };
            let old = path.map(|path| Dictionary::load(path)).transpose()?;
            match old.or_else(|| self.file.description().dictionaries.get(role).cloned()) {
                Some(old) if old.size() == size && old.difference(new).is_none() => {}
                Some(old) => {
                    let kept = self.file.change_dictionary(
                        role,
                        &old,
                        description,
                        layout,
                        options.seed,
                    )?;
                    log::info!(
                        "{role} dictionary: {kept} symbols keep their rows from {file}, and {} start afresh",
                        new.size() - kept
                    );
                    if let Some(table) = layout
                        .vocabulary_table(role)
                        .filter(|table| kept < new.size() && !table.is_trainable())
                    {
                        log::warn!(
                            "the new symbols' rows are frozen, and learn nothing; add --unfreeze {}",
                            table.name()
                        );
                    }
                }
                None if size == new.size() => log::info!(
                    "{file} holds no {role} dictionary, so it is taken to be the data's; if it is not, name it with {flag}"
                ),
                None => {
                    return Err(Error::settings(
                        format!(
                            "{file} has {size} {role} symbols and the data {}, and it does not say which they are",
                            new.size()
                        ),
                        format!("name the dictionary that it was trained with, with {flag}"),
                    ));
                }
            }
        }
        Ok(())
    }

    /// An architecture that the program lacks may only be a name for other sizes. Its weights tell.
    fn check_architecture(
        &self,
        description: &Description,
        families: &Families,
        layout: &Layout,
    ) -> Result<()> {
        let Some(name) = self.file.description().architecture() else { return Ok(()) };
        if families.of_architecture(name).is_some() || description.architecture() == Some(name) {
            return Ok(());
        }
        let fact = format!(
            "{} has the architecture {name}, which is not part of this program",
            self.path().display()
        );
        if self.file.has_other_weights(layout) {
            return Err(Error::input(
                fact,
                "name a checkpoint of the right kind of model; an extension can add more (docs/extensions.md)",
            ));
        }
        log::warn!("{fact}; it is taken for what its other settings describe");
        Ok(())
    }

    /// Fails if the file is of another model, and lists what else has changed.
    fn check(&self, description: &Description, families: &Families, layout: &Layout) -> Result<()> {
        let path = self.path().display();
        // A new head is how a model is taken from one set of labels to another.
        if self.intent != Intent::FineTune && !self.file.lacks_head(layout) {
            for (role, given) in &description.dictionaries {
                self.file.check_dictionary(role, given)?;
            }
        }
        let changes =
            settings_in_full(self.file.description())?.changes_to(&settings_in_full(description)?);
        match self.file.check_weights(layout) {
            Err(error) if error.kind() == ErrorKind::Diverged => return Err(error),
            Err(error) if self.intent == Intent::FineTune => {
                self.check_meaning(description, families)?;
                return Err(error);
            }
            Err(error) if !changes.is_empty() => {
                let message = format!("{error}; what has changed is {}", changes.join("; "));
                return Err(Error::settings(message, error.help()));
            }
            result => result?,
        }
        if self.intent != Intent::Continue {
            self.check_meaning(description, families)?;
        }
        if !changes.is_empty() && self.intent != Intent::FineTune {
            log::warn!("changed since {path}: {}", changes.join("; "));
        }
        Ok(())
    }

    /// Fails if the file's weights would mean something else in the model of `description`.
    fn check_meaning(&self, description: &Description, families: &Families) -> Result<()> {
        let mut description = description.clone();
        let mut help = "to resume it, give the flags that it was trained with; for a new run, choose another --save-dir";
        if self.intent == Intent::FineTune {
            // A model may well be taken over to other languages.
            description.settings =
                description.settings.filtered(|key| !["source_lang", "target_lang"].contains(&key));
            help = "leave those flags and --arch out, and the model's own values are taken";
        }
        let changes = families.changes_of_meaning(&self.file, &description)?;
        if changes.is_empty() {
            return Ok(());
        }
        Err(Error::settings(
            format!(
                "changed since {}, so that its weights would mean something else: {}",
                self.path().display(),
                changes.join("; ")
            ),
            help,
        ))
    }

    /// All of the `saved` state that the `--reset-*` flags leave.
    fn restore_state(
        &self,
        saved: &TrainingState,
        options: &TrainOptions,
        parameters: &Parameters,
        updater: &mut Updater<'_>,
    ) -> Result<TrainingState> {
        let flags = &options.checkpoints;
        let path = self.path().display();
        let is_resuming = self.intent == Intent::Resume;
        let keeps = |is_reset: bool| is_resuming || !is_reset;
        let mut state = fresh_state(flags);
        if keeps(flags.reset_optimizer) {
            let optimizer = saved.optimizer();
            // A new optimiser gets a new warm-up, unless that would undo this very run's progress.
            if optimizer.is_some() || is_resuming {
                state.updates = saved.updates;
                state.loss_scale = saved.loss_scale;
            }
            match optimizer {
                Some(optimizer) => {
                    updater.restore(&self.file, optimizer, parameters)?;
                    updater.skipped_steps.clone_from(&saved.skipped_steps);
                }
                None => log::warn!(
                    "{path} has no state for {}, which therefore starts afresh",
                    updater.title()
                ),
            }
        }
        if is_resuming {
            state.micro_batch_limit.clone_from(&saved.micro_batch_limit);
        }
        if keeps(flags.reset_dataloader) {
            state.epoch = saved.epoch;
            state.batches_done = saved.batches_done;
            state.batches_in_epoch = saved.batches_in_epoch;
            state.unfinished_validation = saved.unfinished_validation;
            state.generator.clone_from(&saved.generator);
        }
        if keeps(flags.reset_meters) {
            state.seconds = saved.seconds;
            state.validations = saved.validations;
            state.epoch_meters.clone_from(&saved.epoch_meters);
            state.interval_meters.clone_from(&saved.interval_meters);
        }
        if keeps(flags.reset_meters || flags.reset_optimizer)
            && self.has_same_metric(&options.validation.best)
        {
            state.best = saved.best;
            if is_resuming {
                state.patience = saved.patience;
            }
        }
        log::info!("resuming from {path} (epoch {}, {} updates)", state.epoch, state.updates);
        Ok(state)
    }

    fn has_same_metric(&self, best: &BestOptions) -> bool {
        self.file.description().settings.changes_to(&Settings::of(best)).is_empty()
    }
}

/// Fails unless the weights in `file` mean what those of the model of `description` do.
pub(crate) fn check_same_model(
    file: &ModelFile,
    description: &Description,
    families: &Families,
) -> Result<()> {
    for (role, given) in &description.dictionaries {
        file.check_dictionary(role, given)?;
    }
    let changes = families.changes_of_meaning(file, description)?;
    if changes.is_empty() {
        return Ok(());
    }
    Err(Error::settings(
        format!("{} is another model: {}", file.path().display(), changes.join("; ")),
        "name a checkpoint of this one",
    ))
}

/// With what is stored only if it is on, so that dropping that is a change.
fn settings_in_full(description: &Description) -> Result<Settings> {
    let mut settings = Settings::of(&serde_json::json!({
        "store_ema": false, "use_ema": false, "rdrop_alpha": 0.0, "sampled_softmax": 0,
        "bpe_dropout": 0.0, "unigram_alpha": false, "upsample_primary": 1, "unfreeze": [],
        "hide_fields": "none", "class_weights": "", "linear_probe": false, "regression_target": false,
        "keep_bars": false, "shift_bar_lines": false, "rename_labels": "", "group_column": "",
    }));
    settings.extend(description.settings.clone());
    settings.set("freeze", description.frozen()?);
    Ok(settings)
}

pub(crate) fn fresh_state(options: &CheckpointOptions) -> TrainingState {
    let mut state = TrainingState::default();
    state.origin = origin(options);
    state
}
