//! Layer normalisation.

use ferroseq_kernels::{self as kernels, Norm};

use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters};

#[derive(Debug, Clone, Copy)]
pub(crate) struct LayerNorm {
    weight: WeightId,
    bias: WeightId,
}

impl LayerNorm {
    pub(crate) fn new(layout: &mut Layout, name: &str, width: usize) -> Self {
        Self {
            weight: layout.add(format!("{name}.weight"), &[width], Init::Constant(1.0)),
            bias: layout.add(format!("{name}.bias"), &[width], Init::Constant(0.0)),
        }
    }

    pub(crate) fn of(self, parameters: &Parameters) -> Norm<'_> {
        Norm { weight: &parameters[self.weight], bias: &parameters[self.bias] }
    }

    /// The norm with nothing before it.
    pub(crate) fn alone(self, parameters: &Parameters) -> kernels::AddNorm<'_> {
        kernels::AddNorm { branch: None, norm: Some(self.of(parameters)) }
    }
}
