//! The encoder's output as a decoder sees it. A GPU projects it for all layers in one GEMM.

use candle_core::Tensor;
use ferroseq_kernels::{Sequences, StackedLinear};

use super::Linear;
use crate::{Parameters, Result};

/// The encoder's output, which a decoder attends to.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub(crate) states: &'a Tensor,
    pub(crate) rows: &'a Sequences,
    /// Without this, each layer makes its own keys and values.
    pub(crate) projected: Option<&'a ProjectedMemory>,
}

/// The keys and values of every layer, side by side.
pub(crate) struct ProjectedMemory {
    layers: Vec<Linear>,
    stacked: StackedLinear,
    keys_and_values: Tensor,
    /// Laid out like those, once the backward pass has begun. Each layer writes its own part.
    gradient: Option<Tensor>,
}

impl ProjectedMemory {
    /// `None` on the CPU, which gains nothing by it, and unless the `layers` are plain and lie evenly spaced.
    pub(crate) fn new(
        parameters: &Parameters,
        layers: Vec<Linear>,
        states: &Tensor,
    ) -> Result<Option<Self>> {
        let is_plain =
            |layer: &Linear| !layer.has_adapters() && !parameters[layer.weight].is_frozen();
        if states.device().is_cpu() || !layers.iter().all(is_plain) {
            return Ok(None);
        }
        let operands = parameters.half_weights().unwrap_or(parameters.weights());
        let layout = parameters.layout();
        let weights = layout.as_rows(layers.iter().map(|layer| layer.weight), operands)?;
        let biases = layout.as_rows(layers.iter().map(|layer| layer.bias), operands)?;
        let Some((weights, biases)) = weights.zip(biases) else { return Ok(None) };
        // The gradients may end too soon after the last layer for such a view.
        if let Ok(gradients) = parameters.gradients()
            && layout.as_rows(layers.iter().map(|layer| layer.weight), gradients)?.is_none()
        {
            return Ok(None);
        }
        let stacked = StackedLinear::gather(&weights, &biases)?;
        let keys_and_values = stacked.forward(states)?;
        Ok(Some(Self { layers, stacked, keys_and_values, gradient: None }))
    }

    fn part(&self, whole: &Tensor, layer: usize) -> Result<Tensor> {
        let width = whole.dim(1)? / self.layers.len();
        Ok(whole.narrow(1, layer * width, width)?)
    }

    pub(super) fn of_layer(&self, layer: usize) -> Result<Tensor> {
        self.part(&self.keys_and_values, layer)
    }

    pub(crate) fn begin_backward(&mut self) -> Result<()> {
        self.gradient = Some(self.keys_and_values.zeros_like()?);
        Ok(())
    }

    fn gradient(&self) -> &Tensor {
        self.gradient.as_ref().expect("the backward pass has begun")
    }

    pub(super) fn gradient_of_layer(&self, layer: usize) -> Result<Tensor> {
        self.part(self.gradient(), layer)
    }

    /// Once every layer has written its part, adds to the weights' gradients and returns the states'.
    pub(crate) fn backward(self, parameters: &Parameters, states: &Tensor) -> Result<Tensor> {
        let weights = self.layers.iter().map(|layer| layer.weight);
        let totals = parameters.layout().as_rows(weights, parameters.gradients()?)?;
        let totals = totals.expect("the gradients are laid out like the weights");
        Ok(self.stacked.backward(states, self.gradient(), &totals)?)
    }
}
