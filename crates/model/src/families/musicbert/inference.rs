//! Putting a trained MusicBERT to use, on lines of tokens and on songs of any length.

use candle_core::{DType, Device, Tensor};
use ferroseq_data::music::{FIELDS, MASK, Note, WINDOW_NOTES, cover, window_ids};

use super::{MusicBert, OctupleBatch, Targets};
use crate::{Compute, Layout, ModelFile, Parameters, Pass, Result};

impl MusicBert {
    /// The most notes in a window, for samples of at most `tokens_per_sample`.
    pub fn window_size(&self, tokens_per_sample: Option<usize>) -> usize {
        let tokens =
            tokens_per_sample.unwrap_or(usize::MAX).min(self.config.architecture.max_positions);
        (tokens / FIELDS).saturating_sub(2).clamp(1, WINDOW_NOTES)
    }

    /// The logits of a whole song: the mean of its windows' logits, weighted by the notes they own.
    pub fn classify_song(
        &self,
        parameters: &Parameters,
        notes: &[Note],
        window_size: usize,
    ) -> Result<Vec<f32>> {
        let mut mean = vec![0.0; self.config.classes().unwrap_or(0)];
        for part in cover(notes, window_size) {
            let batch = OctupleBatch::new(
                &[0],
                &[window_ids(&notes[part.window])],
                &parameters.compute().device,
            )?;
            let logits = self.classify(Pass::inference(parameters), &batch, |_| None)?;
            let share = part.owned.len() as f32 / notes.len() as f32;
            for (mean, logit) in mean.iter_mut().zip(&logits[0]) {
                *mean += share * logit;
            }
        }
        Ok(mean)
    }
}

/// A MusicBERT with its weights.
#[derive(Debug)]
pub struct MusicBertInference {
    model: MusicBert,
    parameters: Parameters,
    pub(super) window_size: usize,
}

impl MusicBertInference {
    /// Loads the model of `file`. Songs are cut into windows as long as those it was trained on.
    pub fn load(file: &ModelFile, compute: &Compute) -> Result<Self> {
        let mut layout = Layout::default();
        let model = MusicBert::of_file(file, &mut layout)?;
        let parameters = file.load_for_inference(layout, compute)?;
        Ok(Self {
            window_size: model.window_size(file.description().settings.get("tokens_per_sample")?),
            model,
            parameters,
        })
    }

    /// The model.
    pub fn model(&self) -> &MusicBert {
        &self.model
    }

    /// The length of a vector.
    #[doc(hidden)]
    pub fn width(&self) -> usize {
        self.model.config.architecture.shape.width
    }

    fn pass(&self) -> Pass<'_> {
        Pass::inference(&self.parameters)
    }

    fn batch(&self, line: &[u32]) -> Result<OctupleBatch> {
        OctupleBatch::new(&[0], &[line], &self.parameters.compute().device)
    }

    /// The last layer's `[octuples, width]` states for a line, in f32 on the CPU.
    pub fn embed_line(&self, line: &[u32]) -> Result<Tensor> {
        let batch = self.batch(line)?;
        let states = self
            .model
            .forward(self.pass(), &batch)?
            .0
            .to_device(&Device::Cpu)?
            .to_dtype(DType::F32)?;
        Ok(states.index_select(&Tensor::new(&batch.row_of[..], &Device::Cpu)?, 0)?)
    }

    /// A vector for each note of a song, from the window in which it has context on both sides.
    pub fn embed_song(&self, notes: &[Note]) -> Result<Tensor> {
        let parts = cover(notes, self.window_size).into_iter().map(|part| {
            let states = self.embed_line(&window_ids(&notes[part.window.clone()]))?;
            Ok(states.narrow(0, 1 + part.owned.start - part.window.start, part.owned.len())?)
        });
        Ok(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// For each `<mask>` of a line, its index and the log-probability of every id.
    pub fn score_masks(&self, line: &[u32]) -> Result<Vec<(usize, Vec<f32>)>> {
        let masks: Vec<(u32, u32)> =
            (0..).zip(line.iter().copied()).filter(|&(_, id)| id == MASK).collect();
        let batch = self.batch(line)?;
        let Some(targets) = Targets::new(&batch, &[&masks], &self.parameters.compute().device)?
        else {
            return Ok(Vec::new());
        };
        let (states, _) = self.model.forward(self.pass(), &batch)?;
        Ok(masks
            .iter()
            .map(|mask| mask.0 as usize)
            .zip(self.model.token_scores(self.pass(), &states, &targets)?)
            .collect())
    }

    /// The logits of a line.
    pub fn classify_line(&self, line: &[u32]) -> Result<Vec<f32>> {
        Ok(self.model.classify(self.pass(), &self.batch(line)?, |_| None)?.concat())
    }

    /// The logits of a song.
    pub fn classify_song(&self, notes: &[Note]) -> Result<Vec<f32>> {
        self.model.classify_song(&self.parameters, notes, self.window_size)
    }
}
