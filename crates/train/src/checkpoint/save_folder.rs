//! The folder that a run saves into: its lock, which names a checkpoint gets, and which are kept.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use ferroseq_data::{AtomicFile, InputError, create_folder};
use ferroseq_model::Checkpoint;

use super::names::{EXTENSION, Series};
use crate::config::{BestOptions, CheckpointOptions};
use crate::{Error, ErrorKind, Result};

/// Why a checkpoint is saved, which decides its names.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SaveReason {
    pub(crate) epoch: u32,
    pub(crate) ends_epoch: bool,
    /// If not, the run has been interrupted, and only `checkpoint_last` is saved.
    pub(crate) is_due: bool,
    pub(crate) score: Option<f64>,
}

impl SaveReason {
    pub(crate) fn interruption(epoch: u32) -> Self {
        Self { epoch, ends_epoch: false, is_due: false, score: None }
    }
}

/// A save that was begun, but did not give the checkpoint all of its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UnfinishedSave {
    /// The folder had no checkpoints before it.
    First,
    Later,
}

const FIRST: &str = "first";

pub(crate) struct SaveFolder<'a> {
    pub(super) options: &'a CheckpointOptions,
    best: &'a BestOptions,
    /// The operating system releases it when the process ends, however that happens.
    lock: File,
}

impl Drop for SaveFolder<'_> {
    fn drop(&mut self) {
        // Closing it would not do: a child that the process has forked has it open too.
        let _ = self.lock.unlock();
    }
}

/// The path of `checkpoint{stem}` in the save folder.
pub(crate) fn checkpoint_path(options: &CheckpointOptions, stem: &str) -> PathBuf {
    options.save_dir.join(format!("checkpoint{stem}{}.{EXTENSION}", options.checkpoint_suffix))
}

impl<'a> SaveFolder<'a> {
    /// Creates and locks the folder, which also shows that it can be written.
    pub(crate) fn open(options: &'a CheckpointOptions, best: &'a BestOptions) -> Result<Self> {
        let folder = &options.save_dir;
        create_folder(folder)?;
        let path = folder.join(format!(".lock{}", options.checkpoint_suffix));
        let lock = File::create(&path).map_err(|cause| InputError::io("write", &path, &cause))?;
        match lock.try_lock() {
            Ok(()) => AtomicFile::remove_abandoned(folder),
            Err(TryLockError::WouldBlock) => {
                return Err(Error::new(
                    ErrorKind::Io,
                    format!("another run is saving into {}", folder.display()),
                    "wait for it, stop it, or choose another --save-dir",
                ));
            }
            Err(TryLockError::Error(cause)) => log::warn!(
                "{} cannot be locked ({cause}); start no second run in it",
                folder.display()
            ),
        }
        Ok(Self { options, best, lock })
    }

    /// Saves `checkpoint` under every name that it has earned, and removes those no longer kept.
    /// Returns the file from which the run would go on.
    pub(crate) fn save(
        &self,
        checkpoint: &Checkpoint<'_>,
        reason: SaveReason,
    ) -> Result<Option<PathBuf>> {
        let mut paths = self.paths(checkpoint, reason)?;
        let Some((first, copies)) = paths.split_first() else { return Ok(None) };
        let marker = self.marker();
        let unwritable = |cause| InputError::io("write", &marker, &cause);
        let was_unfinished = self.unfinished_save().is_some();
        if self.checkpoints()?.is_empty() {
            // Whole or not at all, and over any old marker: an empty one stands for a later save.
            AtomicFile::save(&marker, FIRST.as_bytes())?;
        } else if !was_unfinished {
            File::create(&marker).map_err(unwritable)?;
        }
        checkpoint.save(first).inspect_err(|_| {
            if !was_unfinished {
                let _ = fs::remove_file(&marker);
            }
        })?;
        copies.iter().try_for_each(|copy| AtomicFile::copy(first, copy))?;
        fs::remove_file(&marker).map_err(unwritable)?;
        log::info!(
            "saved {} (epoch {}, {} updates)",
            first.display(),
            reason.epoch,
            checkpoint.training.updates
        );
        self.prune(&paths)?;
        Ok(paths.pop())
    }

    /// A file that exists while a checkpoint is being saved.
    fn marker(&self) -> PathBuf {
        self.options.save_dir.join(format!(".saving{}", self.options.checkpoint_suffix))
    }

