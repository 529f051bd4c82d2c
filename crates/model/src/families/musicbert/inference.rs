//! Putting a trained MusicBERT to use, on lines of tokens and on songs of any length.

use candle_core::{DType, Device, Tensor};
use ferroseq_data::music::{
    Cover, FIELDS, MASK, Note, WINDOW_NOTES, cover, cover_closely, window_ids,
};

use super::classifying::mean_of;
use super::{HeadType, MusicBert, OctupleBatch, Targets};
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
        let notes = &self.config.hidden_fields().arrange(notes).notes;
        let covers = cover(notes, window_size);
        if self.config.head_type() == Some(HeadType::Mean) {
            let logits = self.logits_of_owned(parameters, notes, &covers)?;
            return Ok(self.in_units(mean_of(logits.iter())));
        }
        let mut mean = vec![0.0; self.config.classes().unwrap_or(0)];
        for part in covers {
            let line = window_ids(&notes[part.window]);
            let batch = self.batch(&[0], vec![line], &parameters.compute().device)?;
            let logits = self.classify(Pass::inference(parameters), &batch, |_| None)?;
            let share = part.owned.len() as f32 / notes.len() as f32;
            for (mean, logit) in mean.iter_mut().zip(&logits[0]) {
                *mean += share * logit;
            }
        }
        Ok(mean)
    }

    /// The logits of each note of a whole song. Notes that look alike to the model share their mean, so
    /// that nothing depends on which of them came first.
    #[doc(hidden)]
    pub fn classify_song_notes(
        &self,
        parameters: &Parameters,
        notes: &[Note],
        window_size: usize,
    ) -> Result<Vec<Vec<f32>>> {
        let hidden = self.config.hidden_fields();
        let arranged = hidden.arrange(notes);
        let covers = cover_closely(&arranged.notes, window_size);
        let mut logits = self.logits_of_owned(parameters, &arranged.notes, &covers)?;
        let mut first = 0;
        for alike in arranged.notes.chunk_by(|&a, &b| hidden.shown(a) == hidden.shown(b)) {
            let logits = &mut logits[first..first + alike.len()];
            logits.fill(mean_of(logits.iter()));
            first += alike.len();
        }
        Ok(arranged.restore(logits))
    }

    /// A linear head's logits for each note, from the window that owns it.
    fn logits_of_owned(
        &self,
        parameters: &Parameters,
        notes: &[Note],
        covers: &[Cover],
    ) -> Result<Vec<Vec<f32>>> {
        let longest = covers.iter().map(|part| part.window.len()).max().unwrap_or(1);
        let mut owned = Vec::with_capacity(notes.len());
        // Short windows run together, in no more memory than the longest that there can be.
        for covers in covers.chunks((WINDOW_NOTES / longest).max(1)) {
            let lines = covers.iter().map(|part| window_ids(&notes[part.window.clone()])).collect();
            let batch = self.batch(&vec![0; covers.len()], lines, &parameters.compute().device)?;
            let mut logits = self.classify_notes(Pass::inference(parameters), &batch, |_| None)?;
            let mut first = 0;
            for Cover { window, owned: own, .. } in covers {
                let rows = &mut logits[first + own.start - window.start..][..own.len()];
                owned.extend(rows.iter_mut().map(std::mem::take));
                first += window.len();
            }
        }
        Ok(owned)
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
        self.model.batch(&[0], vec![line.to_vec()], &self.parameters.compute().device)
    }

    /// The last layer's `[octuples, width]` states for a line, in f32 on the CPU.
    pub fn embed_line(&self, line: &[u32]) -> Result<Tensor> {
        self.embed_line_at(self.model.config.layers(), line)
    }

    /// The same after the first so many `layers`, or with more than there are, after all.
    pub fn embed_line_at(&self, layers: usize, line: &[u32]) -> Result<Tensor> {
        let batch = self.batch(line)?;
        let layers = layers.min(self.model.config.layers());
        let (states, _) = self.model.forward_through(layers, self.pass(), &batch)?;
        let states = states.to_device(&Device::Cpu)?.to_dtype(DType::F32)?;
        Ok(states.index_select(&Tensor::new(&batch.row_of[..], &Device::Cpu)?, 0)?)
    }

    /// A vector for each note of a song, from the window in which it has context on both sides.
    pub fn embed_song(&self, notes: &[Note]) -> Result<Tensor> {
        self.embed_song_at(self.model.config.layers(), notes)
    }

    /// The same after the first so many `layers`.
    pub fn embed_song_at(&self, layers: usize, notes: &[Note]) -> Result<Tensor> {
        let arranged = self.model.config.hidden_fields().arrange(notes);
        let parts = cover(&arranged.notes, self.window_size).into_iter().map(|part| {
            let line = window_ids(&arranged.notes[part.window.clone()]);
            let states = self.embed_line_at(layers, &line)?;
            Ok(states.narrow(0, 1 + part.owned.start - part.window.start, part.owned.len())?)
        });
        let vectors = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?;
        let rows = arranged.restore(0..notes.len() as u32);
        Ok(vectors.index_select(&Tensor::new(rows, &Device::Cpu)?, 0)?)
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

    /// The logits of each of a song's notes, from a model of `--task note_prediction`.
    pub fn classify_notes(&self, notes: &[Note]) -> Result<Vec<Vec<f32>>> {
        self.model.classify_song_notes(&self.parameters, notes, self.window_size)
    }
}
