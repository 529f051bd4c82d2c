//! Which file a run starts from: its own last checkpoint, or one that the flags name.

use std::path::{Path, PathBuf};

use ferroseq_model::{Description, ModelFile, resolve_checkpoint};

use super::save_folder::checkpoint_path;
use crate::config::CheckpointOptions;
use crate::{Error, Result};

const RESTORE_FILE: &str = "--restore-file ";

/// How much of a file a run takes over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    /// All of it: the run is the same one.
    Resume,
    /// All that the `--reset-*` flags leave.
    Continue,
    /// The weights alone.
    FineTune,
}

/// The file that a run starts from.
pub(crate) struct Start {
    pub(super) file: ModelFile,
    pub(super) intent: Intent,
}

/// The `--restore-file`, unless it is only a name for the save folder's last checkpoint.
fn named_file(options: &CheckpointOptions) -> Option<&Path> {
    let is_last = |path: &&Path| {
        let folder = path.parent().unwrap_or(path);
        let stem = path.file_stem().unwrap_or_default();
        let absolute =
            |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let is_bare = folder.as_os_str().is_empty();
        let is_in_save_folder =
            absolute(if is_bare { Path::new(".") } else { folder }) == absolute(&options.save_dir);
        is_bare && stem == "checkpoint_last"
            || is_in_save_folder
                && *stem == *format!("checkpoint_last{}", options.checkpoint_suffix)
    };
    options.restore_file.as_deref().filter(|path| !is_last(path))
}

/// The flags that would throw a run's progress away if the same command were obeyed twice. A
/// checkpoint keeps them as they would be typed.
pub(super) fn origin(options: &CheckpointOptions) -> Option<String> {
    let mut flags =
        Vec::from_iter(named_file(options).map(|path| format!("{RESTORE_FILE}{}", path.display())));
    flags.extend(options.resets().into_iter().map(str::to_owned));
    (!flags.is_empty()).then(|| flags.join(" "))
}

/// Whether a run whose `stored` origin this is was begun by these `options`, however its file is spelt.
fn is_same_origin(stored: &str, options: &CheckpointOptions) -> bool {
    if origin(options).as_deref() == Some(stored) {
        return true;
    }
    let resets: String = options.resets().iter().map(|flag| format!(" {flag}")).collect();
    let stored_file = stored.strip_prefix(RESTORE_FILE).and_then(|rest| rest.strip_suffix(&resets));
    let real = |path: &Path| with_suffix(path, &options.checkpoint_suffix).canonicalize().ok();
    let own = named_file(options).and_then(real);
    own.is_some() && own == stored_file.and_then(|path| real(Path::new(path)))
}

/// Training one task in another's save folder would replace that run's checkpoints.
fn check_task(last: &ModelFile, description: &Description) -> Result<()> {
    match (last.description().task(), description.task()) {
        (Some(saved), Some(given)) if saved != given => Err(Error::settings(
            format!("{} is of a {saved} run, which {given} would overwrite", last.path().display()),
            format!("to resume it, add --task {saved}; for a new run, choose another --save-dir"),
        )),
        _ => Ok(()),
    }
}

/// Ours or else fairseq's. An export that has been given its name is no place to go on from.
fn last_checkpoint(options: &CheckpointOptions) -> Result<Option<ModelFile>> {
    let ours = checkpoint_path(options, "_last");
    let mut found = None;
    for path in [ours.clone(), ours.with_extension("pt")].iter().filter(|path| path.exists()) {
        if found.insert(ModelFile::open(path)?).training().is_some() {
            break;
        }
    }
    Ok(found)
}

/// Whether `path` is the file from which a run with these `options` resumes by itself.
pub(crate) fn is_last_checkpoint(path: &Path, options: &CheckpointOptions) -> bool {
    path == checkpoint_path(options, "_last")
}

/// Whether the flags name a trained model to start from.
pub(crate) fn names_a_model(options: &CheckpointOptions) -> bool {
    named_file(options).is_some()
        || options.continue_once.is_some()
        || options.finetune_from_model.is_some()
}

/// As in fairseq, the suffix is added to a named file; but a name that exists as it is will do.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let stem = path.file_stem().unwrap_or_default();
    let extension = path.extension().unwrap_or_default();
    let suffixed = resolve_checkpoint(&path.with_file_name(format!(
        "{}{suffix}.{}",
        stem.display(),
        extension.display()
    )));
    if suffixed.exists() { suffixed } else { resolve_checkpoint(path) }
}

