//! Loading a model of any family.

use std::path::Path;

use ferroseq_model::{
    ComputeOptions, ComputeType, Error, Family, ModelFile, ModelOptions, MusicBertFamily, Result,
};
use ferroseq_train::Registry;

use super::LoadedTranslation;
use super::weights::Weights;
use crate::music::LoadedMusic;

/// Loading a model for many jobs.
#[derive(Debug, clap::Args)]
pub struct Load {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    compute: ComputeOptions,
    /// What to compute in [default: int8 for an int8 export on the CPU, else float32]
    #[arg(long, value_name = "TYPE")]
    compute_type: Option<ComputeType>,
}

/// A model on its device. Any number of threads may use it at once.
pub struct LoadedModel {
    /// Those of the first file.
    weights: Weights,
    is_ensemble: bool,
    kind: Kind,
}

enum Kind {
    Translation(LoadedTranslation),
    Music(Box<LoadedMusic>),
}

impl Load {
    /// Opens the files, and loads their weights.
    pub fn run(&self, registry: &Registry) -> Result<LoadedModel> {
        let compute = self.compute.open_in(self.compute_type)?;
        let mut files = self.model.open()?;
        files.iter_mut().for_each(|file| registry.adopt(file));
        let families = registry.families();
        let weights = Weights::of(files[0].clone(), families);
        let is_ensemble = files.len() > 1;
        let is_music = families.of_file(&files[0])?.name() == MusicBertFamily.name();
        let kind = if is_music && !is_ensemble {
            Kind::Music(Box::new(LoadedMusic::load(files.remove(0), &compute)?))
        } else {
            Kind::Translation(LoadedTranslation::load(families, files, &compute)?)
        };
        Ok(LoadedModel { weights, is_ensemble, kind })
    }
}

impl LoadedModel {
    /// Its file, or an ensemble's first.
    pub fn file(&self) -> &ModelFile {
        self.weights.file()
    }

    /// The file that has its weights as an export would, to be read at once. It fails for an ensemble.
    pub fn weights(&self) -> Result<&ModelFile> {
        if self.is_ensemble {
            return Err(Error::settings(
                "an ensemble has several sets of weights",
                "load each model by itself",
            ));
        }
        self.weights.readable()
    }

    /// Fails unless it translates.
    pub fn translation(&self) -> Result<&LoadedTranslation> {
        match &self.kind {
            Kind::Translation(model) => Ok(model),
            Kind::Music(_) => {
                Err(wrong_kind(self.file().path(), "a MusicBERT", "a translation model"))
            }
        }
    }

    /// Fails unless it is a MusicBERT.
    pub fn music(&self) -> Result<&LoadedMusic> {
        match &self.kind {
            Kind::Music(model) => Ok(model),
            Kind::Translation(_) => {
                Err(wrong_kind(self.file().path(), "a translation model", "a MusicBERT"))
            }
        }
    }
}

fn wrong_kind(path: &Path, found: &str, needed: &str) -> Error {
    Error::input(format!("{} holds {found}", path.display()), format!("this needs {needed}"))
}
