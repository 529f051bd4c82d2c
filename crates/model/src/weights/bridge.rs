//! Training a module that is written in ordinary candle on top of the fused layers.

use candle_core::backprop::GradStore;
use candle_core::{DType, Tensor, Var};

use super::autograd::{is_switched_off, no_gradient};
use super::{Parameters, WeightId};
use crate::Result;

/// A forward pass through ordinary candle operations, which autograd has recorded. It takes its
/// weights by their ids; [`Autograd`](crate::Autograd) takes them by name, for `candle_nn`.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use ferroseq_model::{Bridged, Compute, Layout, Parameters, Purpose};
///
/// let mut layout = Layout::default();
/// let weight = layout.declare("head.weight", &[2, 1], 0.02);
/// let parameters = Parameters::new(layout, &Compute::CPU, Purpose::Training)?;
/// let input = Tensor::new(&[[3f32, 4.0]], &Device::Cpu)?;
/// let pass = Bridged::forward(&parameters, [weight], &input, |input, [weight]| input.matmul(weight))?;
/// let ones = pass.output.ones_like()?;
/// pass.backward(&parameters, &ones)?;
/// assert_eq!(parameters.gradients()?.to_vec1::<f32>()?, [3.0, 4.0]);
/// # Ok::<(), ferroseq_model::Error>(())
/// ```
pub struct Bridged<const N: usize> {
    input: Tensor,
    input_type: DType,
    weights: [(WeightId, Var); N],
    needs_every_weight: bool,
    /// In f32.
    pub output: Tensor,
}

impl<const N: usize> Bridged<N> {
    /// Runs `module` on f32 copies of `input` and of the weights. Ids are passed as they are.
    pub fn forward(
        parameters: &Parameters,
        ids: [WeightId; N],
        input: &Tensor,
        module: impl FnOnce(&Tensor, [&Tensor; N]) -> candle_core::Result<Tensor>,
    ) -> Result<Self> {
        let weights = ids.iter().map(|&id| Ok((id, Var::from_tensor(parameters[id].value())?)));
        let weights: [_; N] =
            weights.collect::<Result<Vec<_>>>()?.try_into().expect("one for each id");
        let input_type = input.dtype();
        let input = if input_type.is_float() {
            Var::from_tensor(&input.to_dtype(DType::F32)?)?.into_inner()
        } else {
            input.clone()
        };
        let output = module(&input, weights.each_ref().map(|(_, weight)| weight.as_tensor()))?;
        Ok(Self { input, input_type, weights, needs_every_weight: true, output })
    }

    /// Lets the module leave out weights that get their gradients elsewhere too.
    #[doc(hidden)]
    #[must_use]
    pub fn allow_unused(self) -> Self {
        Self { needs_every_weight: false, ..self }
    }

    /// Adds to the weights' flat gradients, and returns the input's, given the output's. It fails if
    /// the input or a trainable weight gets none.
    pub fn backward(self, parameters: &Parameters, gradient: &Tensor) -> Result<Tensor> {
        let gradients = (&self.output * gradient)?.sum_all()?.backward()?;
        self.add_to_weights(parameters, &gradients)?;
        match gradients.get(&self.input) {
            Some(passed) => Ok(passed.to_dtype(self.input_type)?.contiguous()?),
            None if is_switched_off(&self.output)? => {
                Ok(self.input.zeros_like()?.to_dtype(self.input_type)?)
            }
            None => Err(no_gradient("the input of a bridged module")),
        }
    }

    /// The same for a module whose input needs no gradient, such as ids.
    pub fn backward_to_weights(self, parameters: &Parameters, gradient: &Tensor) -> Result<()> {
        self.add_to_weights(parameters, &(&self.output * gradient)?.sum_all()?.backward()?)
    }

    fn add_to_weights(&self, parameters: &Parameters, gradients: &GradStore) -> Result<()> {
        let layout = parameters.layout();
        for (id, leaf) in &self.weights {
            let region = &layout.regions[id.0];
            let weight =
                layout.weights().iter().find(|weight| weight.range().contains(&region.offset));
            let Some(weight) = weight.filter(|weight| weight.is_trainable()) else { continue };
            match gradients.get(leaf) {
                Some(gradient) => region.add_to(parameters.gradients()?, gradient)?,
                None if self.needs_every_weight && !is_switched_off(&self.output)? => {
                    return Err(no_gradient(&format!("the weight {}", weight.name())));
                }
                None => {}
            }
        }
        Ok(())
    }
}

#[test]
fn a_module_on_ids_trains_its_weights() -> Result<()> {
    let mut layout = crate::Layout::default();
    let table = layout.declare_constant("table", &[3, 1], 2.0);
    let gain = layout.declare_constant("gain", &[1], 5.0);
    let parameters = Parameters::new(layout, &crate::Compute::CPU, crate::Purpose::Training)?;
    parameters.initialize(1)?;
    let ids = Tensor::new(&[2u32, 0, 2], &candle_core::Device::Cpu)?;
    let pass = Bridged::forward(&parameters, [table, gain], &ids, |ids, [table, gain]| {
        table.index_select(ids, 0)?.broadcast_mul(gain)
    })?;
    let ones = pass.output.ones_like()?;
    pass.backward_to_weights(&parameters, &ones)?;
    assert_eq!(parameters[table].gradient()?.to_vec2::<f32>()?, [[5.0], [0.0], [10.0]]);
    assert_eq!(parameters[gain].gradient()?.to_vec1::<f32>()?, [6.0]);
    Ok(())
}