impl Start {
    /// The start of the run of this `description`; `None` for a fresh one.
    pub(crate) fn find(
        options: &CheckpointOptions,
        description: &Description,
    ) -> Result<Option<Self>> {
        Self::look(options, Some(description))
    }

    /// The same before there is a model. It says nothing, and leaves any fault for `find` to report,
    /// unless the model could not be made without the file.
    pub(crate) fn preview(options: &CheckpointOptions) -> Result<Option<Self>> {
        let found = Self::look(options, None);
        if options.finetune_from_model.is_some() { found } else { Ok(found.ok().flatten()) }
    }

    pub(crate) fn file(&self) -> &ModelFile {
        &self.file
    }

    pub(crate) fn is_resumed(&self) -> bool {
        self.intent == Intent::Resume
    }

    /// Whether the run goes on with the file's optimiser.
    pub(crate) fn keeps_optimizer(&self, options: &CheckpointOptions) -> bool {
        self.is_resumed() || self.intent == Intent::Continue && !options.reset_optimizer
    }

    /// Whether the run goes on with the file's schedule, and does not begin one of its own.
    pub(crate) fn keeps_schedule(&self, options: &CheckpointOptions) -> bool {
        let is_reset = options.reset_optimizer || options.reset_lr_scheduler;
        let state = self.file.training();
        match self.intent {
            Intent::Resume => state.is_some(),
            Intent::Continue => !is_reset && state.is_some_and(|state| state.optimizer().is_some()),
            Intent::FineTune => false,
        }
    }

    fn look(
        options: &CheckpointOptions,
        description: Option<&Description>,
    ) -> Result<Option<Self>> {
        let is_told = description.is_some();
        let named = named_file(options);
        if named.is_some() && options.finetune_from_model.is_some() {
            return Err(Error::settings(
                "--restore-file and --finetune-from-model both name a file to start from",
                "give one of them",
            ));
        }
        let open = |path: &Path, intent| Ok(Some(Self { file: ModelFile::open(path)?, intent }));
        let last = match last_checkpoint(options) {
            // Naming another file is how a user gets past a damaged one.
            Err(_) if named.is_some() => None,
            last => last?,
        };
        if let Some(file) = last {
            if let Some(description) = description
                && (!options.no_save || named.is_none())
            {
                check_task(&file, description)?;
            }
            if is_told && let Some(path) = &options.finetune_from_model {
                log::info!(
                    "{} has a last checkpoint, so {} is not read",
                    options.save_dir.display(),
                    path.display()
                );
            }
            let began_with = file.training().and_then(|state| state.origin.as_ref());
            let has_begun = began_with.is_some_and(|began| is_same_origin(began, options));
            match origin(options) {
                Some(flags) if has_begun && is_told => log::info!(
                    "the run in {} already began with `{flags}`, so it is resumed; to begin again, choose another --save-dir",
                    options.save_dir.display()
                ),
                Some(_) if has_begun => {}
                Some(_) if named.is_some() => return Self::of_named_file(options, is_told),
                Some(_) => return Ok(Some(Self { file, intent: Intent::Continue })),
                None => {}
            }
            return Ok(Some(Self { file, intent: Intent::Resume }));
        }
        match (named, &options.continue_once, &options.finetune_from_model) {
            (Some(_), ..) => Self::of_named_file(options, is_told),
            (_, Some(path), _) => open(path, Intent::Continue),
            (.., Some(path)) => open(path, Intent::FineTune),
            _ => Ok(None),
        }
    }

    fn of_named_file(options: &CheckpointOptions, is_told: bool) -> Result<Option<Self>> {
        let Some(path) =
            named_file(options).map(|path| with_suffix(path, &options.checkpoint_suffix))
        else {
            return Ok(None);
        };
        // A script names the last checkpoint from its first run on.
        let names_last = path
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("checkpoint_last"));
        if names_last && !path.exists() {
            if is_told {
                log::warn!("{} does not exist, so training starts afresh", path.display());
            }
            return Ok(None);
        }
        Ok(Some(Self { file: ModelFile::open(&path)?, intent: Intent::Continue }))
    }
}
