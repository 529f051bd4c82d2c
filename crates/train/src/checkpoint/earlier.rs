//! The checkpoints that a save folder has when a run begins. A run that did not make them must not lose them.

use std::fs;
use std::path::PathBuf;

use ferroseq_data::{AtomicFile, create_folder};
use ferroseq_model::{ModelFile, TrainingState};

use super::finding::{Intent, Start};
use super::names::Series;
use super::save_folder::{SaveFolder, UnfinishedSave, checkpoint_path};
use crate::{CheckpointOptions, Error, Result};

/// Files that the run may replace or prune, although they are not of its own past.
#[derive(Default)]
pub(super) struct EarlierCheckpoints(Vec<PathBuf>);

impl EarlierCheckpoints {
    /// Fails for a new run, which has no business among another's checkpoints.
    pub(super) fn find(
        folder: &SaveFolder<'_>,
        start: Option<&Start>,
        state: &TrainingState,
    ) -> Result<Self> {
        let options = folder.options;
        let paths = folder.checkpoints()?;
        let unfinished = folder.unfinished_save();
        let Some(first) = paths.first() else { return Ok(Self::default()) };
        let are_its_own = match start {
            // A run that was killed in its first save begins again, and makes the same files.
            _ if unfinished == Some(UnfinishedSave::First) => true,
            None | Some(Start { intent: Intent::FineTune, .. }) => {
                return Err(Error::settings(
                    format!(
                        "a new run would overwrite {}, and {} has no last checkpoint to resume from",
                        first.display(),
                        options.save_dir.display()
                    ),
                    format!(
                        "for a new run, choose another --save-dir; to go on from that file, give --restore-file {}",
                        first.display()
                    ),
                ));
            }
            Some(Start { intent: Intent::Continue, .. }) => false,
            Some(Start { file, .. }) => {
                let forgets_best =
                    state.best.is_none() && checkpoint_path(options, "_best").exists();
                file.training().is_some()
                    && (unfinished.is_some() || !forgets_best && !has_later_ones(folder, state)?)
            }
        };
        Ok(if are_its_own { Self::default() } else { Self(paths) })
    }

    /// Links them into a new folder, `earlier-N`. It takes no room until they are replaced.
    pub(super) fn keep(self, options: &CheckpointOptions) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut names = (1..).map(|number| options.save_dir.join(format!("earlier-{number}")));
        let folder = names.find(|path| !path.exists()).expect("there are always more numbers");
        create_folder(&folder)?;
        for path in self.0.iter().filter(|path| path.exists()) {
            let twin = folder.join(path.file_name().unwrap_or_default());
            // A symbolic link's target may be replaced too, and some file systems have no hard links.
            if path.canonicalize().and_then(|real| fs::hard_link(real, &twin)).is_err() {
                AtomicFile::copy(path, &twin)?;
            }
        }
        log::warn!(
            "this run may replace checkpoints that it did not make, so they are also kept in {}",
            folder.display()
        );
        Ok(())
    }
}

/// Whether the folder is ahead of the run, as it is when an older checkpoint has been made the last.
fn has_later_ones(folder: &SaveFolder<'_>, state: &TrainingState) -> Result<bool> {
    let highest =
        |series| Ok::<_, Error>(folder.list(series)?.first().map_or(0.0, |found| found.0));
    let best = ModelFile::open(&checkpoint_path(folder.options, "_best")).ok();
    Ok(highest(Series::Epochs)? > f64::from(state.epoch)
        || highest(Series::Updates)? > state.updates as f64
        || best
            .is_some_and(|best| best.training().is_some_and(|best| best.updates > state.updates)))
}