    pub(super) fn unfinished_save(&self) -> Option<UnfinishedSave> {
        let text = fs::read_to_string(self.marker()).ok()?;
        Some(if text == FIRST { UnfinishedSave::First } else { UnfinishedSave::Later })
    }

    /// The files that have names which a run with this suffix gives, the best first.
    pub(super) fn checkpoints(&self) -> Result<Vec<PathBuf>> {
        let mut paths =
            Vec::from(["_best", "_last"].map(|stem| checkpoint_path(self.options, stem)));
        for series in [Series::Best, Series::Updates, Series::Epochs] {
            paths.extend(self.list(series)?.into_iter().map(|(_, path)| path));
        }
        paths.retain(|path| path.is_file());
        Ok(paths)
    }

    /// `checkpoint_last` comes last, so that a run killed in between saves the others again.
    fn paths(
        &self,
        checkpoint: &Checkpoint<'_>,
        SaveReason { epoch, ends_epoch, is_due, score }: SaveReason,
    ) -> Result<Vec<PathBuf>> {
        let options = self.options;
        let updates = checkpoint.training.updates;
        let mut stems = Vec::new();
        if ends_epoch
            && !options.no_epoch_checkpoints
            && epoch.is_multiple_of(options.save_interval)
        {
            stems.push(epoch.to_string());
        }
        if is_due
            && !ends_epoch
            && updates > 0
            && updates.is_multiple_of(options.save_interval_updates)
        {
            stems.push(format!("_{epoch}_{updates}"));
        }
        if let Some(score) = score {
            if checkpoint.training.best == Some(score) {
                stems.push("_best".to_owned());
            }
            if let Some(kept) = limit(options.keep_best_checkpoints)
                && self
                    .by_score()?
                    .get(kept - 1)
                    .is_none_or(|&(worst, _)| !self.best.beats(worst, score))
            {
                // fairseq adds a digit, so that equal scores need not share a name.
                let digit = updates % kept.min(10) as u64;
                stems.push(format!(".best_{}_{score:.3}{digit}", self.best.best_checkpoint_metric));
            }
        }
        if !options.no_last_checkpoints {
            stems.push("_last".to_owned());
        }
        Ok(stems.iter().map(|stem| checkpoint_path(options, stem)).collect())
    }

    pub(super) fn list(&self, series: Series) -> Result<Vec<(f64, PathBuf)>> {
        series.list(
            &self.options.save_dir,
            &format!("{}.{EXTENSION}", self.options.checkpoint_suffix),
        )
    }

    /// The checkpoints kept for their score in this run's metric, best first.
    fn by_score(&self) -> Result<Vec<(f64, PathBuf)>> {
        let start = format!("checkpoint.best_{}_", self.best.best_checkpoint_metric);
        let mut found = self.list(Series::Best)?;
        found.retain(|(_, path)| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start))
        });
        if !self.best.maximize_best_checkpoint_metric {
            found.reverse();
        }
        Ok(found)
    }

    /// A folder may hold an earlier run's checkpoints with higher numbers, so the `fresh` are spared.
    fn prune(&self, fresh: &[PathBuf]) -> Result<()> {
        let options = self.options;
        let mut by_updates = self.list(Series::Updates)?;
        if let Some(pattern) = limit(options.keep_interval_updates_pattern) {
            by_updates.retain(|&(updates, _)| !(updates as usize).is_multiple_of(pattern));
        }
        let series = [
            (by_updates, options.keep_interval_updates),
            (self.list(Series::Epochs)?, options.keep_last_epochs),
            (self.by_score()?, options.keep_best_checkpoints),
        ];
        for (found, kept) in series {
            for (_, path) in found
                .iter()
                .skip(limit(kept).unwrap_or(usize::MAX))
                .filter(|(_, path)| !fresh.contains(path))
            {
                if let Err(cause) = fs::remove_file(path) {
                    log::warn!("cannot remove {}: {cause}", path.display());
                }
            }
        }
        Ok(())
    }
}

/// fairseq's flags say "no limit" with 0 or -1.
pub(crate) fn limit(flag: i64) -> Option<usize> {
    usize::try_from(flag).ok().filter(|&limit| limit > 0)
}
