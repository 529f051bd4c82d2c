//! A pre-trained model's features for one clip.

use candle_core::{DType, Device, Tensor};
use ferroseq_data::speech::{Crop, Video};
use ferroseq_kernels::copy_as;

use super::{Hubert, HubertConfig, HubertKind, SpeechBatch};
use crate::{Compute, Error, Layout, ModelFile, Parameters, Pass, Resolver, Result};

/// A HuBERT or an AV-HuBERT with its weights.
#[derive(Debug)]
pub struct HubertInference {
    model: Hubert,
    parameters: Parameters,
    /// Those that it was trained on, if it says.
    modalities: Option<String>,
}

impl HubertInference {
    /// HuBERT takes a longer sound in parts of so many samples, as the original does for its labels.
    pub const PART_SAMPLES: usize = 1_600_000;
    /// AV-HuBERT takes a clip whole, and attention is quadratic in this: ten minutes.
    const MOST_FRAMES: usize = 15_000;

    /// Loads the model in `file`.
    pub fn load(file: &ModelFile, compute: &Compute) -> Result<Self> {
        let kind = HubertKind::of(file).ok_or_else(|| {
            Error::input(
                format!(
                    "{} holds no HuBERT and no AV-HuBERT; its architecture is {}",
                    file.path().display(),
                    file.description().architecture().unwrap_or("not named")
                ),
                "name a checkpoint of --arch hubert or av_hubert",
            )
        })?;
        let mut layout = Layout::default();
        let model = Hubert::new(kind.config_of(file)?, &mut layout);
        let modalities = file.description().settings.value("modalities").map(ToString::to_string);
        Ok(Self { model, modalities, parameters: file.load_for_inference(layout, compute)? })
    }

    /// Whether it was trained with this `modality`: audio or video.
    pub fn has_learned(&self, modality: &str) -> bool {
        self.modalities.as_ref().is_none_or(|names| names.contains(modality))
    }

    /// The model's shape.
    pub fn config(&self) -> &HubertConfig {
        self.model.config()
    }

    /// The frames of its features in a second.
    pub fn frame_rate(&self) -> f64 {
        f64::from(self.config().input.sample_rate) / self.config().frame_stride()
    }

    /// Fails unless the model has this `layer`.
    pub fn check_layer(&self, layer: Option<usize>) -> Result<()> {
        let layers = self.config().layers();
        match layer {
            Some(layer) if layer > layers => {
                Err(Resolver::invalid("layer", layer, &format!("the model has {layers}")))
            }
            _ => Ok(()),
        }
    }

    /// `[frames, width]` in f32 on the CPU, with no masks and no dropout. It has no rows if the clip is
    /// too short for one. The `samples` have the model's rate.
    ///
    /// They are the output of a `layer`, from 1, or for 0 the encoder's input. Without one they are
    /// the encoder's output, after any last norm.
    pub fn features(
        &self,
        samples: Option<Vec<f32>>,
        video: Option<(&Video, Crop)>,
        layer: Option<usize>,
    ) -> Result<Tensor> {
        self.check_layer(layer)?;
        let input = self.config().input;
        let frames = video.map(|(video, _)| video.header.frames);
        let sound = samples.map(|samples| input.prepare_sound(samples, frames));
        let mut parts = vec![Tensor::zeros((0, self.config().width()), DType::F32, &Device::Cpu)?];
        if input.picture_side().is_none() {
            for part in sound.unwrap_or_default().chunks(Self::PART_SAMPLES) {
                parts.extend(self.run(part.len(), Some(part.to_vec()), None, layer)?);
            }
            return Ok(Tensor::cat(&parts, 0)?);
        }
        let steps = frames.unwrap_or(sound.as_ref().map_or(0, Vec::len) / input.sound_width());
        if steps > Self::MOST_FRAMES {
            let message =
                format!("the clip has {steps} frames, and the limit is {}", Self::MOST_FRAMES);
            return Err(Error::input(message, "cut it into shorter clips"));
        }
        let pictures = video.map(|(video, crop)| {
            let levels = input.grey_levels();
            let mut pictures = vec![0.0; steps * crop.side * crop.side];
            for (frame, picture) in pictures.chunks_mut(crop.side * crop.side).enumerate() {
                video.crop_frame(frame, crop, &levels, picture);
            }
            pictures
        });
        parts.extend(self.run(steps, sound, pictures, layer)?);
        Ok(Tensor::cat(&parts, 0)?)
    }

    fn run(
        &self,
        steps: usize,
        sound: Option<Vec<f32>>,
        pictures: Option<Vec<f32>>,
        layer: Option<usize>,
    ) -> Result<Option<Tensor>> {
        ferroseq_data::check_cancelled()?;
        let frames = self.config().frames_of(steps);
        if frames == 0 {
            return Ok(None);
        }
        let batch = SpeechBatch {
            ids: vec![0],
            steps,
            sound,
            pictures,
            frames,
            real_frames: vec![frames],
            layers: (0..layer.unwrap_or(self.config().layers())).collect(),
            ..SpeechBatch::default()
        };
        let states = self.model.states(Pass::inference(&self.parameters), &batch, layer)?;
        // A copy has a storage of its own size, which is all that is then fetched from a GPU.
        let states = copy_as(&states, DType::F32)?.to_device(&Device::Cpu)?;
        if !states.sqr()?.sum_all()?.to_scalar::<f32>()?.is_finite() {
            return Err(Error::new(
                ferroseq_data::ErrorKind::Diverged,
                "the features are not finite",
                "the model's values overflow; leave out --fp16, or use an earlier checkpoint",
            ));
        }
        Ok(Some(states))
    }
}
