//! What the loop needs of an optimiser.

use std::cell::Cell;

use candle_core::{DType, Tensor};
use ferroseq_model::{Parameters, Role, Settings, Weight};

use crate::{Error, Result};

/// A rule for updating weights. Its state is in named slots, which the trainer allocates, saves and
/// restores, so a run that uses it resumes to the same bits.
pub trait Optimizer {
    /// The names of the tensors that it keeps for each weight, in the weight's shape. They start as
    /// zeros, and a checkpoint has them as `optimizer.SLOT.WEIGHT`.
    fn slots(&self) -> &[&str];

    /// Updates the weights and the slots.
    fn step(&mut self, step: &Step<'_>) -> Result<()>;

    /// Any state besides the slots and the number of steps, for a checkpoint to keep.
    fn state(&self) -> Settings {
        Settings::default()
    }

    /// Takes that state back when a run is resumed, with `--optimizer-overrides` applied to it.
    fn restore(&mut self, _state: &Settings) -> Result<()> {
        Ok(())
    }
}

/// One step of an optimiser.
pub struct Step<'a> {
    /// The step's number, from 1.
    pub number: u64,
    /// The rate that the schedule gives it.
    pub learning_rate: f64,
    /// A weight's number, less the steps that have left it out, or `None` if this one does.
    pub(super) own_number: &'a dyn Fn(&Weight) -> Option<u64>,
    pub(super) parameters: &'a Parameters,
    pub(super) slots: &'a [(String, Tensor)],
    /// Averages, unscales and clips the summed gradients.
    pub(super) gradient_scale: f64,
    /// Set by a fused kernel that also clears the gradients and writes the half-precision weights.
    pub(super) was_fused: Cell<bool>,
}

impl Step<'_> {
    /// The weights to update: all but the frozen ones and the buffers.
    pub fn weights(&self) -> impl Iterator<Item = StepWeight<'_>> {
        let weights = self.parameters.layout().weights().iter();
        weights
            .filter(|weight| weight.is_trainable())
            .map(|weight| StepWeight { step: self, weight })
    }

    /// The flat buffer of the slot called `name`.
    pub(super) fn slot(&self, name: &str) -> Result<&Tensor> {
        let slot = self.slots.iter().find(|(own, _)| own == name);
        slot.map(|(_, buffer)| buffer).ok_or_else(|| {
            Error::settings(
                format!("the optimiser has no slot named {name}"),
                "list it in the optimiser's `slots`",
            )
        })
    }
}

/// A weight in a [`Step`]. Its tensors are f32 copies in its shape, on the model's device.
#[derive(Clone, Copy)]
pub struct StepWeight<'a> {
    step: &'a Step<'a>,
    weight: &'a Weight,
}

impl StepWeight<'_> {
    /// Its name in checkpoints.
    pub fn name(&self) -> &str {
        self.weight.name()
    }

    /// Whether it is a matrix, an embedding or a vector.
    pub fn role(&self) -> Role {
        self.weight.role()
    }

    /// Its values.
    pub fn value(&self) -> Result<Tensor> {
        self.read(self.step.parameters.weights())
    }

    /// The gradient of the mean loss, after `--clip-norm`.
    pub fn gradient(&self) -> Result<Tensor> {
        Ok((self.weight.view(self.step.parameters.gradients()?)? * self.step.gradient_scale)?)
    }

    /// Its part of the slot called `name`.
    pub fn slot(&self, name: &str) -> Result<Tensor> {
        self.read(self.step.slot(name)?)
    }

    /// Replaces its values.
    pub fn set_value(&self, value: &Tensor) -> Result<()> {
        self.write(self.step.parameters.weights(), value)
    }

    /// Replaces its part of the slot called `name`.
    pub fn set_slot(&self, name: &str, value: &Tensor) -> Result<()> {
        self.write(self.step.slot(name)?, value)
    }

    fn read(&self, buffer: &Tensor) -> Result<Tensor> {
        Ok(self.weight.view(buffer)?.force_contiguous()?)
    }

    fn write(&self, buffer: &Tensor, value: &Tensor) -> Result<()> {
        if value.dims() != self.weight.shape() {
            return Err(Error::settings(
                format!(
                    "the optimiser gives {} the shape {:?}, but it is {:?}",
                    self.name(),
                    value.dims(),
                    self.weight.shape()
                ),
                "a weight and its slots keep their shape",
            ));
        }
        let values = value.to_dtype(DType::F32)?.flatten_all()?.contiguous()?;
        Ok(buffer.slice_set(&values, 0, self.weight.range().start)?)
    }
}
