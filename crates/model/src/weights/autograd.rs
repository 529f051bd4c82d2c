//! Running `candle_nn` modules on the flat buffers, and training them with candle's autograd.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Shape, Tensor, Var, bail};
use candle_nn::VarBuilder;
use candle_nn::var_builder::SimpleBackend;

use super::{Parameters, Role, Weight};
use crate::{Error, Result};

const FUSED_OPERATIONS: &str = "candle's fused layer_norm, rms_norm and softmax_last_dim pass none back, and candle_nn's \
LayerNorm and RmsNorm call them; use layer_norm_slow, rms_norm_slow and softmax from candle_nn::ops";

/// Autograd's copies of the weights that a module has asked for, by their index in the layout.
type Leaves = Mutex<BTreeMap<usize, Var>>;

/// One forward and backward pass of `candle_nn` modules, in f32 on the model's device.
///
/// ```
/// use candle_core::{Device, Module, Tensor};
/// use ferroseq_model::{Compute, Layout, Parameters, Purpose};
///
/// let mut layout = Layout::default();
/// candle_nn::linear_no_bias(2, 1, layout.var_builder().pp("head"))?;
/// let parameters = Parameters::new(layout, &Compute::CPU, Purpose::Training)?;
///
/// let autograd = parameters.autograd();
/// let head = candle_nn::linear_no_bias(2, 1, autograd.var_builder().pp("head"))?;
/// let loss = head.forward(&Tensor::new(&[[3f32, 4.0]], &Device::Cpu)?)?.sum_all()?;
/// autograd.backward(&loss, 1.0)?;
/// assert_eq!(parameters.gradients()?.to_vec1::<f32>()?, [3.0, 4.0]);
/// # Ok::<(), ferroseq_model::Error>(())
/// ```
pub struct Autograd<'a> {
    parameters: &'a Parameters,
    leaves: Leaves,
    may_be_unused: Vec<String>,
}

impl Parameters {
    /// A builder that gives `candle_nn` modules these weights, in f32 and without gradients.
    pub fn var_builder(&self) -> VarBuilder<'_> {
        Lookup { parameters: self, leaves: None }.into_builder()
    }

    /// Begins a pass that will be differentiated.
    pub fn autograd(&self) -> Autograd<'_> {
        Autograd { parameters: self, leaves: Leaves::default(), may_be_unused: Vec::new() }
    }

    /// After an update's passes, fails if a `VarBuilder` has declared a trainable weight that none has
    /// asked for, and warns of a matrix that has got only a part of its gradient.
    #[doc(hidden)]
    pub fn check_gradients(&self) -> Result<()> {
        for (index, weight) in self.layout().weights().iter().enumerate() {
            if !weight.uses_autograd || !weight.is_trainable() {
                continue;
            }
            if !self.was_used(index) {
                return Err(Error::settings(
                    format!(
                        "the weight {} gets no gradient: it is declared, but never used",
                        weight.name()
                    ),
                    "build the same modules in the task's `run` as in the family's `declare`, or freeze it",
                ));
            }
            if weight.role() == Role::Matrix
                && weight.shape().len() >= 2
                && let Some(rows) = block_without_gradient(&weight.view(self.gradients()?)?)?
            {
                log::warn!(
                    "rows {rows:?} of {} have got no gradient: {FUSED_OPERATIONS}",
                    weight.name()
                );
            }
        }
        Ok(())
    }
}

impl Autograd<'_> {
    /// A builder that gives `candle_nn` modules the weights, and has autograd track them.
    pub fn var_builder(&self) -> VarBuilder<'_> {
        Lookup { parameters: self.parameters, leaves: Some(&self.leaves) }.into_builder()
    }

    /// Lets this pass give no gradient to the weight or module called `name`, as when it is skipped.
    pub fn allow_unused(&mut self, name: &str) {
        self.may_be_unused.push(name.to_owned());
    }

    /// Adds the gradients of `scale` times the `loss` to the weights', and fails if a trainable
    /// weight has none. The result also has the gradients of any `Var` of the caller's own.
    ///
    /// What the pass has changed in a buffer is kept in that buffer's place among the gradients. So
    /// it is summed over micro-batches and ranks, and is dropped with an update that is discarded.
    pub fn backward(self, loss: &Tensor, scale: f32) -> Result<GradStore> {
        let parameters = self.parameters;
        let totals = parameters.gradients()?;
        let gradients = (loss * f64::from(scale))?.backward()?;
        for (&index, leaf) in self.leaves.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let weight = &parameters.layout().weights()[index];
            if weight.is_live_buffer() {
                let change = (leaf.as_tensor() - weight.view(parameters.weights())?)?;
                weight.region.add_to(totals, &change)?;
            } else if let Some(gradient) = gradients.get(leaf) {
                weight.region.add_to(totals, gradient)?;
            } else if !self.is_allowed_unused(weight) && !is_switched_off(loss)? {
                return Err(no_gradient(&format!("the weight {}", weight.name())));
            }
            parameters.mark_used(index);
        }
        Ok(gradients)
    }

    fn is_allowed_unused(&self, weight: &Weight) -> bool {
        self.may_be_unused.iter().any(|module| weight.is_in(module))
    }
}

