//! Where a split's features come from: MFCCs, a model's layer, or files.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ferroseq_data::speech::{FeatureFiles, MFCC_RATE, MFCC_WIDTH, Manifest, Origin, Video, mfccs};
use ferroseq_data::{advance_progress, check_cancelled, checksum, start_progress};
use ferroseq_model::{ComputeOptions, Error, ModelOptions, Result};
use rayon::prelude::*;

use super::LoadedSpeech;

/// A split's or a set of labels' name, which becomes part of a file's.
pub(super) fn file_name(text: &str) -> std::result::Result<String, &'static str> {
    let name = text.trim();
    if name.is_empty() || name.contains(['/', '\\']) {
        return Err("it must be a name, without a folder");
    }
    Ok(name.to_owned())
}

/// The splits that are `named`, or else the usual ones that `data` has, each with its manifest.
pub(super) fn read_splits(data: &Path, named: &[String]) -> Result<Vec<(String, Manifest)>> {
    let mut splits: Vec<&str> = named.iter().map(String::as_str).collect();
    if splits.is_empty() {
        splits = Manifest::splits_in(data);
    }
    if splits.is_empty() {
        splits.push("train");
    }
    let read =
        |split: &str| Ok((split.to_owned(), Manifest::read(&Manifest::path_of(data, split))?));
    splits.into_iter().map(read).collect()
}

/// The flags that choose between MFCCs and a model.
#[derive(Debug, clap::Args)]
#[command(mut_args = model_is_optional)]
pub(super) struct SourceOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// Take that model's features after this layer, from 1 [default: the encoder's output]
    #[arg(long, value_name = "N", requires = "path")]
    layer: Option<usize>,
    #[command(flatten)]
    compute: ComputeOptions,
}

fn model_is_optional(flag: clap::Arg) -> clap::Arg {
    if flag.get_id() != "path" {
        return flag;
    }
    flag.required(false).help("A HuBERT or an AV-HuBERT, whose features are taken instead of MFCCs")
}

pub(super) enum Source {
    /// Of sound at this rate.
    Mfccs(u32),
    Layer(Box<LoadedSpeech>, Option<usize>),
    /// What `speech features` has written into this folder.
    Stored(PathBuf),
}

impl SourceOptions {
    /// MFCCs are of sound at the rate of the `first` manifest's first clip.
    pub(super) fn open(&self, stored: Option<&Path>, first: &Manifest) -> Result<Source> {
        if let Some(folder) = stored {
            return Ok(Source::Stored(folder.to_owned()));
        }
        if !self.model.path.is_empty() {
            let loaded = LoadedSpeech::load(self.model.open_one()?, &self.compute.open()?)?;
            loaded.model.check_layer(self.layer)?;
            return Ok(Source::Layer(Box::new(loaded), self.layer));
        }
        let sound = first.audio(0);
        let rate = first.first_rate()?;
        if !rate.is_multiple_of(MFCC_RATE) || !(4000..=384_000).contains(&rate) {
            return Err(Error::input(
                format!(
                    "{}: {sound} has a sample rate of {rate} Hz, and MFCCs need a multiple of {MFCC_RATE} from 4000 to 384000",
                    first.place(0)
                ),
                "resample the clips with `ffmpeg -i FILE -ar 16000 NEW.wav`",
            ));
        }
        Ok(Source::Mfccs(rate))
    }
}

impl Source {
    /// Its frames in a second, if that is known.
    pub(super) fn frame_rate(&self) -> Option<f64> {
        match self {
            Self::Mfccs(_) => Some(MFCC_RATE.into()),
            Self::Layer(loaded, _) => Some(loaded.model.frame_rate()),
            Self::Stored(_) => None,
        }
    }

    /// The model's file.
    pub(super) fn model_path(&self) -> Option<&Path> {
        if let Self::Layer(loaded, _) = self { Some(loaded.file.path()) } else { None }
    }

    /// The features of some `clips` of a split. Their files are checked now, not hours later.
    pub(super) fn features<'a>(
        &'a self,
        split: &str,
        manifest: &'a Manifest,
        clips: Vec<usize>,
    ) -> Result<Features<'a>> {
        let origin = |features| Some(Origin { features, manifest: manifest.checksum() });
        let mut features = Features {
            source: self,
            manifest,
            clips,
            sound_rate: None,
            side: None,
            files: None,
            width: MFCC_WIDTH,
            origin: None,
        };
        match self {
            Self::Mfccs(rate) => {
                features.sound_rate = Some(*rate);
                features.origin = origin(format!("MFCCs of sound at {rate} Hz"));
            }
            Self::Layer(loaded, layer) => {
                let config = loaded.model.config();
                features.sound_rate =
                    loaded.model.has_learned("audio").then(|| config.input.sound_rate());
                features.side =
                    config.input.picture_side().filter(|_| loaded.model.has_learned("video"));
                features.width = config.width();
                features.origin = origin(describe_layer(loaded, *layer));
            }
            Self::Stored(folder) => {
                let files = open_stored(folder, split, manifest)?;
                features.width = files.width;
                features.origin.clone_from(&files.origin);
                features.files = Some(files);
            }
        }
        features.check()?;
        Ok(features)
    }
}

