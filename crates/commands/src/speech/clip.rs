//! `embed` for one clip of speech.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use ferroseq_data::speech::{AudioSource, Video};
use ferroseq_model::{
    Compute, Error, FEATURES, HubertInference, ModelFile, Result, Writes, save_vectors,
};

/// A HuBERT or an AV-HuBERT, and the file that it came from.
pub struct LoadedSpeech {
    pub(super) model: HubertInference,
    pub(super) file: ModelFile,
}

impl LoadedSpeech {
    pub(crate) fn load(file: ModelFile, compute: &Compute) -> Result<Self> {
        Ok(Self { model: HubertInference::load(&file, compute)?, file })
    }
}

/// The flags that name a clip.
#[derive(Debug, clap::Args)]
pub(crate) struct SpeechClip {
    /// HuBERT and AV-HuBERT: a WAV or FLAC file
    #[arg(long, value_name = "FILE", conflicts_with = "pool")]
    audio: Option<PathBuf>,
    /// AV-HuBERT: an mp4 file of the mouth
    #[arg(long, value_name = "FILE", conflicts_with = "pool")]
    video: Option<PathBuf>,
    /// With those: a row for each frame, instead of their mean
    #[arg(long)]
    frames: bool,
}

impl SpeechClip {
    pub(crate) fn is_given(&self) -> bool {
        self.files().next().is_some()
    }

    fn files(&self) -> impl Iterator<Item = &Path> {
        self.audio.iter().chain(&self.video).map(PathBuf::as_path)
    }

    /// `[frames, width]`, or `[width]`.
    pub(crate) fn embed(&self, loaded: &LoadedSpeech, layer: Option<usize>) -> Result<Tensor> {
        let LoadedSpeech { model, file } = loaded;
        let input = model.config().input;
        let holds = |what: &str, help: &str| {
            Err(Error::settings(format!("{} holds {what}", file.path().display()), help))
        };
        let Some(named) = self.files().last() else {
            return holds(
                "a model of speech",
                "name a clip with --audio, or for AV-HuBERT also with --video",
            );
        };
        let video = match (&self.video, input.picture_side()) {
            (None, _) => None,
            (Some(_), None) => {
                return holds(
                    "a HuBERT, which takes no video",
                    "leave --video out, and name its sound with --audio",
                );
            }
            (Some(path), Some(side)) => {
                let crop = Video::probe(path)?.centre(side, path)?;
                Some((Video::read(path)?, crop))
            }
        };
        for (modality, path) in [("audio", &self.audio), ("video", &self.video)] {
            if path.is_some() && !model.has_learned(modality) {
                return holds(
                    &format!("a model that was trained without {modality}"),
                    &format!("leave --{modality} out"),
                );
            }
        }
        let read = |path: &PathBuf| AudioSource::new(path).read_at(input.sound_rate());
        let samples = self.audio.as_ref().map(read).transpose()?;
        if let Some((samples, (video, _))) = samples.as_ref().zip(video.as_ref()) {
            let heard = samples.len() as f64 / f64::from(input.sound_rate());
            let seen = video.header.frames as f64 / f64::from(input.sample_rate);
            if (heard - seen).abs() >= 0.1 {
                log::warn!(
                    "the sound lasts {heard:.2} s, and the video, at {} frames a second, {seen:.2} s; the sound is cut or padded to that",
                    input.sample_rate
                );
            }
        }
        model.check_layer(layer)?;
        let features =
            model.features(samples, video.as_ref().map(|(video, crop)| (video, *crop)), layer);
        let features = features.map_err(|error| error.within(named.display()))?;
        if features.dim(0)? == 0 {
            return Err(Error::input(
                format!("{} is too short for one frame", named.display()),
                "name a longer clip",
            ));
        }
        Ok(if self.frames { features } else { features.mean(0)? })
    }

    pub(crate) fn write(
        &self,
        loaded: &LoadedSpeech,
        layer: Option<usize>,
        out: &Path,
    ) -> Result<()> {
        Writes::Vectors.check(out, self.files().chain([loaded.file.path()]))?;
        let features = self.embed(loaded, layer)?;
        let shape = features.dims().to_vec();
        save_vectors(out, &BTreeMap::from([(FEATURES.to_owned(), features)]), BTreeMap::new())?;
        log::info!("wrote {FEATURES} of the shape {shape:?} to {}", out.display());
        Ok(())
    }
}
