//! The flags that name trained models.

use std::path::PathBuf;

use ferroseq_data::rejoin_paths;

use crate::{EmaChoice, Error, ModelFile, Result, Settings, resolve_checkpoint};

/// The flags that name trained models.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct ModelOptions {
    /// A checkpoint, an export, a fairseq .pt, or a model of Transformers as a folder or a hub name; several, joined by colons, form an ensemble
    #[arg(long, value_name = "FILE", required = true, value_delimiter = ':', action = clap::ArgAction::Set)]
    pub path: Vec<PathBuf>,
    /// Settings that replace the checkpoint's, as in "{'max_target_positions': 2048}"
    #[arg(long, value_name = "DICT", default_value = "{}", value_parser = Settings::from_python)]
    pub model_overrides: Settings,
    /// The weights, or their average.
    #[command(flatten)]
    pub ema: EmaChoice,
}

impl ModelOptions {
    /// The model in one file.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: vec![path.into()],
            model_overrides: Settings::default(),
            ema: EmaChoice::default(),
        }
    }

    /// Opens the files, of which there is at least one.
    pub fn open(&self) -> Result<Vec<ModelFile>> {
        if self.path.is_empty() {
            return Err(Error::settings("no model is named", "name one with --path"));
        }
        let open = |path: &PathBuf| {
            let mut file = ModelFile::open(path)?;
            self.ema.apply(&mut file)?;
            file.override_settings(self.model_overrides.clone());
            Ok(file)
        };
        rejoin_paths(&self.path, ":", |path| resolve_checkpoint(path).exists())
            .iter()
            .map(open)
            .collect()
    }

    /// Opens the file, for a command that has no use for an ensemble.
    pub fn open_one(&self) -> Result<ModelFile> {
        let several = |_| {
            Error::settings(
                "--path names several models, but this command takes one",
                "run it once for each",
            )
        };
        let [file] = self.open()?.try_into().map_err(several)?;
        Ok(file)
    }
}
