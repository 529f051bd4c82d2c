//! A convolution's weights.

use ferroseq_kernels::{Convolution, Grid, Window};

use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters};

#[derive(Debug, Clone, Copy)]
pub(super) struct Conv {
    weight: WeightId,
    bias: Option<WeightId>,
    window: Window,
}

impl Conv {
    /// Without a bias. Its weight has as many of the window's last `dimensions` as PyTorch's.
    pub(super) fn new(
        layout: &mut Layout,
        name: &str,
        channels: [usize; 2],
        window: Window,
        dimensions: usize,
        init: Init,
    ) -> Self {
        let shape = [&channels, &window.kernel[3 - dimensions..]].concat();
        Self { weight: layout.add(format!("{name}.weight"), &shape, init), bias: None, window }
    }

    pub(super) fn with_bias(self, bias: Option<WeightId>) -> Self {
        Self { bias, ..self }
    }

    pub(super) fn on<'a>(&self, parameters: &'a Parameters, input: Grid) -> Convolution<'a> {
        Convolution {
            weight: &parameters[self.weight],
            bias: self.bias.map(|bias| &parameters[bias]),
            groups: 1,
            window: self.window,
            input,
            output: self.window.output(input),
        }
    }
}
