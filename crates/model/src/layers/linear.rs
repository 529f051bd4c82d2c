//! A linear layer with a bias.

use candle_core::Tensor;
use ferroseq_kernels::{self as kernels, PendingSums};

use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Linear {
    pub(crate) weight: WeightId,
    pub(crate) bias: WeightId,
}

impl Linear {
    /// With torch's default initialisation.
    pub(crate) fn plain(layout: &mut Layout, name: String, shape: [usize; 2]) -> Self {
        Self::new(layout, &[name], shape, [Init::fan_in(shape[1]); 2])
    }

    /// One layer that computes all the named ones, each `[outputs, inputs]`, side by side.
    pub(crate) fn new(
        layout: &mut Layout,
        names: &[String],
        shape: [usize; 2],
        [weight, bias]: [Init; 2],
    ) -> Self {
        let ending =
            |end: &str| names.iter().map(|name| format!("{name}.{end}")).collect::<Vec<_>>();
        Self {
            weight: layout.add_stacked(&ending("weight"), &shape, weight),
            bias: layout.add_stacked(&ending("bias"), &shape[..1], bias),
        }
    }

    pub(crate) fn part(self, layout: &mut Layout, outputs: std::ops::Range<usize>) -> Self {
        Self {
            weight: layout.part(self.weight, outputs.clone()),
            bias: layout.part(self.bias, outputs),
        }
    }

    pub(crate) fn forward(self, parameters: &Parameters, input: &Tensor) -> Result<Tensor> {
        Ok(kernels::linear(input, &parameters[self.weight], Some(&parameters[self.bias]))?)
    }

    pub(crate) fn forward_into(
        self,
        parameters: &Parameters,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        Ok(kernels::linear_into(
            input,
            &parameters[self.weight],
            Some(&parameters[self.bias]),
            output,
        )?)
    }

    /// The input's gradient is added to `add_to`, if given.
    pub(crate) fn backward(
        self,
        parameters: &Parameters,
        input: &Tensor,
        gradient: &Tensor,
        add_to: Option<Tensor>,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        sums.add_columns(gradient, parameters[self.bias].gradient()?)?;
        Ok(kernels::linear_backward(input, &parameters[self.weight], gradient, add_to)?)
    }
}
