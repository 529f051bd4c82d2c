//! The classification heads, which are ordinary candle and train through the bridge.

use candle_core::{DType, Tensor};
use ferroseq_kernels::{
    Lookup, PendingSums, Sequences, copy_as, dropout, gather_rows, gather_rows_backward,
};

use super::heads::ClassificationHead;
use super::model::ENCODER;
use super::{HeadType, MusicBert, OctupleBatch};
use crate::layers::{DropoutSite, Linear};
use crate::{Bridged, Error, Pass, Result};

/// The mean of some rows, of which there is at least one.
pub(super) fn mean_of<'a>(rows: impl ExactSizeIterator<Item = &'a Vec<f32>>) -> Vec<f32> {
    let count = rows.len() as f64;
    let mut sums = Vec::new();
    for row in rows {
        sums.resize(row.len(), 0.0);
        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
    }
    sums.into_iter().map(|sum| (sum / count) as f32).collect()
}

fn trains_encoder(pass: Pass<'_>) -> bool {
    pass.parameters.layout().trains(ENCODER)
}

impl MusicBert {
    fn head(&self) -> Result<&ClassificationHead> {
        self.classification_head.as_ref().ok_or_else(|| {
            Error::input(
                "the model has no classification head",
                "fine-tune it with --task sentence_prediction or note_prediction first",
            )
        })
    }

    /// Each line's logits or, in regression, its numbers. In training, `differentiate` is given them
    /// and returns their gradient, which is passed back through the whole model.
    pub fn classify(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        differentiate: impl FnOnce(&[Vec<f32>]) -> Option<Vec<f32>>,
    ) -> Result<Vec<Vec<f32>>> {
        let head = self.head()?;
        let in_units = |logits: &[Vec<f32>]| -> Vec<_> {
            logits.iter().map(|logits| self.in_units(logits.clone())).collect()
        };
        let differentiate = |logits: &[Vec<f32>]| {
            let mut gradient = differentiate(&in_units(logits))?;
            let scales = self.config.target_scales().unwrap_or_default().iter().cycle();
            gradient.iter_mut().zip(scales).for_each(|(slope, scale)| *slope *= scale.deviation);
            Some(gradient)
        };
        let logits = match head.dense {
            Some(dense) => self.classify_first_tokens(pass, batch, dense, differentiate)?,
            None if self.config.head_type() == Some(HeadType::Mean) => {
                self.classify_means(pass, batch, differentiate)?
            }
            None => {
                return Err(Error::input(
                    "the model labels single notes, and not whole lines or songs",
                    "give it MIDI files, or fine-tune it with --task sentence_prediction",
                ));
            }
        };
        Ok(in_units(&logits))
    }

    /// A regression head's outputs, in the targets' own units.
    pub(super) fn in_units(&self, mut outputs: Vec<f32>) -> Vec<f32> {
        for (output, scale) in
            outputs.iter_mut().zip(self.config.target_scales().unwrap_or_default())
        {
            *output = scale.mean + scale.deviation * *output;
        }
        outputs
    }

    fn classify_first_tokens(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        dense: Linear,
        differentiate: impl FnOnce(&[Vec<f32>]) -> Option<Vec<f32>>,
    ) -> Result<Vec<Vec<f32>>> {
        let head = self.head()?;
        let parameters = pass.parameters;
        let device = &pass.parameters.compute().device;
        let (states, tape) = self.forward(pass, batch)?;
        let lines = 0..batch.rows.count();
        let first_rows = Lookup::new(
            lines.clone().map(|line| batch.row_of[batch.rows.rows(line).start]).collect(),
            device,
        )?;
        let octuples = gather_rows(&states, &first_rows)?;
        let tokens = self.upsampling[0].forward(parameters, &octuples)?;

        let rows = Sequences::new(lines.map(|line| (batch.rows.id(line), 1)), device)?;
        let factors = |site: DropoutSite| {
            dropout(Tensor::ones(tokens.shape(), DType::F32, device)?, site.at(pass, Some(&rows)))
        };
        let ids = [dense.weight, dense.bias, head.output.weight, head.output.bias];
        let bridged = Bridged::forward(
            parameters,
            ids,
            &tokens,
            |tokens, [dense, dense_bias, output, output_bias]| {
                let hidden = (tokens * factors(head.input_dropout)?)?
                    .matmul(&dense.t()?)?
                    .broadcast_add(dense_bias)?
                    .tanh()?;
                (hidden * factors(head.hidden_dropout)?)?
                    .matmul(&output.t()?)?
                    .broadcast_add(output_bias)
            },
        )?;
        let logits = bridged.output.to_vec2()?;

        let Some(gradient) = differentiate(&logits) else { return Ok(logits) };
        let gradient = Tensor::from_vec(gradient, bridged.output.shape(), device)?;
        let gradient = bridged.backward(parameters, &gradient)?;
        if trains_encoder(pass) {
            let gradient = PendingSums::scope(|sums| {
                self.upsampling[0].backward(parameters, &octuples, &gradient, None, sums)
            })?;
            let gradient = gather_rows_backward(&gradient, &first_rows, states.dim(0)?)?;
            self.backward(pass, batch, tape, gradient)?;
        }
        Ok(logits)
    }

