//! fairseq's Adam, as one fused pass over the flat buffers.

use std::collections::BTreeSet;

use candle_core::Tensor;
use ferroseq_kernels::{AdamBuffers, AdamStep};
use ferroseq_model::{AdamState, Settings};
use serde::{Deserialize, Serialize};

use super::{Optimizer, Step};
use crate::{AdamOptions, Registry, Result};

pub(crate) fn register(registry: &mut Registry) {
    registry.add_optimizer(
        crate::OptimizerOptions::ADAM,
        Box::new(|options, _| Ok((Box::new(Adam::of(&options.adam)), options.adam.settings()))),
    );
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Adam {
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
}

impl Adam {
    pub(super) fn of(flags: &AdamOptions) -> Self {
        Self { betas: flags.betas(), eps: flags.eps(), weight_decay: flags.decay() }
    }

    pub(super) fn kernel(&self, step: &Step<'_>) -> AdamStep {
        AdamStep {
            step: step.number,
            learning_rate: step.learning_rate,
            betas: self.betas,
            epsilon: self.eps,
            weight_decay: self.weight_decay,
            gradient_scale: step.gradient_scale,
        }
    }
}

impl Optimizer for Adam {
    fn slots(&self) -> &[&str] {
        &AdamState::SLOTS
    }

    fn step(&mut self, step: &Step<'_>) -> Result<()> {
        let parameters = step.parameters;
        let layout = parameters.layout();
        let numbers: BTreeSet<u64> = layout.weights().iter().filter_map(step.own_number).collect();
        let runs = numbers.into_iter().flat_map(|number| {
            let ranges = layout.ranges(|weight| (step.own_number)(weight) == Some(number));
            ranges.into_iter().map(move |range| (number, range))
        });
        let [first, second] = AdamState::SLOTS;
        for (number, range) in runs {
            let kernel = AdamStep { step: number, ..self.kernel(step) };
            let part = |buffer: &Tensor| buffer.narrow(0, range.start, range.len());
            kernel.apply(AdamBuffers {
                weights: &part(parameters.weights())?,
                half_weights: parameters.half_weights().map(part).transpose()?.as_ref(),
                gradients: &part(parameters.gradients()?)?,
                first_moment: &part(step.slot(first)?)?,
                second_moment: &part(step.slot(second)?)?,
            })?;
        }
        step.was_fused.set(true);
        Ok(())
    }

    fn state(&self) -> Settings {
        Settings::of(self)
    }

    /// As in fairseq, the saved settings beat the flags.
    fn restore(&mut self, state: &Settings) -> Result<()> {
        let restored: Self = state.parse()?;
        if restored != *self {
            log::warn!(
                "Adam goes on with betas {:?}, eps {:e} and weight decay {}, not with its flags; see --optimizer-overrides and --reset-optimizer",
                restored.betas,
                restored.eps,
                restored.weight_decay
            );
        }
        *self = restored;
        Ok(())
    }
}
