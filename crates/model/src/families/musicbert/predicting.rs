//! Predicting masked tokens. Only they go through the upsampling and the head.

use std::ops::Range;

use candle_core::Tensor;
use ferroseq_data::music::{FIELDS, VOCABULARY};
use ferroseq_kernels::{
    Activated, LOSS_COLUMNS, Lookup, Normed, OutputLoss, add_column_sums, gather_rows,
    gather_rows_backward, log_probabilities,
};

use super::{MusicBert, Targets};
use crate::{Pass, Result};

/// The head's activations, from the states up to the output layer's input.
struct HeadTape {
    octuples: Tensor,
    tokens: Tensor,
    activated: Activated,
    normed: Normed,
}

fn part(whole: &Tensor, rows: &Range<usize>) -> Result<Tensor> {
    Ok(whole.narrow(0, rows.start, rows.len())?)
}

impl MusicBert {
    /// How many sums [`token_losses`](Self::token_losses) adds to: `LOSS_COLUMNS` for each field.
    pub const ACCUMULATOR_SIZE: usize = FIELDS * LOSS_COLUMNS;

    /// The same.
    #[deprecated(note = "renamed to `ACCUMULATOR_SIZE`")]
    pub const TALLY_SIZE: usize = Self::ACCUMULATOR_SIZE;

    fn run_head(&self, pass: Pass<'_>, states: &Tensor, targets: &Targets) -> Result<HeadTape> {
        let octuples = gather_rows(states, &targets.rows)?;
        let tokens = octuples.zeros_like()?;
        for (field, rows) in targets.groups() {
            self.upsampling[field].forward_into(
                pass.parameters,
                &part(&octuples, &rows)?,
                &part(&tokens, &rows)?,
            )?;
        }
        let activated = self.token_head.dense.forward(pass, &tokens, None)?;
        let normed =
            self.token_head.norm.alone(pass.parameters).forward(activated.output.clone(), None)?;
        Ok(HeadTape { octuples, tokens, activated, normed })
    }

    /// Adds each field's losses to its part of `sums`. Given a `scale`, it also adds to the head's
    /// gradients, and returns that of `states`, for `scale` times the summed loss.
    pub fn token_losses(
        &self,
        pass: Pass<'_>,
        states: &Tensor,
        targets: &Targets,
        sums: &Tensor,
        scale: Option<f32>,
    ) -> Result<Option<Tensor>> {
        let parameters = pass.parameters;
        let head = &self.token_head;
        let HeadTape { octuples, tokens, activated, normed } =
            self.run_head(pass, states, targets)?;
        let mut gradients = Vec::new();
        for (field, rows) in targets.groups() {
            let (output, first_id) = head.outputs[field];
            let classes =
                targets.ids[rows.clone()].iter().map(|id| id.wrapping_sub(first_id)).collect();
            let classes = Lookup::new(classes, states.device())?;
            let loss = OutputLoss {
                weight: &parameters[output.weight],
                bias: Some(&parameters[output.bias]),
                targets: &classes,
                label_smoothing: 0.0,
            };
            let hidden = part(&normed.output, &rows)?;
            let losses = match scale {
                Some(scale) => {
                    let (losses, gradient) = loss.forward_backward(&hidden, scale)?;
                    gradients.push(gradient);
                    losses
                }
                None => loss.forward(&hidden)?,
            };
            add_column_sums(&losses, &sums.narrow(0, field * LOSS_COLUMNS, LOSS_COLUMNS)?)?;
        }
        if scale.is_none() {
            return Ok(None);
        }

        let gradient =
            head.norm.alone(parameters).backward(normed, Tensor::cat(&gradients, 0)?, None)?.input;
        let gradient = head.dense.backward(pass, (&tokens, activated), None, gradient, None)?;
        let passed = octuples.zeros_like()?;
        for (field, rows) in targets.groups() {
            self.upsampling[field].backward(
                parameters,
                &part(&octuples, &rows)?,
                &part(&gradient, &rows)?,
                Some(part(&passed, &rows)?),
            )?;
        }
        Ok(Some(gather_rows_backward(&passed, &targets.rows, states.dim(0)?)?))
    }

    /// For each target, in the order given, the log-probability of every id. With a softmax for each
    /// field, the other fields' ids have minus infinity.
    pub(crate) fn token_scores(
        &self,
        pass: Pass<'_>,
        states: &Tensor,
        targets: &Targets,
    ) -> Result<Vec<Vec<f32>>> {
        let hidden = self.run_head(pass, states, targets)?.normed.output;
        let mut scores = vec![vec![f32::NEG_INFINITY; VOCABULARY]; targets.ids.len()];
        for (field, rows) in targets.groups() {
            let (output, first_id) = self.token_head.outputs[field];
            let logits = output.forward(pass.parameters, &part(&hidden, &rows)?)?;
            for (&place, row) in targets.given_order[rows]
                .iter()
                .zip(log_probabilities(vec![logits], 1.0)?.to_vec2()?)
            {
                scores[place][first_id as usize..][..row.len()].copy_from_slice(&row);
            }
        }
        Ok(scores)
    }
}