    /// The head is linear, so the logits of the mean state are the mean of the notes' logits.
    fn classify_means(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        differentiate: impl FnOnce(&[Vec<f32>]) -> Option<Vec<f32>>,
    ) -> Result<Vec<Vec<f32>>> {
        let counts: Vec<_> =
            (0..batch.rows.count()).map(|line| batch.note_rows(line).count()).collect();
        if counts.contains(&0) {
            return Err(Error::input(
                "a line has no notes, and a linear probe takes their mean",
                "leave that line out",
            ));
        }
        let mut means = Vec::new();
        self.classify_notes(pass, batch, |logits| {
            let mut rest = logits.iter();
            means = counts.iter().map(|&count| mean_of(rest.by_ref().take(count))).collect();
            let gradient = differentiate(&means)?;
            let of_notes =
                gradient.chunks(means[0].len()).zip(&counts).flat_map(|(line, &count)| {
                    line.iter()
                        .map(move |slope| slope / count as f32)
                        .cycle()
                        .take(count * line.len())
                });
            Some(of_notes.collect())
        })?;
        Ok(means)
    }

    /// The same as [`classify`](Self::classify) for each note, line after line.
    #[doc(hidden)]
    pub fn classify_notes(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        differentiate: impl FnOnce(&[Vec<f32>]) -> Option<Vec<f32>>,
    ) -> Result<Vec<Vec<f32>>> {
        let head = self.head()?;
        if head.dense.is_some() {
            return Err(Error::input(
                "the model labels whole songs, and not single notes",
                "fine-tune it with --task note_prediction",
            ));
        }
        let parameters = pass.parameters;
        // A probe reads the very states that `embed` gives, without dropout.
        let trains = trains_encoder(pass);
        let (states, tape) =
            self.forward(if trains { pass } else { Pass::inference(parameters) }, batch)?;
        let mask = || head.input_dropout.at(pass, Some(&batch.rows));
        // Dropout works in place, and the encoder's backward pass may still need its output.
        let states = if mask().is_some() {
            dropout(copy_as(&states, states.dtype())?, mask())?
        } else {
            states
        };
        let ids = [head.output.weight, head.output.bias];
        let bridged = Bridged::forward(parameters, ids, &states, |states, [weight, bias]| {
            states.matmul(&weight.t()?)?.broadcast_add(bias)
        })?;
        let mut all = bridged.output.to_vec2::<f32>()?;
        let note_rows = || (0..batch.rows.count()).flat_map(|line| batch.note_rows(line));
        let logits: Vec<_> = note_rows().map(|row| std::mem::take(&mut all[row])).collect();

        let Some(of_notes) = differentiate(&logits) else { return Ok(logits) };
        let (rows, classes) = bridged.output.dims2()?;
        let mut gradient = vec![0.0; rows * classes];
        for (row, slopes) in note_rows().zip(of_notes.chunks(classes)) {
            gradient[row * classes..][..classes].copy_from_slice(slopes);
        }
        let gradient = Tensor::from_vec(gradient, (rows, classes), &parameters.compute().device)?;
        if trains {
            let gradient = dropout(bridged.backward(parameters, &gradient)?, mask())?;
            self.backward(pass, batch, tape, gradient)?;
        } else {
            bridged.backward_to_weights(parameters, &gradient)?;
        }
        Ok(logits)
    }
}
