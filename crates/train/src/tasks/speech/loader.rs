//! Decoding a clip, and the draws that belong to it alone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use ferroseq_data::speech::{Noise, Video};
use ferroseq_data::{Draws, Result};
use ferroseq_model::SpeechInput;

use super::corpus::Corpus;
use super::read_ahead::Source;

/// What a draw that is not from the run's generator is for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Crop,
    Picture,
    Noise,
    OtherClip,
    /// With `--fix-faults`, all that would come from the run's generator.
    Batch,
}

/// An example in one epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Visit {
    pub(super) example: u32,
    /// 0 in validation, which so has the same crops and noise every time.
    pub(super) epoch: u32,
}

impl Visit {
    pub(super) fn draws(self, seed: u32, purpose: Purpose) -> Draws {
        Draws::keyed([seed, self.epoch, self.example, purpose as u32])
    }
}

/// A whole clip, with the modalities that the task uses.
pub(super) struct Loaded {
    /// The model's steps.
    pub(super) sound: Option<Vec<f32>>,
    pub(super) video: Option<Arc<Video>>,
}

/// Decoded videos, for as long as there is room. Each epoch visits all, so none is worth replacing.
#[derive(Default)]
pub(super) struct VideoCache {
    videos: HashMap<u32, Arc<Video>>,
    room: usize,
}

impl VideoCache {
    pub(super) fn with_room(room: usize) -> Mutex<Self> {
        Mutex::new(Self { room, ..Self::default() })
    }
}

pub(super) struct Loader {
    pub(super) corpus: Corpus,
    pub(super) input: SpeechInput,
    pub(super) has_sound: bool,
    /// There is none without video.
    pub(super) cache: Option<Mutex<VideoCache>>,
    pub(super) noise: Option<Noise>,
    pub(super) seed: u32,
}

impl Loader {
    fn sound(&self, visit: Visit) -> Result<Vec<f32>> {
        let clip = self.corpus.clip(visit.example);
        let mut samples = self.corpus.manifest.read_audio(clip, self.input.sound_rate())?;
        if let Some(noise) = &self.noise {
            noise.mix_into(&mut samples, &mut visit.draws(self.seed, Purpose::Noise))?;
        }
        let frames = self.input.picture_side().map(|_| self.corpus.size(visit.example));
        Ok(self.input.prepare_sound(samples, frames))
    }

    fn video(&self, cache: &Mutex<VideoCache>, example: u32) -> Result<Arc<Video>> {
        let lock = || cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(video) = lock().videos.get(&example) {
            return Ok(video.clone());
        }
        let side = self.input.picture_side().unwrap_or(0);
        let video = Arc::new(self.corpus.manifest.read_video(self.corpus.clip(example), side)?);
        let mut cache = lock();
        if let Some(room) = cache.room.checked_sub(video.grey.len()) {
            cache.room = room;
            cache.videos.insert(example, video.clone());
        }
        Ok(video)
    }
}

impl Source for Loader {
    type Key = Visit;
    type Item = Result<Loaded>;

    fn load(&self, visit: Visit) -> Result<Loaded> {
        Ok(Loaded {
            sound: self.has_sound.then(|| self.sound(visit)).transpose()?,
            video: self.cache.as_ref().map(|cache| self.video(cache, visit.example)).transpose()?,
        })
    }

    fn bytes(item: &Result<Loaded>) -> usize {
        let Ok(Loaded { sound, video }) = item else { return 0 };
        sound.as_ref().map_or(0, |sound| size_of_val(&sound[..]))
            + video.as_ref().map_or(0, |video| video.grey.len())
    }
}
