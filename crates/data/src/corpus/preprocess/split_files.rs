//! The files of one split.

use std::path::PathBuf;

use super::scan::{ScannedFile, common_lines};
use crate::Result;

/// The text of one split: a file for each side.
#[derive(Clone)]
pub(super) struct SplitFiles {
    pub(super) name: String,
    /// What the user knows it as.
    pub(super) origin: String,
    pub(super) paths: Vec<PathBuf>,
}

/// The split that `--syntheticpref` becomes.
pub(super) const SYNTHETIC: &str = "train1";

impl SplitFiles {
    pub(super) fn is_training(&self) -> bool {
        self.name == "train" || self.name == SYNTHETIC
    }

    /// Checks the files, and returns the number of lines that they have in common.
    pub(super) fn count_lines(&self) -> Result<usize> {
        let files = self.paths.iter().map(|path| ScannedFile::read(path, None));
        common_lines(&files.collect::<Result<Vec<_>>>()?)
    }
}
