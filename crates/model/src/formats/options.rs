//! The flags that name trained models, and their languages.

use std::path::{Path, PathBuf};

use ferroseq_data::{DataFolder, Sides, rejoin_paths};

use crate::{EmaChoice, Error, ModelFile, Result, Settings, resolve_checkpoint};

/// The flags that name trained models.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct ModelOptions {
    /// A checkpoint, an export or a fairseq .pt; several, joined by colons, form an ensemble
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

/// The flags that name a direction of translation.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct LanguageOptions {
    /// Source language [default: from the checkpoint or the data's file names]
    #[arg(short, long, value_name = "LANG")]
    pub source_lang: Option<String>,
    /// Target language
    #[arg(short, long, value_name = "LANG")]
    pub target_lang: Option<String>,
}

impl LanguageOptions {
    /// Opens the folder, if one is named. Without it, the flags must agree with the `model`.
    #[doc(hidden)]
    pub fn open_any(&self, folder: Option<&Path>, model: &Settings) -> Result<Option<DataFolder>> {
        let changes = model.changes_to(&Settings::of(self));
        if folder.is_none() && !changes.is_empty() {
            return Err(Error::settings(
                format!("the model has other languages than the flags: {}", changes.join("; ")),
                "a model translates in one direction; leave out -s and -t",
            ));
        }
        folder.map(|folder| self.open(folder, model)).transpose()
    }

    /// Opens a data folder in the direction that the flags give. If they give none, it is that of
    /// `model` when the folder has those languages, and else that of the folder's files.
    pub fn open(&self, folder: &Path, model: &Settings) -> Result<DataFolder> {
        let trained: Sides<Option<String>> =
            Sides { source: model.get("source_lang")?, target: model.get("target_lang")? };
        let is_there = |language: &Option<String>| {
            language.as_ref().is_some_and(|language| DataFolder::has_dictionary(folder, language))
        };
        let is_given = self.source_lang.is_some() || self.target_lang.is_some();
        let languages = if !is_given && is_there(&trained.source) && is_there(&trained.target) {
            trained.as_ref()
        } else {
            Sides { source: &self.source_lang, target: &self.target_lang }
        };
        Ok(DataFolder::open(folder, languages.source.as_deref(), languages.target.as_deref())?)
    }
}
