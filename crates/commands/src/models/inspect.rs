//! `inspect`.

use std::path::{Path, PathBuf};

use ferroseq_data::music::{Collection, Duplicates, Reach, holds_midi};
use ferroseq_data::speech::{Manifest, describe_speech};
use ferroseq_data::{DataFolder, describe_folder};
use ferroseq_model::{ModelFile, Result};
use ferroseq_train::Registry;

use crate::Output;

/// The file that stands for a save folder, or for an export for Transformers.
const MODELS: [&str; 3] =
    ["checkpoint_last.safetensors", "checkpoint_last.pt", "model.safetensors"];

/// Describing and checking data or a model.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Inspect {
    /// A data folder, MIDI files, a save folder, a checkpoint, an export, or a model of Transformers
    pub path: PathBuf,
}

fn describe_data(folder: &Path) -> Result<Vec<String>> {
    Ok(if Manifest::peek(folder).is_some() {
        describe_speech(folder)?
    } else {
        describe_folder(folder)?
    })
}

impl Inspect {
    /// For whatever is at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Writes the description, or fails at the first fault.
    pub fn run(&self, registry: &Registry, output: Output<'_>) -> Result<()> {
        let mut model =
            MODELS.into_iter().map(|name| self.path.join(name)).find(|path| path.exists());
        // Our own export for Transformers may have a class or a tokenizer that is not read here.
        if self.path.join("config.json").exists()
            && !model.as_deref().is_some_and(ModelFile::is_ours)
        {
            model = Some(self.path.clone());
        }
        let is_model = model.is_some();
        if is_model && DataFolder::has_any_dictionary(&self.path) {
            output(&format!(
                "{}\n{}\n",
                self.path.display(),
                describe_data(&self.path)?.join("\n")
            ))?;
        }
        let path = model.unwrap_or_else(|| self.path.clone());
        let lines = if !is_model && holds_midi(&path) {
            let collection = Collection::read(
                std::slice::from_ref(&path),
                Reach::Whole,
                Duplicates::SameIntervals,
            )?;
            collection.log_account(usize::MAX);
            let notes: usize = collection.songs.iter().map(|song| song.notes.len()).sum();
            vec![format!("{} usable songs, {notes} notes", collection.songs.len())]
        } else if !is_model && path.is_dir() {
            describe_data(&path)?
        } else {
            registry.families().describe(&registry.open(&path)?)?
        };
        output(&format!("{}\n{}\nno fault found\n", path.display(), lines.join("\n")))
    }
}
