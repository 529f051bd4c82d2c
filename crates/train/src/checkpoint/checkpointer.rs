//! Saving a run, and knowing which file it could go on from.

use std::path::PathBuf;

use candle_core::Tensor;
use ferroseq_model::{Checkpoint, Description, Parameters, TrainingState};

use super::Start;
use super::earlier::EarlierCheckpoints;
use super::save_folder::{SaveFolder, SaveReason};
use crate::{Error, ErrorKind, Result, TrainOptions};

pub(crate) struct Checkpointer<'a> {
    options: &'a TrainOptions,
    pub(crate) description: Description,
    /// Only rank 0 saves.
    pub(crate) saves: bool,
    folder: Option<SaveFolder<'a>>,
    earlier: EarlierCheckpoints,
    pub(crate) last_good: Option<PathBuf>,
}

impl<'a> Checkpointer<'a> {
    /// A folder that exists is locked now, before its last checkpoint is read. A new one is not made
    /// until all else has been accepted.
    pub(crate) fn new(
        options: &'a TrainOptions,
        description: Description,
        is_main_rank: bool,
    ) -> Result<Self> {
        let saves = is_main_rank && !options.checkpoints.no_save;
        let mut checkpointer = Self {
            options,
            description,
            saves,
            folder: None,
            earlier: EarlierCheckpoints::default(),
            last_good: None,
        };
        if options.checkpoints.save_dir.exists() {
            checkpointer.open_folder()?;
        }
        Ok(checkpointer)
    }

    pub(crate) fn open_folder(&mut self) -> Result<()> {
        if self.saves && self.folder.is_none() {
            self.folder =
                Some(SaveFolder::open(&self.options.checkpoints, &self.options.validation.best)?);
        }
        Ok(())
    }

    /// Looks at what the folder already has, for a run that begins with `start` and stands at `state`.
    pub(crate) fn protect_earlier(
        &mut self,
        start: Option<&Start>,
        state: &TrainingState,
    ) -> Result<()> {
        if let Some(folder) = &self.folder {
            self.earlier = EarlierCheckpoints::find(folder, start, state)?;
        }
        Ok(())
    }

    pub(crate) fn save(
        &mut self,
        parameters: &Parameters,
        slots: &[(String, Tensor)],
        ema: Option<&Tensor>,
        training: &TrainingState,
        reason: SaveReason,
    ) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        std::mem::take(&mut self.earlier).keep(folder.options)?;
        let checkpoint =
            Checkpoint { description: &self.description, parameters, slots, ema, training };
        let saved = folder.save(&checkpoint, reason).map_err(|error| {
            let whole = if self.last_good.is_some() { ", and it is whole" } else { "" };
            Error::new(error.kind(), format!("{error}; {}{whole}", self.way_back()), error.help())
        })?;
        self.last_good = saved.or(self.last_good.take());
        Ok(())
    }

    fn way_back(&self) -> String {
        match &self.last_good {
            Some(path) => format!("the last good checkpoint is {}", path.display()),
            None => "no checkpoint has been saved yet".to_owned(),
        }
    }

    /// The error that ends a run in whose `update` the `culprit` was not finite.
    pub(crate) fn divergence(&self, update: u64, culprit: &str) -> Error {
        Error::new(
            ErrorKind::Diverged,
            format!(
                "training diverged in update {update}: {culprit} is not finite; {}",
                self.way_back()
            ),
            "lower --lr, lengthen --warmup-updates or add --clip-norm, and run the command again",
        )
    }
}
