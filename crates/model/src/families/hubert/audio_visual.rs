//! AV-HuBERT's front end: a linear layer on filter banks, a ResNet on the mouth, and their fusion.

use candle_core::Tensor;
use ferroseq_kernels::{Grid, Parameter, PendingSums, add_into, copy_as};

use super::batch::upload;
use super::config::FusionConfig;
use super::resnet::{RESNET_WIDTH, Resnet, ResnetTape, STEM_REACH};
use super::row_mask::RowMask;
use super::{SpeechBatch, SpeechInput};
use crate::layers::Linear;
use crate::{Layout, Parameters, Pass, Result};

pub(super) const AUDIO: &str = "feature_extractor_audio";
pub(super) const VIDEO: &str = "feature_extractor_video";

/// In inference, a clip goes through the ResNet in parts of at most so many frames.
const PART_FRAMES: usize = 250;

#[derive(Debug)]
pub(super) struct AudioVisualFrontEnd {
    audio: Linear,
    resnet: Resnet,
    video: Linear,
    input: SpeechInput,
    width: usize,
    /// The column at which the video's features start.
    video_start: usize,
}

/// A modality that is left out is not computed, and has nothing here.
pub(super) struct AudioVisualTape {
    sound: Option<(Tensor, Option<RowMask>)>,
    video: Option<(Tensor, ResnetTape)>,
}

impl AudioVisualFrontEnd {
    pub(super) fn new(
        layout: &mut Layout,
        fusion: FusionConfig,
        input: SpeechInput,
        width: usize,
    ) -> Self {
        Self {
            audio: Linear::plain(layout, format!("{AUDIO}.proj"), [width, input.sound_width()]),
            resnet: Resnet::new(layout, &format!("{VIDEO}.resnet")),
            video: Linear::plain(layout, format!("{VIDEO}.proj"), [width, RESNET_WIDTH]),
            input,
            width,
            video_start: if fusion.adds { 0 } else { width },
        }
    }

    pub(super) fn output_width(&self) -> usize {
        self.video_start + self.width
    }

    /// A row for each step. `mask_vector` stands in for the sound's masked steps, if those are masked here.
    pub(super) fn forward(
        &self,
        pass: Pass<'_>,
        batch: &SpeechBatch,
        mask_vector: Option<&Parameter>,
    ) -> Result<(Tensor, AudioVisualTape)> {
        let parameters = pass.parameters;
        let compute = parameters.compute();
        let clips = batch.ids.len();
        let fused = Tensor::zeros(
            (clips * batch.steps, self.output_width()),
            compute.dtype,
            &compute.device,
        )?;
        let mut tape = AudioVisualTape { sound: None, video: None };
        if let Some(sound) = &batch.sound {
            let mut sound = upload(sound, self.input.sound_width(), compute)?;
            let masked = if mask_vector.is_some() { &batch.masked[..] } else { &[] };
            let mask =
                RowMask::new(batch.steps, &vec![batch.steps; clips], masked, &compute.device)?;
            if let Some(mask) = &mask {
                sound = mask.forward(&sound, mask_vector)?;
            }
            add_into(&self.audio.forward(parameters, &sound)?, &fused.narrow(1, 0, self.width)?)?;
            tape.sound = Some((sound, mask));
        }
        if let Some(pictures) = &batch.pictures {
            let (seen, resnet) = self.see(pass, pictures, clips)?;
            add_into(
                &self.video.forward(parameters, &seen)?,
                &fused.narrow(1, self.video_start, self.width)?,
            )?;
            tape.video = resnet.map(|resnet| (seen, resnet));
        }
        Ok((fused, tape))
    }

    /// The ResNet's output.
    fn see(
        &self,
        pass: Pass<'_>,
        pictures: &[f32],
        clips: usize,
    ) -> Result<(Tensor, Option<ResnetTape>)> {
        let compute = pass.parameters.compute();
        let side = self.input.picture_side().unwrap_or(1);
        let run = |pictures: &[f32], items: usize| {
            let grid = Grid { items, size: [pictures.len() / (items * side * side), side, side] };
            self.resnet.forward(pass, upload(pictures, 1, compute)?, grid)
        };
        let frames = pictures.len() / (side * side);
        if pass.dropout_seed().is_some() || clips > 1 || frames <= PART_FRAMES {
            return run(pictures, clips);
        }
        let seen = Tensor::zeros((frames, RESNET_WIDTH), compute.dtype, &compute.device)?;
        for first in (0..frames).step_by(PART_FRAMES) {
            let count = PART_FRAMES.min(frames - first);
            let start = first.saturating_sub(STEM_REACH);
            let end = frames.min(first + count + STEM_REACH);
            let (part, _) = run(&pictures[start * side * side..end * side * side], 1)?;
            add_into(&part.narrow(0, first - start, count)?, &seen.narrow(0, first, count)?)?;
            ferroseq_data::check_cancelled()?;
        }
        Ok((seen, None))
    }

    pub(super) fn backward(
        &self,
        parameters: &Parameters,
        tape: AudioVisualTape,
        gradient: &Tensor,
        mask_vector: Option<&Parameter>,
        sums: &mut PendingSums,
    ) -> Result<()> {
        let part =
            |start: usize| copy_as(&gradient.narrow(1, start, self.width)?, gradient.dtype());
        if let Some((sound, mask)) = tape.sound {
            let gradient = self.audio.backward(parameters, &sound, &part(0)?, None, sums)?;
            mask.map(|mask| mask.backward(&gradient, mask_vector)).transpose()?;
        }
        if let Some((seen, resnet)) = tape.video {
            let gradient =
                self.video.backward(parameters, &seen, &part(self.video_start)?, None, sums)?;
            if parameters.layout().trains(&format!("{VIDEO}.resnet")) {
                self.resnet.backward(parameters, resnet, &gradient, sums)?;
            }
        }
        Ok(())
    }
}
