//! The whole model: its weights, and its forward and backward passes.

use std::ops::Range;

use candle_core::{DType, Tensor};
use ferroseq_kernels::{
    Grid, Lookup, Normed, Parameter, PendingSums, Sequences, add_into, add_sum_of_squares,
    blend_into, copy_as, dropout, gather_rows, multiply_into,
};

use super::audio_visual::{AUDIO, AudioVisualFrontEnd, AudioVisualTape, VIDEO};
use super::batch::upload;
use super::config::FrontEndConfig;
use super::encoder::Encoder;
use super::head::Head;
use super::resnet::Resnet;
use super::row_mask::{FirstFrames, RowMask};
use super::waveform::{WAVEFORM, WaveformFrontEnd, WaveformTape};
use super::{HubertConfig, PredictionSums, Predictions, SpeechBatch};
use crate::layers::{DropoutSite, LayerNorm, Linear};
use crate::weights::{Init, WeightId};
use crate::{Compute, Layout, Parameters, Pass, Result, Role, Weight};

const MASK_VECTOR: &str = "mask_emb";

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a model has one")]
enum FrontEnd {
    Waveform(WaveformFrontEnd),
    AudioVisual(AudioVisualFrontEnd),
}

#[expect(clippy::large_enum_variant, reason = "a pass has one")]
enum FrontEndTape {
    Waveform(WaveformTape),
    AudioVisual(AudioVisualTape),
}

/// HuBERT or AV-HuBERT, with the originals' names and initialisation.
#[derive(Debug)]
pub struct Hubert {
    config: HubertConfig,
    mask_vector: WeightId,
    front_end: FrontEnd,
    /// The width of its features.
    feature_width: usize,
    norm: LayerNorm,
    /// There is none if the features have the encoder's width.
    projection: Option<Linear>,
    dropout: DropoutSite,
    encoder: Encoder,
    head: Head,
}

/// What is asked of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Objective<'a> {
    /// Those of the masked frames, and those of the others.
    pub predictions: &'a [Predictions; 2],
    /// Each set's rows among the classes of all.
    pub classes: &'a [Range<usize>],
    /// What the features' mean square in each frame adds to the loss.
    pub penalty_per_frame: f64,
}

/// What lies between the input and the encoder.
struct InputTape {
    front_end: FrontEndTape,
    used: FirstFrames,
    /// Its sum is the features.
    normed: Normed,
    frames: Sequences,
    mask: Option<RowMask>,
    /// 0 for each masked channel of each frame, and else 1.
    kept_channels: Option<Tensor>,
}

impl Hubert {
    /// Declares the model's weights in `layout`.
    pub fn new(config: HubertConfig, layout: &mut Layout) -> Self {
        let width = config.width();
        let mask_width = if config.masks_input() { config.input.sound_width() } else { width };
        let mask_vector = layout.add(
            MASK_VECTOR.to_owned(),
            &[mask_width],
            Init::Between { low: 0.0, high: 1.0 },
        );
        let (front_end, feature_width) = match &config.front_end {
            FrontEndConfig::Waveform(waveform) => {
                let channels = waveform.layers.last().map_or(1, |layer| layer.channels);
                (FrontEnd::Waveform(WaveformFrontEnd::new(layout, waveform)), channels)
            }
            &FrontEndConfig::AudioVisual(fusion) => {
                let front_end = AudioVisualFrontEnd::new(layout, fusion, config.input, width);
                let feature_width = front_end.output_width();
                (FrontEnd::AudioVisual(front_end), feature_width)
            }
        };
        if config.feature_grad_mult == 0.0 {
            // Batch norm's running moments still move, and a mask behind the front end still learns.
            let learns = |weight: &Weight| {
                weight.role() == Role::Buffer
                    || weight.name() == MASK_VECTOR && !config.masks_input()
            };
            layout.freeze_declared(|weight| !learns(weight));
        }
        let project = |layout: &mut Layout| {
            Linear::plain(layout, "post_extract_proj".to_owned(), [width, feature_width])
        };
        Self {
            mask_vector,
            front_end,
            feature_width,
            norm: LayerNorm::new(layout, "layer_norm", feature_width),
            projection: (feature_width != width).then(|| project(layout)),
            dropout: DropoutSite::new(layout, config.dropout_input),
            encoder: Encoder::new(layout, &config),
            head: Head::new(layout, &config),
            config,
        }
    }

    /// The model's shape.
    pub fn config(&self) -> &HubertConfig {
        &self.config
    }

