//! A linear layer with a bias, and perhaps with adapters.

use candle_core::Tensor;
use ferroseq_kernels::{self as kernels, PendingSums};

use super::lora::Adapter;
use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Linear {
    pub(crate) weight: WeightId,
    pub(crate) bias: WeightId,
    /// At most one for each of the layers that it computes, of which attention has three.
    adapters: [Option<Adapter>; 3],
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
        let weight = layout.add_stacked(&ending("weight"), &shape, weight);
        let bias = layout.add_stacked(&ending("bias"), &shape[..1], bias);
        let lora = layout.lora.clone();
        let adapter = |index: usize| {
            Adapter::new(layout, lora.as_ref()?, names.get(index)?, shape, index * shape[0])
        };
        Self { weight, bias, adapters: std::array::from_fn(adapter) }
    }

    /// Some of the layers that it computes.
    pub(crate) fn part(self, layout: &mut Layout, outputs: std::ops::Range<usize>) -> Self {
        let within = |adapter: Option<Adapter>| {
            let mut adapter = adapter.filter(|adapter| outputs.contains(&adapter.first_output))?;
            adapter.first_output -= outputs.start;
            Some(adapter)
        };
        Self {
            adapters: self.adapters.map(within),
            weight: layout.part(self.weight, outputs.clone()),
            bias: layout.part(self.bias, outputs),
        }
    }

    pub(crate) fn has_adapters(&self) -> bool {
        self.adapters.iter().any(Option::is_some)
    }

    fn adapt(&self, parameters: &Parameters, input: &Tensor, output: &Tensor) -> Result<()> {
        self.adapters
            .iter()
            .flatten()
            .try_for_each(|adapter| adapter.add_to(parameters, input, output))
    }

    pub(crate) fn forward(&self, parameters: &Parameters, input: &Tensor) -> Result<Tensor> {
        let output =
            kernels::linear(input, &parameters[self.weight], Some(&parameters[self.bias]))?;
        self.adapt(parameters, input, &output)?;
        Ok(output)
    }

    /// For a caller whose next kernel adds the bias.
    pub(crate) fn forward_without_bias(
        &self,
        parameters: &Parameters,
        input: &Tensor,
    ) -> Result<Tensor> {
        let output = kernels::linear(input, &parameters[self.weight], None)?;
        self.adapt(parameters, input, &output)?;
        Ok(output)
    }

    pub(crate) fn forward_into(
        &self,
        parameters: &Parameters,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        kernels::linear_into(
            input,
            &parameters[self.weight],
            Some(&parameters[self.bias]),
            output,
        )?;
        self.adapt(parameters, input, output)
    }

    /// The input's gradient is added to `add_to`, if given.
    pub(crate) fn backward(
        &self,
        parameters: &Parameters,
        input: &Tensor,
        gradient: &Tensor,
        add_to: Option<Tensor>,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        sums.add_columns(gradient, parameters[self.bias].gradient()?)?;
        self.backward_without_bias(parameters, input, gradient, add_to)
    }

    /// The same for a caller whose own kernel has summed the bias's gradient.
    pub(crate) fn backward_without_bias(
        &self,
        parameters: &Parameters,
        input: &Tensor,
        gradient: &Tensor,
        add_to: Option<Tensor>,
    ) -> Result<Tensor> {
        let mut result =
            kernels::linear_backward(input, &parameters[self.weight], gradient, add_to)?;
        for adapter in self.adapters.iter().flatten() {
            result = adapter.backward(parameters, input, gradient, result)?;
        }
        Ok(result)
    }
}