/// Autograd also stops at a product with zero, as when a term of the loss is switched off.
pub(super) fn is_switched_off(output: &Tensor) -> Result<bool> {
    Ok(output.abs()?.sum_all()?.to_dtype(DType::F32)?.to_scalar::<f32>()? == 0.0)
}

pub(super) fn no_gradient(what: &str) -> Error {
    Error::settings(
        format!("autograd gave {what} no gradient"),
        format!("{FUSED_OPERATIONS}. If the loss does not depend on the weight, freeze it"),
    )
}

/// A run of rows that are all zero and make up a quarter of the `gradient` or more, but not all of it,
/// as the queries' part of a joint projection does behind a fused softmax.
fn block_without_gradient(gradient: &Tensor) -> Result<Option<Range<usize>>> {
    // Fewer could be units that happen to be inactive.
    const FEWEST_ROWS: usize = 8;
    let sizes: Vec<f32> = gradient.abs()?.flatten_from(1)?.sum(1)?.to_vec1()?;
    let mut start = 0;
    for run in sizes.chunk_by(|&a, &b| (a == 0.0) == (b == 0.0)) {
        if run[0] == 0.0 && (FEWEST_ROWS.max(sizes.len() / 4)..sizes.len()).contains(&run.len()) {
            return Ok(Some(start..start + run.len()));
        }
        start += run.len();
    }
    Ok(None)
}

struct Lookup<'a> {
    parameters: &'a Parameters,
    leaves: Option<&'a Leaves>,
}

impl<'a> Lookup<'a> {
    fn into_builder(self) -> VarBuilder<'a> {
        let device = self.parameters.compute().device.clone();
        VarBuilder::from_backend(Box::new(self), DType::F32, device)
    }
}

impl SimpleBackend for Lookup<'_> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: candle_nn::Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let tensor = self.get_unchecked(name, dtype, device)?;
        if *tensor.shape() != shape {
            bail!("{name} was declared as {:?}, and is asked for as {shape:?}", tensor.shape())
        }
        Ok(tensor)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, _: &Device) -> candle_core::Result<Tensor> {
        let layout = self.parameters.layout();
        let Some(index) = layout.index_of(name) else {
            bail!("{name} is asked for, but the model has not declared it")
        };
        let weight = &layout.weights()[index];
        let value = weight.region.view(self.parameters.weights())?;
        match self.leaves {
            Some(leaves) if !weight.is_frozen => {
                let mut leaves = leaves.lock().unwrap_or_else(PoisonError::into_inner);
                let leaf = match leaves.entry(index) {
                    Entry::Occupied(leaf) => leaf.into_mut(),
                    Entry::Vacant(place) => place.insert(Var::from_tensor(&value)?),
                };
                leaf.to_dtype(dtype)
            }
            _ => value.to_dtype(dtype),
        }
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.parameters.layout().index_of(name).is_some()
    }
}

#[test]
fn a_joint_projection_behind_a_fused_softmax_has_a_block_without_gradient() -> Result<()> {
    use candle_nn::ops::{softmax, softmax_last_dim};
    let block = |is_fused: bool| {
        let inputs = Tensor::arange(0f32, 24.0, &Device::Cpu)?.sin()?.reshape((3, 8))?;
        let weight = Var::from_tensor(
            &Tensor::arange(0f32, 192.0, &Device::Cpu)?
                .cos()?
                .affine(0.1, 0.0)?
                .reshape((24, 8))?,
        )?;
        let parts = inputs.matmul(&weight.t()?)?.chunk(3, 1)?;
        let scores = parts[0].contiguous()?.matmul(&parts[1].t()?.contiguous()?)?;
        let shares = if is_fused { softmax_last_dim(&scores)? } else { softmax(&scores, 1)? };
        let gradients = shares.matmul(&parts[2].contiguous()?)?.sqr()?.sum_all()?.backward()?;
        block_without_gradient(gradients.get(&weight).expect("the values have a gradient"))
    };
    assert_eq!(block(true)?, Some(0..16));
    assert_eq!(block(false)?, None);
    Ok(())
}
