//! What a model's front end is given of a clip. Training and inference prepare it alike.

use ferroseq_data::speech::{
    FILTER_BANK_RATE, FILTERS, StackedFilterBanks, VIDEO_RATE, standardize,
};
use serde::Serialize;

use crate::{Error, Resolver, Result};

/// How sound and video become a model's input. It is serialised under fairseq's names.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct SpeechInput {
    /// The steps of the input in a second: samples for HuBERT, and frames for AV-HuBERT.
    pub sample_rate: u32,
    normalize: bool,
    #[serde(flatten)]
    pub(super) with_video: Option<VideoInput>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct VideoInput {
    stack_order_audio: usize,
    image_crop_size: usize,
    image_mean: f64,
    image_std: f64,
}

impl VideoInput {
    fn read(reader: &mut Resolver) -> Result<Self> {
        // fairseq's -1 stands for a width that has not been given.
        let width =
            reader.optional::<i64>("audio_feat_dim")?.and_then(|width| usize::try_from(width).ok());
        let stack = reader.size(
            "stack_order_audio",
            width.map_or(4, |width| (width / FILTERS).max(1)),
            1..=100,
        )?;
        if let Some(width) = width.filter(|&width| width != stack * FILTERS) {
            return Err(Error::settings(
                format!(
                    "--audio-feat-dim is {width}, but {stack} frames of {FILTERS} filter banks make {}",
                    stack * FILTERS
                ),
                "leave it out; --stack-order-audio decides it",
            ));
        }
        reader.record("audio_feat_dim", stack * FILTERS);
        let image_std = reader.value("image_std", 0.165)?;
        if image_std <= 0.0 {
            return Err(Resolver::invalid("image_std", image_std, "give a number above 0"));
        }
        Ok(Self {
            stack_order_audio: stack,
            image_crop_size: reader.size("image_crop_size", 88, 1..=512)?,
            image_mean: reader.value("image_mean", 0.421)?,
            image_std,
        })
    }
}

impl SpeechInput {
    pub(super) fn read(reader: &mut Resolver, has_video: bool) -> Result<Self> {
        let (usual, most) = if has_video { (VIDEO_RATE, 100) } else { (16_000, 1 << 20) };
        Ok(Self {
            sample_rate: reader.size("sample_rate", usual as usize, 1..=most)? as u32,
            normalize: reader.value("normalize", false)?,
            with_video: has_video.then(|| VideoInput::read(reader)).transpose()?,
        })
    }

    /// The sample rate of the files of sound.
    pub fn sound_rate(&self) -> u32 {
        if self.with_video.is_some() { FILTER_BANK_RATE } else { self.sample_rate }
    }

    fn filter_banks(&self) -> Option<StackedFilterBanks> {
        let stack = self.with_video?.stack_order_audio;
        Some(StackedFilterBanks { stack, normalize: self.normalize })
    }

    /// The values of the sound in one step.
    pub fn sound_width(&self) -> usize {
        self.filter_banks().map_or(1, |banks| banks.width())
    }

    /// The steps of a clip's sound. Beside a video, they are as many as its `frames`.
    pub fn prepare_sound(&self, mut samples: Vec<f32>, frames: Option<usize>) -> Vec<f32> {
        if let Some(banks) = self.filter_banks() {
            return banks.of(&samples, frames);
        }
        if self.normalize {
            standardize(&mut samples);
        }
        samples
    }

    /// The side of the square that it sees of a frame, if it takes video.
    pub fn picture_side(&self) -> Option<usize> {
        self.with_video.map(|video| video.image_crop_size)
    }

    /// What each grey value becomes.
    pub fn grey_levels(&self) -> [f32; 256] {
        let [mean, deviation] =
            self.with_video.map_or([0.0, 1.0], |video| [video.image_mean, video.image_std]);
        std::array::from_fn(|grey| ((grey as f64 / 255.0 - mean) / deviation) as f32)
    }
}
