//! Predicting a frame's labels by the cosine between its projection and each class's embedding. With
//! both at a fixed length, that is one GEMM.

use std::ops::Range;

use candle_core::{DType, Tensor};
use ferroseq_kernels::{
    LOSS_COLUMNS, Lookup, OutputLoss, Parameter, PendingSums, add_into, copy_as, gather_rows,
    gather_rows_backward, unit_rows, unit_rows_backward,
};

use super::{HubertConfig, Predictions};
use crate::layers::Linear;
use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters, Result};

pub(super) const LABEL_EMBEDDINGS: &str = "label_embs_concat";

/// What some frames came to for one set of labels.
#[derive(Debug, Clone, Copy)]
pub struct PredictionSums {
    /// Their cross-entropy, in nats.
    pub loss: f64,
    /// How many were right.
    pub correct: f64,
}

impl PredictionSums {
    /// How many values of an accumulator they take.
    pub const SIZE: usize = LOSS_COLUMNS;

    /// Each set's, from its part of an accumulator.
    pub fn read(sums: &[f32]) -> Vec<Self> {
        let of_set = |&[loss, _, correct]: &[f32; Self::SIZE]| Self {
            loss: loss.into(),
            correct: correct.into(),
        };
        sums.as_chunks().0.iter().map(of_set).collect()
    }
}

#[derive(Debug)]
pub(super) struct Head {
    projection: Linear,
    embeddings: WeightId,
    width: usize,
    /// Whether each set has its own columns of the projection.
    is_untied: bool,
    /// A frame's length, which is one over the temperature.
    length: f32,
}

impl Head {
    pub(super) fn new(layout: &mut Layout, config: &HubertConfig) -> Self {
        let width = config.architecture.final_dim;
        let is_untied = config.architecture.untie_final_proj;
        let outputs = if is_untied { config.label_sets * width } else { width };
        let init = Init::Between { low: 0.0, high: 1.0 };
        Self {
            projection: Linear::plain(layout, "final_proj".to_owned(), [outputs, config.width()]),
            // Pre-training may go on with other labels.
            embeddings: layout.optional(|layout| {
                layout.add_embedding(LABEL_EMBEDDINGS.to_owned(), [config.classes, width], init)
            }),
            width,
            is_untied,
            length: (1.0 / config.logit_temp) as f32,
        }
    }

    /// Adds to each set's [`PredictionSums`] in `totals`; `classes` has each set's rows of the embeddings.
    /// Given a `scale`, it returns the gradient of the `states` for that times the losses.
    pub(super) fn predict(
        &self,
        parameters: &Parameters,
        states: &Tensor,
        (wanted, classes): (&Predictions, &[Range<usize>]),
        scale: Option<f32>,
        totals: &Tensor,
        sums: &mut PendingSums,
    ) -> Result<Option<Tensor>> {
        let device = states.device();
        let rows = Lookup::new(wanted.rows.clone(), device)?;
        let chosen = gather_rows(states, &rows)?;
        let projected = self.projection.forward(parameters, &chosen)?;
        let gradient = scale.map(|_| projected.zeros_like()).transpose()?;
        for (set, (targets, classes)) in wanted.targets.iter().zip(classes).enumerate() {
            let columns = |all: &Tensor| {
                all.narrow(1, if self.is_untied { set * self.width } else { 0 }, self.width)
            };
            let own = copy_as(&columns(&projected)?, projected.dtype())?;
            let (losses, passed) = self.cross_entropy(parameters, &own, classes, targets, scale)?;
            sums.add_columns(&losses, &totals.narrow(0, set * LOSS_COLUMNS, LOSS_COLUMNS)?)?;
            if let Some((passed, gradient)) = passed.zip(gradient.as_ref()) {
                add_into(&passed, &columns(gradient)?)?;
            }
        }
        let Some(gradient) = gradient else { return Ok(None) };
        let gradient = self.projection.backward(parameters, &chosen, &gradient, None, sums)?;
        Ok(Some(gather_rows_backward(&gradient, &rows, states.dim(0)?)?))
    }

    /// The losses of `projected` frames among some `classes` and, given a `scale`, their gradient.
    fn cross_entropy(
        &self,
        parameters: &Parameters,
        projected: &Tensor,
        classes: &Range<usize>,
        targets: &[u32],
        scale: Option<f32>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let embeddings = &parameters[self.embeddings];
        let own_rows = |all: &Tensor| all.narrow(0, classes.start, classes.len());
        let own = own_rows(embeddings.value())?;
        let directions = unit_rows(&own, 1.0)?;
        let dtype = projected.dtype();
        let half = (dtype != DType::F32).then(|| copy_as(&directions, dtype)).transpose()?;
        let weight = Parameter::trainable(directions, half, own.zeros_like()?);
        let targets = Lookup::new(targets.to_vec(), projected.device())?;
        let loss =
            OutputLoss { weight: &weight, bias: None, targets: &targets, label_smoothing: 0.0 };
        let frames = unit_rows(projected, self.length)?;
        let Some(scale) = scale else { return Ok((loss.forward(&frames)?, None)) };
        let (losses, gradient) = loss.forward_backward(&frames, scale)?;
        if !embeddings.is_frozen() {
            let passed = unit_rows_backward(&own, 1.0, weight.gradient()?.clone())?;
            add_into(&passed, &own_rows(embeddings.gradient()?)?)?;
        }
        Ok((losses, Some(unit_rows_backward(projected, self.length, gradient)?)))
    }
}