fn describe_layer(loaded: &LoadedSpeech, layer: Option<usize>) -> String {
    // Every update changes this weight.
    let values = loaded.file.weight_values("encoder.pos_conv.0.weight_v").unwrap_or_default();
    let place = layer.map_or("the output".to_owned(), |layer| format!("layer {layer}"));
    format!(
        "{place} of the model with checksum {:08x}",
        checksum(values.into_iter().map(f32::to_bits))
    )
}

fn open_stored(folder: &Path, split: &str, manifest: &Manifest) -> Result<FeatureFiles> {
    let files = FeatureFiles::open(folder, split)?;
    let are_others =
        files.origin.as_ref().is_some_and(|origin| origin.manifest != manifest.checksum());
    if are_others || files.count() != manifest.clips.len() {
        return Err(Error::input(
            format!(
                "{} has the features of {} clips of {split}, which are not the {} that {} lists",
                folder.display(),
                files.count(),
                manifest.clips.len(),
                manifest.path().display()
            ),
            "write them again with `ferroseq speech features`",
        ));
    }
    Ok(files)
}

/// The features of some clips, none of which has been computed yet.
pub(super) struct Features<'a> {
    source: &'a Source,
    manifest: &'a Manifest,
    clips: Vec<usize>,
    /// If the sound is used.
    sound_rate: Option<u32>,
    /// That of the crop, if the video is used.
    side: Option<usize>,
    files: Option<FeatureFiles>,
    /// The values of a frame.
    pub(super) width: usize,
    pub(super) origin: Option<Origin>,
}

/// A clip's features, or for a model its sound and its video.
type Decoded = (Option<Vec<f32>>, Option<Video>);

impl Features<'_> {
    /// What tells them from others, if that is known.
    pub(super) fn describe(&self) -> Option<&str> {
        self.origin.as_ref().map(|origin| &*origin.features)
    }

    fn check(&self) -> Result<()> {
        if self.side.is_some() {
            self.manifest.require_video()?;
        }
        Ok(self.manifest.check_clips(self.clips.par_iter().copied(), self.sound_rate, self.side)?)
    }

    fn decode(&self, clip: usize) -> Result<Decoded> {
        if let Some(files) = &self.files {
            return Ok((Some(files.read(clip)?), None));
        }
        let sound = self.sound_rate.map(|rate| self.manifest.read_audio(clip, rate)).transpose()?;
        if let Source::Mfccs(rate) = self.source {
            return Ok((sound.map(|sound| mfccs(&sound, *rate)), None));
        }
        Ok((sound, self.side.map(|side| self.manifest.read_video(clip, side)).transpose()?))
    }

    fn finish(&self, clip: usize, (values, video): Decoded) -> Result<Vec<f32>> {
        let Source::Layer(loaded, layer) = self.source else {
            return Ok(values.unwrap_or_default());
        };
        let seen = match video.as_ref().zip(self.side) {
            Some((video, side)) => {
                Some((video, video.header.centre(side, &self.manifest.video(clip))?))
            }
            None => None,
        };
        let features = loaded.model.features(values, seen, *layer);
        Ok(features
            .map_err(|error| error.within(self.manifest.place(clip)))?
            .flatten_all()?
            .to_vec1()?)
    }

    /// Gives `take` each clip's rows in turn, until that breaks off. Only a few clips are in memory at once.
    pub(super) fn each(
        &self,
        mut take: impl FnMut(&[f32]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        start_progress(self.clips.len(), "clip");
        for some in self.clips.chunks(4 * rayon::current_num_threads()) {
            check_cancelled()?;
            let decoded: Vec<_> = some.par_iter().map(|&clip| self.decode(clip)).collect();
            for (&clip, decoded) in some.iter().zip(decoded) {
                if take(&self.finish(clip, decoded?)?)?.is_break() {
                    return Ok(());
                }
                advance_progress(1);
            }
        }
        Ok(())
    }
}
