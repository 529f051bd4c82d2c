//! Muon for the weights whose role is matrix, and Adam for the rest.

use candle_core::Tensor;
use ferroseq_kernels::{AdamBuffers, MuonBuffers, MuonMatrices, MuonStep, Spans};
use ferroseq_model::{AdamState, Parameters, Role, Settings, Weight};
use serde::{Deserialize, Serialize};

use super::adam::Adam;
use super::{Optimizer, Step};
use crate::{OptimizerOptions, Registry, Result};

pub(crate) fn register(registry: &mut Registry) {
    registry.add_optimizer(
        OptimizerOptions::MUON,
        Box::new(|options, _| {
            let rule = Rule {
                momentum: options.muon.momentum(),
                ns_steps: options.muon.ns_steps(),
                adam: Adam::of(&options.adam),
            };
            let mut in_force = options.adam.settings();
            in_force.extend(options.muon.settings());
            Ok((Box::new(Muon { rule, shares: None }), in_force))
        }),
    );
}

/// What a checkpoint keeps. Adam's weight decay is that of the matrices too.
#[derive(PartialEq, Serialize, Deserialize)]
struct Rule {
    momentum: f64,
    ns_steps: u8,
    #[serde(flatten)]
    adam: Adam,
}

/// Which weights each of the two updates.
struct Shares {
    matrices: MuonMatrices,
    others: Option<Spans>,
}

struct Muon {
    rule: Rule,
    shares: Option<Shares>,
}

impl Shares {
    fn of(parameters: &Parameters) -> Result<Self> {
        let layout = parameters.layout();
        let device = &parameters.compute().device;
        let is_matrix = |weight: &Weight| weight.is_trainable() && weight.role() == Role::Matrix;
        // A convolution's kernel is a matrix with a row for each output channel.
        let matrices = layout.weights().iter().filter(|weight| is_matrix(weight)).map(|weight| {
            let rows = weight.shape().first().copied().unwrap_or(1);
            (weight.range().start, [rows, weight.shape().iter().skip(1).product()])
        });
        let mut others = layout.ranges(|weight| weight.is_trainable() && !is_matrix(weight));
        others.retain(|range| !range.is_empty());
        Ok(Self {
            matrices: MuonMatrices::new(matrices, device)?,
            others: (!others.is_empty())
                .then(|| Spans::of_elements(&others, device))
                .transpose()?,
        })
    }
}

impl Optimizer for Muon {
    /// A matrix keeps its momentum in the first, and leaves the second zero.
    fn slots(&self) -> &[&str] {
        &AdamState::SLOTS
    }

    fn step(&mut self, step: &Step<'_>) -> Result<()> {
        let parameters = step.parameters;
        let shares = match &mut self.shares {
            Some(shares) => shares,
            unknown => unknown.insert(Shares::of(parameters)?),
        };
        let gradients = parameters.gradients()?;
        let trained = |all: &Tensor| all.narrow(0, 0, gradients.elem_count());
        let weights = &trained(parameters.weights())?;
        let half_weights = parameters.half_weights().map(trained).transpose()?;
        let half_weights = half_weights.as_ref();
        let first_moment = step.slot(AdamState::SLOTS[0])?;
        let second_moment = step.slot(AdamState::SLOTS[1])?;

        let adam = self.rule.adam.kernel(step);
        let muon = MuonStep {
            learning_rate: step.learning_rate,
            momentum: self.rule.momentum,
            iterations: self.rule.ns_steps.into(),
            weight_decay: adam.weight_decay,
            gradient_scale: step.gradient_scale,
        };
        let buffers = MuonBuffers { weights, half_weights, gradients, momentum: first_moment };
        muon.apply(&shares.matrices, buffers)?;
        if let Some(others) = &shares.others {
            let buffers =
                AdamBuffers { weights, half_weights, gradients, first_moment, second_moment };
            adam.apply_to(Some(others), buffers)?;
        }
        step.was_fused.set(true);
        Ok(())
    }

    fn state(&self) -> Settings {
        Settings::of(&self.rule)
    }

    /// As for Adam, the saved settings beat the flags.
    fn restore(&mut self, state: &Settings) -> Result<()> {
        let restored: Rule = state.parse()?;
        if restored != self.rule {
            log::warn!(
                "Muon goes on with {}, not with its flags; see --optimizer-overrides and --reset-optimizer",
                serde_json::json!(restored)
            );
        }
        self.rule = restored;
        Ok(())
    }
}
