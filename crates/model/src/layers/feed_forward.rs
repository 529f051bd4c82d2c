//! The first half of a feed-forward block. The projection back down is the stack's.

use candle_core::Tensor;
use ferroseq_kernels::{
    Activated, Activation, PendingSums, Sequences, activate, activate_backward,
};

use super::{DropoutSite, Linear, Pass};
use crate::Result;

#[derive(Debug, Clone)]
pub(crate) struct FeedForward {
    pub(crate) expand: Linear,
    pub(crate) activation: Activation,
    pub(crate) dropout: DropoutSite,
}

impl FeedForward {
    pub(crate) fn forward(
        &self,
        pass: Pass<'_>,
        input: &Tensor,
        rows: Option<&Sequences>,
    ) -> Result<Activated> {
        let expanded = self.expand.forward_without_bias(pass.parameters, input)?;
        let bias = &pass.parameters[self.expand.bias];
        Ok(activate(expanded, bias, self.activation, self.dropout.at(pass, rows))?)
    }

    /// The input's gradient is added to `add_to`, if given.
    pub(crate) fn backward(
        &self,
        pass: Pass<'_>,
        (input, activated): (&Tensor, Activated),
        rows: Option<&Sequences>,
        gradient: Tensor,
        add_to: Option<Tensor>,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        let bias = &pass.parameters[self.expand.bias];
        let gradient =
            activate_backward(activated, bias, self.dropout.at(pass, rows), gradient, sums)?;
        self.expand.backward_without_bias(pass.parameters, input, &gradient, add_to)
    }
}
