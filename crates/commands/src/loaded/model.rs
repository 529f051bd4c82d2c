//! Loading a model of any family.

use ferroseq_model::{
    ComputeOptions, ComputeType, Error, Family, HubertKind, ModelFile, ModelOptions,
    MusicBertFamily, Result,
};
use ferroseq_train::Registry;

use super::LoadedTranslation;
use super::weights::Weights;
use crate::music::LoadedMusic;
use crate::speech::LoadedSpeech;

const TRANSLATION: &str = "a translation model";
const MUSIC: &str = "a MusicBERT";
const SPEECH: &str = "a model of speech";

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
    Speech(Box<LoadedSpeech>),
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
        } else if HubertKind::of(&files[0]).is_some() && !is_ensemble {
            Kind::Speech(Box::new(LoadedSpeech::load(files.remove(0), &compute)?))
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
        let Kind::Translation(model) = &self.kind else { return Err(self.wrong_kind(TRANSLATION)) };
        Ok(model)
    }

    /// Fails unless it is a MusicBERT.
    pub fn music(&self) -> Result<&LoadedMusic> {
        let Kind::Music(model) = &self.kind else { return Err(self.wrong_kind(MUSIC)) };
        Ok(model)
    }

    /// Fails unless it is a HuBERT or an AV-HuBERT.
    pub fn speech(&self) -> Result<&LoadedSpeech> {
        let Kind::Speech(model) = &self.kind else { return Err(self.wrong_kind(SPEECH)) };
        Ok(model)
    }

    fn wrong_kind(&self, needed: &str) -> Error {
        let found = match self.kind {
            Kind::Translation(_) => TRANSLATION,
            Kind::Music(_) => MUSIC,
            Kind::Speech(_) => SPEECH,
        };
        Error::input(
            format!("{} holds {found}", self.file().path().display()),
            format!("this needs {needed}"),
        )
    }
}
