//! A loaded model's weights by name. They are read from its file when they are asked for.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use ferroseq_model::{Error, Families, ModelFile, Result};

/// The weights in a file, under the names that an export has.
pub(super) struct Weights {
    file: ModelFile,
    /// With any adapters added to the weights, once that is wanted.
    merged: OnceLock<ModelFile>,
    sources: Vec<Source>,
}

/// A file as it was when it was mapped. One that is replaced by renaming, as a checkpoint is, keeps
/// its bytes. One that is written over does not, and reading past its new end would end the process.
struct Source {
    path: PathBuf,
    handle: File,
    stamp: (u64, SystemTime),
}

fn stamp(handle: &File) -> Option<(u64, SystemTime)> {
    let metadata = handle.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl Source {
    fn open(path: PathBuf) -> Option<Self> {
        let handle = File::open(&path).ok()?;
        Some(Self { stamp: stamp(&handle)?, handle, path })
    }

    /// The file at `path`, or those with weights in that folder. The hub's files never change.
    fn all_at(path: &Path) -> Vec<Self> {
        let Ok(entries) = path.read_dir() else {
            return Self::open(path.to_owned()).into_iter().collect();
        };
        let has_weights = |path: &PathBuf| {
            path.extension().is_some_and(|end| end == "safetensors" || end == "bin")
        };
        entries
            .flatten()
            .map(|entry| entry.path())
            .filter(has_weights)
            .filter_map(Self::open)
            .collect()
    }
}

impl Weights {
    pub(super) fn of(mut file: ModelFile, families: &Families) -> Self {
        families.untie(&mut file);
        Self { sources: Source::all_at(file.path()), merged: OnceLock::new(), file }
    }

    pub(super) fn file(&self) -> &ModelFile {
        &self.file
    }

    /// The file whose tensors they are. It is to be read at once.
    pub(super) fn readable(&self) -> Result<&ModelFile> {
        let is_changed = |source: &&Source| stamp(&source.handle) != Some(source.stamp);
        if let Some(source) = self.sources.iter().find(is_changed) {
            return Err(Error::input(
                format!("{} has been written over since it was loaded", source.path.display()),
                "load it again",
            ));
        }
        if let Some(merged) = self.merged.get() {
            return Ok(merged);
        }
        let merged = self.file.merged()?;
        Ok(self.merged.get_or_init(|| merged))
    }
}