    /// The name of the module that is the encoder's `layer`.
    pub fn layer_name(layer: usize) -> String {
        format!("encoder.layers.{layer}")
    }

    /// About how many values training holds at once for a clip of so many `steps`.
    pub fn activations(&self, steps: usize) -> usize {
        let config = &self.config;
        let front_end = match &config.front_end {
            FrontEndConfig::Waveform(waveform) => {
                let sizes = waveform.layers.iter().scan(steps, |length, layer| {
                    *length /= layer.stride;
                    Some(*length * layer.channels)
                });
                // Beside what is kept, the first layer's output and its gradient.
                let sizes: Vec<usize> = sizes.collect();
                sizes.iter().sum::<usize>()
                    + sizes[0] * if waveform.has_layer_norms { 2 } else { 1 }
            }
            FrontEndConfig::AudioVisual(_) => {
                steps * Resnet::activations(config.input.picture_side().unwrap_or(0))
            }
        };
        let stack = config.architecture.shape.activations(&config.style, false).per_row;
        front_end + config.frames_of(steps) * (stack + 3 * self.feature_width + 4 * config.width())
    }

    /// How many sums [`add_losses`](Self::add_losses) keeps: the weighted penalty, then each set's
    /// [`PredictionSums`] of the masked frames, and then those of the others.
    pub fn accumulator_size(&self) -> usize {
        1 + 2 * self.config.label_sets * PredictionSums::SIZE
    }

