//! Predicting masked tokens. Only they go through the upsampling and the head.

use std::ops::Range;

use candle_core::Tensor;
use ferroseq_data::music::{FIELDS, VOCABULARY};
use ferroseq_kernels::{
    Activated, ClassRanges, LOSS_COLUMNS, Lookup, Normed, OutputLoss, PendingSums, add_column_sums,
    gather_rows, gather_rows_backward, log_probabilities, logits,
};

use super::{MusicBert, Targets};
use crate::layers::Linear;
use crate::{Parameters, Pass, Result};

/// The head's activations, from the states up to the output layer's input.
struct HeadTape {
    octuples: Tensor,
    tokens: Tensor,
    activated: Activated,
    normed: Normed,
}

/// What the losses are taken for.
#[derive(Clone, Copy)]
enum LossMode {
    Measure,
    Train { scale: f32 },
    TrainTwice { alpha: f32, scale: f32 },
}

impl LossMode {
    /// The losses, and in training a gradient for each pass's `hidden` states.
    fn run(
        self,
        loss: OutputLoss<'_>,
        hidden: &[&Tensor],
        ranges: Option<&ClassRanges>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        Ok(match self {
            Self::Measure => (loss.forward_within(hidden[0], ranges)?, Vec::new()),
            Self::Train { scale } => {
                let (losses, gradient) = loss.forward_backward_within(hidden[0], ranges, scale)?;
                (losses, vec![gradient])
            }
            Self::TrainTwice { alpha, scale } => {
                let both =
                    loss.forward_backward_twice([hidden[0], hidden[1]], ranges, alpha, scale)?;
                (both.losses, both.gradients.into())
            }
        })
    }
}

fn part(whole: &Tensor, rows: &Range<usize>) -> Result<Tensor> {
    Ok(whole.narrow(0, rows.start, rows.len())?)
}

fn loss_of<'a>(parameters: &'a Parameters, output: Linear, targets: &'a Lookup) -> OutputLoss<'a> {
    let bias = Some(&parameters[output.bias]);
    OutputLoss { weight: &parameters[output.weight], bias, targets, label_smoothing: 0.0 }
}

fn sums_of(field: usize, all: &Tensor) -> Result<Tensor> {
    Ok(all.narrow(0, field * LOSS_COLUMNS, LOSS_COLUMNS)?)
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

    /// A loss for each field, which computes only that field's logits.
    fn losses_by_field(
        &self,
        parameters: &Parameters,
        hidden: &[&Tensor],
        targets: &Targets,
        sums: &Tensor,
        mode: LossMode,
    ) -> Result<Vec<Tensor>> {
        let mut parts = vec![Vec::new(); hidden.len()];
        for (field, rows) in targets.groups() {
            let (output, first_id) = self.token_head.outputs[field];
            let classes =
                targets.ids.ids()[rows.clone()].iter().map(|id| id.wrapping_sub(first_id));
            let classes = Lookup::new(classes.collect(), sums.device())?;
            let hidden = hidden.iter().map(|all| part(all, &rows)).collect::<Result<Vec<_>>>()?;
            let hidden: Vec<_> = hidden.iter().collect();
            let (losses, gradients) =
                mode.run(loss_of(parameters, output, &classes), &hidden, None)?;
            add_column_sums(&losses, &sums_of(field, sums)?)?;
            for (parts, gradient) in parts.iter_mut().zip(gradients) {
                parts.push(gradient);
            }
        }
        let gradients = parts.iter().filter(|parts| !parts.is_empty());
        gradients.map(|parts| Ok(Tensor::cat(parts, 0)?)).collect()
    }

    /// The same as one loss over all ids. On a GPU, the calls would cost more than the spare logits.
    fn losses_at_once(
        &self,
        parameters: &Parameters,
        hidden: &[&Tensor],
        targets: &Targets,
        sums: &Tensor,
        mode: LossMode,
    ) -> Result<Vec<Tensor>> {
        let loss = loss_of(parameters, self.token_head.whole_output, &targets.ids);
        let ranges = self.config.has_field_softmax().then_some(&targets.field_ids);
        let (losses, gradients) = mode.run(loss, hidden, ranges)?;
        PendingSums::scope(|pending| {
            for (field, rows) in targets.groups() {
                pending.add_partials(part(&losses, &rows)?, &sums_of(field, sums)?)?;
            }
            Ok(gradients)
        })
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
        let mode = scale.map_or(LossMode::Measure, |scale| LossMode::Train { scale });
        Ok(self.losses_of_passes(pass, &[states], targets, sums, mode)?.pop())
    }

    /// The same for R-Drop, with the `states` of two passes.
    #[doc(hidden)]
    pub fn token_losses_twice(
        &self,
        pass: Pass<'_>,
        states: [&Tensor; 2],
        targets: &Targets,
        sums: &Tensor,
        alpha: f32,
        scale: f32,
    ) -> Result<[Tensor; 2]> {
        let mode = LossMode::TrainTwice { alpha, scale };
        let gradients = self.losses_of_passes(pass, &states, targets, sums, mode)?;
        Ok(gradients.try_into().expect("each pass has a gradient"))
    }

    /// The head has no dropout, so one `pass` serves for all the `states`.
    fn losses_of_passes(
        &self,
        pass: Pass<'_>,
        states: &[&Tensor],
        targets: &Targets,
        sums: &Tensor,
        mode: LossMode,
    ) -> Result<Vec<Tensor>> {
        let tapes = states.iter().map(|states| self.run_head(pass, states, targets));
        let tapes = tapes.collect::<Result<Vec<_>>>()?;
        let hidden: Vec<_> = tapes.iter().map(|tape| &tape.normed.output).collect();
        let losses =
            if sums.device().is_cpu() { Self::losses_by_field } else { Self::losses_at_once };
        let gradients = losses(self, pass.parameters, &hidden, targets, sums, mode)?;
        let rows = states[0].dim(0)?;
        let backward = |(tape, gradient)| self.head_backward(pass, tape, targets, gradient, rows);
        tapes.into_iter().zip(gradients).map(backward).collect()
    }

    /// Returns the gradient of the states, which have so many `rows`.
    fn head_backward(
        &self,
        pass: Pass<'_>,
        HeadTape { octuples, tokens, activated, normed }: HeadTape,
        targets: &Targets,
        gradient: Tensor,
        rows: usize,
    ) -> Result<Tensor> {
        let parameters = pass.parameters;
        let head = &self.token_head;
        let passed = octuples.zeros_like()?;
        PendingSums::scope(|sums| -> Result<()> {
            let gradient =
                head.norm.alone(parameters).backward(normed, gradient, None, sums)?.input;
            let gradient =
                head.dense.backward(pass, (&tokens, activated), None, gradient, None, sums)?;
            for (field, rows) in targets.groups() {
                self.upsampling[field].backward(
                    parameters,
                    &part(&octuples, &rows)?,
                    &part(&gradient, &rows)?,
                    Some(part(&passed, &rows)?),
                    sums,
                )?;
            }
            Ok(())
        })?;
        Ok(gather_rows_backward(&passed, &targets.rows, rows)?)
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
        let mut scores = vec![vec![f32::NEG_INFINITY; VOCABULARY]; targets.given_order.len()];
        for (field, rows) in targets.groups() {
            let (output, first_id) = self.token_head.outputs[field];
            let bias = Some(&pass.parameters[output.bias]);
            let logits = logits(&part(&hidden, &rows)?, &pass.parameters[output.weight], bias)?;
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
