//! The output layer. Tensor cores want every side of a GEMM in multiples of 16 bytes, so on a GPU an
//! odd number of classes is padded with zeros.

use candle_core::{Result, Tensor};

use super::copy::copy_into;
use super::linear::{Addend, Rhs, bias_operand, linear};
use crate::Parameter;
use crate::memory::uninit;

/// The logits' rows are a multiple of this apart.
pub(super) const CLASS_MULTIPLE: usize = 8;

/// The operands of an output layer.
pub(super) struct OutputLayer {
    pub(super) forward: Rhs,
    /// As they are multiplied, with any padding.
    pub(super) weight: Tensor,
    pub(super) bias: Option<Tensor>,
}

fn padded(values: &Tensor) -> Result<Tensor> {
    let mut shape = values.dims().to_vec();
    let classes = shape[0];
    shape[0] = classes.next_multiple_of(CLASS_MULTIPLE);
    let padded = Tensor::zeros(shape, values.dtype(), values.device())?;
    copy_into(values, &padded.narrow(0, 0, classes)?)?;
    Ok(padded)
}

impl OutputLayer {
    pub(super) fn new(
        weight: &Parameter,
        bias: Option<&Parameter>,
        hidden: &Tensor,
    ) -> Result<Self> {
        let dtype = hidden.dtype();
        let operand = weight.gemm_operand();
        let (classes, _) = operand.dims2()?;
        let bias = bias.map(|bias| bias_operand(bias, classes, dtype)).transpose()?;
        if operand.device().is_cpu() || classes.is_multiple_of(CLASS_MULTIPLE) {
            let forward = if weight.is_for_inference() {
                Rhs::forward(weight)?
            } else {
                Rhs::for_rows(hidden.dim(0)?, operand, true)?
            };
            return Ok(Self { forward, weight: operand.clone(), bias });
        }
        let operand = match weight.padded.get() {
            Some(kept) => kept.clone(),
            None => padded(operand)?,
        };
        if weight.is_for_inference() {
            weight.padded.get_or_init(|| operand.clone());
        }
        let bias = bias.as_ref().map(padded).transpose()?;
        Ok(Self { forward: Rhs::new(&operand, true)?, weight: operand, bias })
    }

    pub(super) fn forward_into(&self, hidden: &Tensor, logits: &Tensor) -> Result<()> {
        self.forward.gemm(hidden, false, Addend::bias(self.bias.as_ref()), logits)
    }
}

/// [`linear`] for any number of classes. On a GPU the result's rows may not be adjacent.
pub fn logits(hidden: &Tensor, weight: &Parameter, bias: Option<&Parameter>) -> Result<Tensor> {
    if hidden.device().is_cpu() {
        return linear(hidden, weight, bias);
    }
    let layer = OutputLayer::new(weight, bias, hidden)?;
    // SAFETY: the GEMM fails, or has beta 0 and K > 0 and so overwrites it all.
    let output =
        unsafe { uninit(hidden.dim(0)?, layer.weight.dim(0)?, hidden.dtype(), hidden.device())? };
    layer.forward_into(hidden, &output)?;
    output.narrow(1, 0, weight.value().dim(0)?)
}
