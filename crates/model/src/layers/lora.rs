//! LoRA (Hu et al., 2021): a frozen matrix W is trained as W + s·B·A, where A has few rows.

use candle_core::{DType, Tensor};
use ferroseq_kernels::{add_into, copy_as, linear, linear_backward};

use crate::config::Lora;
use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters, Result};

/// The adapter of some of a linear layer's outputs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Adapter {
    /// A, `[rank, inputs]`.
    down: WeightId,
    /// B, `[outputs, rank]`.
    up: WeightId,
    scale: f64,
    pub(super) first_output: usize,
}

impl Adapter {
    /// For the layer called `name`, if `lora` is for such layers. B starts at zero, so the model does
    /// not change at first.
    pub(super) fn new(
        layout: &mut Layout,
        lora: &Lora,
        name: &str,
        [outputs, inputs]: [usize; 2],
        first_output: usize,
    ) -> Option<Self> {
        let [down, up] = Lora::SUFFIXES.map(|suffix| format!("{name}{suffix}"));
        lora.is_for(name).then(|| {
            layout.optional(|layout| Self {
                down: layout.add(down, &[lora.rank, inputs], Init::fan_in(inputs)),
                up: layout.add(up, &[outputs, lora.rank], Init::Constant(0.0)),
                scale: lora.scale(),
                first_output,
            })
        })
    }

    /// `values` is `[tokens, rank]`, so this costs little.
    fn scaled(self, values: Tensor) -> Result<Tensor> {
        if self.scale == 1.0 {
            return Ok(values);
        }
        Ok(copy_as(&(copy_as(&values, DType::F32)? * self.scale)?, values.dtype())?)
    }

    fn columns(self, parameters: &Parameters, whole: &Tensor) -> Result<Tensor> {
        Ok(whole.narrow(1, self.first_output, parameters[self.up].value().dim(0)?)?)
    }

    fn narrowed(self, parameters: &Parameters, input: &Tensor) -> Result<Tensor> {
        self.scaled(linear(input, &parameters[self.down], None)?)
    }

    /// Adds its part to the layer's `output`.
    pub(super) fn add_to(
        self,
        parameters: &Parameters,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        let change = linear(&self.narrowed(parameters, input)?, &parameters[self.up], None)?;
        Ok(add_into(&change, &self.columns(parameters, output)?)?)
    }

    /// Takes the `gradient` of the layer's output, and returns that of its input, added to `add_to`.
    pub(super) fn backward(
        self,
        parameters: &Parameters,
        input: &Tensor,
        gradient: &Tensor,
        add_to: Tensor,
    ) -> Result<Tensor> {
        let narrowed = self.narrowed(parameters, input)?;
        let gradient = self.columns(parameters, gradient)?;
        let inner =
            self.scaled(linear_backward(&narrowed, &parameters[self.up], &gradient, None)?)?;
        Ok(linear_backward(input, &parameters[self.down], &inner, Some(add_to))?)
    }
}