    /// The mask's embedding, as what stands in for the sound and as what stands in for the features.
    fn mask_vectors<'a>(&self, parameters: &'a Parameters) -> [Option<&'a Parameter>; 2] {
        let vector = Some(&parameters[self.mask_vector]);
        if self.config.masks_input() { [vector, None] } else { [None, vector] }
    }

    /// The encoder's input, with a row for every frame of every clip.
    fn embed(&self, pass: Pass<'_>, batch: &SpeechBatch) -> Result<(Tensor, InputTape)> {
        let parameters = pass.parameters;
        let compute = parameters.compute();
        let clips = batch.ids.len();
        let [for_sound, for_features] = self.mask_vectors(parameters);
        let (features, front_end) = match &self.front_end {
            FrontEnd::Waveform(front_end) => {
                let waveform = upload(batch.sound.as_deref().unwrap_or_default(), 1, compute)?;
                let (features, tape) =
                    front_end.forward(pass, waveform, Grid::of_sequences(clips, batch.steps))?;
                (features, FrontEndTape::Waveform(tape))
            }
            FrontEnd::AudioVisual(front_end) => {
                let (features, tape) = front_end.forward(pass, batch, for_sound)?;
                (features, FrontEndTape::AudioVisual(tape))
            }
        };
        let used = FirstFrames::new(
            features.dim(0)? / clips,
            &vec![batch.frames; clips],
            &compute.device,
        )?;
        let normed = self.norm.alone(parameters).forward(used.forward(features)?, None)?;
        let mut values = match self.projection {
            Some(projection) => projection.forward(parameters, &normed.output)?,
            None => normed.output.clone(),
        };
        let frames =
            Sequences::new(batch.ids.iter().map(|&id| (id, batch.frames)), &compute.device)?;
        values = dropout(values, self.dropout.at(pass, Some(&frames)))?;
        let masked = if for_features.is_some() { &batch.masked[..] } else { &[] };
        let mask = RowMask::new(batch.frames, &batch.real_frames, masked, &compute.device)?;
        if let Some(mask) = &mask {
            values = mask.forward(&values, for_features)?;
        }
        let kept_channels = kept_channels(batch, self.config.width(), compute)?;
        if let Some(kept) = &kept_channels {
            multiply_into(kept, &values)?;
        }
        Ok((values, InputTape { front_end, used, normed, frames, mask, kept_channels }))
    }

    /// `penalty_slope` times a feature is the penalty's part of its gradient.
    fn embed_backward(
        &self,
        pass: Pass<'_>,
        tape: InputTape,
        mut gradient: Tensor,
        penalty_slope: f32,
        sums: &mut PendingSums,
    ) -> Result<()> {
        let parameters = pass.parameters;
        let [for_sound, for_features] = self.mask_vectors(parameters);
        if let Some(kept) = &tape.kept_channels {
            multiply_into(kept, &gradient)?;
        }
        if let Some(mask) = &tape.mask {
            gradient = mask.backward(&gradient, for_features)?;
        }
        gradient = dropout(gradient, self.dropout.at(pass, Some(&tape.frames)))?;
        if let Some(projection) = self.projection {
            gradient =
                projection.backward(parameters, &tape.normed.output, &gradient, None, sums)?;
        }
        let features = tape.normed.sum.clone();
        gradient = self.norm.alone(parameters).backward(tape.normed, gradient, None, sums)?.input;

        let trains = |module| parameters.layout().trains(module);
        let trains_front_end = [WAVEFORM, AUDIO, VIDEO].into_iter().any(trains)
            || for_sound.is_some() && trains(MASK_VECTOR);
        if !trains_front_end {
            return Ok(());
        }
        let multiplier = self.config.feature_grad_mult as f32;
        blend_into(&features, &gradient, multiplier, multiplier * penalty_slope)?;
        let gradient = tape.used.backward(gradient)?;
        match (&self.front_end, tape.front_end) {
            (FrontEnd::Waveform(front_end), FrontEndTape::Waveform(tape)) => {
                front_end.backward(parameters, tape, gradient, sums)
            }
            (FrontEnd::AudioVisual(front_end), FrontEndTape::AudioVisual(tape)) => {
                front_end.backward(parameters, tape, &gradient, for_sound, sums)
            }
            _ => unreachable!("the tape is this model's"),
        }
    }

    /// The states of a batch without padding. With a `layer`, the batch must run only so many, and
    /// they are that layer's output, or for 0 the encoder's input.
    pub(super) fn states(
        &self,
        pass: Pass<'_>,
        batch: &SpeechBatch,
        layer: Option<usize>,
    ) -> Result<Tensor> {
        let (input, _) = self.embed(pass, batch)?;
        if layer == Some(0) {
            return Ok(input);
        }
        Ok(self.encoder.forward(pass, batch, input, layer.is_none())?.0)
    }

    /// Adds a batch's losses to the `totals`, which [`accumulator_size`](Self::accumulator_size)
    /// describes. Given a `loss_scale`, it adds the gradient of that times their weighted sum.
    pub fn add_losses(
        &self,
        pass: Pass<'_>,
        batch: &SpeechBatch,
        objective: Objective<'_>,
        loss_scale: Option<f32>,
        totals: &Tensor,
    ) -> Result<()> {
        let (input, input_tape) = self.embed(pass, batch)?;
        let penalty = (objective.penalty_per_frame / self.feature_width as f64) as f32;
        let squares = Tensor::zeros(1, DType::F32, totals.device())?;
        add_sum_of_squares(&copy_as(&input_tape.normed.sum, DType::F32)?.flatten_all()?, &squares)?;
        blend_into(&squares, &totals.narrow(0, 0, 1)?, 1.0, penalty)?;

        let (states, encoder_tape) = self.encoder.forward(pass, batch, input, true)?;
        PendingSums::scope(|sums| {
            let gradient = loss_scale.map(|_| states.zeros_like()).transpose()?;
            let each = self.config.label_sets * PredictionSums::SIZE;
            for (index, wanted) in objective.predictions.iter().enumerate() {
                if wanted.rows.is_empty() {
                    continue;
                }
                let scale = loss_scale
                    .filter(|_| wanted.weight > 0.0)
                    .map(|scale| scale * wanted.weight as f32);
                let totals = &totals.narrow(0, 1 + index * each, each)?;
                let passed = self.head.predict(
                    pass.parameters,
                    &states,
                    (wanted, objective.classes),
                    scale,
                    totals,
                    sums,
                )?;
                if let Some((passed, gradient)) = passed.zip(gradient.as_ref()) {
                    add_into(&passed, gradient)?;
                }
            }
            let Some((gradient, loss_scale)) = gradient.zip(loss_scale) else { return Ok(()) };
            let gradient = self.encoder.backward(pass, batch, encoder_tape, gradient, sums)?;
            self.embed_backward(pass, input_tape, gradient, 2.0 * penalty * loss_scale, sums)
        })
    }
}

fn kept_channels(batch: &SpeechBatch, width: usize, compute: &Compute) -> Result<Option<Tensor>> {
    if batch.masked_channels.is_empty() {
        return Ok(None);
    }
    let mut factors = vec![1.0; batch.ids.len() * width];
    for (own, masked) in factors.chunks_mut(width).zip(&batch.masked_channels) {
        masked.iter().for_each(|&channel| own[channel as usize] = 0.0);
    }
    let clips =
        (0..batch.ids.len() as u32).flat_map(|clip| std::iter::repeat_n(clip, batch.frames));
    Ok(Some(gather_rows(
        &upload(&factors, width, compute)?,
        &Lookup::new(clips.collect(), &compute.device)?,
    )?))
}
