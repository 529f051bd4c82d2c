//! One run through a model, and the dropout in it.

use ferroseq_kernels::{Dropout, DropoutSeed, Sequences};

use crate::{Layout, Parameters, Result};

/// One run through a model.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Pass<'a> {
    /// The weights.
    pub parameters: &'a Parameters,
    /// The dropout seed.
    #[deprecated(note = "use `dropout_seed()`, `Pass::training` and `Pass::inference`")]
    pub noise: Option<DropoutSeed>,
    /// Called during the backward pass with an index into [`Layout::layers`], once the gradients of
    /// that layer and of all later ones are complete.
    #[doc(hidden)]
    pub on_layers_done: Option<&'a dyn Fn(usize) -> Result<()>>,
}

#[expect(deprecated, reason = "the field's name is released")]
impl<'a> Pass<'a> {
    /// With no dropout, and nothing kept.
    pub fn inference(parameters: &'a Parameters) -> Self {
        Self { parameters, noise: None, on_layers_done: None }
    }

    /// With dropout, and ready for a backward pass.
    pub fn training(parameters: &'a Parameters, seed: DropoutSeed) -> Self {
        Self { noise: Some(seed), ..Self::inference(parameters) }
    }

    /// Another pass of the same update, with dropout masks of its own, as R-Drop needs. Its backward
    /// pass must come before this one's.
    #[must_use]
    pub fn second(self) -> Self {
        // No run has so many updates that this key would be another update's.
        let noise = self.noise.map(|seed| DropoutSeed { update: seed.update ^ (1 << 31), ..seed });
        Self { noise, on_layers_done: None, ..self }
    }

    /// Given in training. Without it there is no dropout, and nothing is kept for a backward pass.
    pub fn dropout_seed(&self) -> Option<DropoutSeed> {
        self.noise
    }
}

/// A place in the model that has dropout.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DropoutSite {
    rate: f32,
    number: u16,
}

impl DropoutSite {
    pub(crate) fn new(layout: &mut Layout, rate: f64) -> Self {
        Self { rate: rate as f32, number: layout.next_dropout_site() }
    }

    pub(crate) fn at<'a>(self, pass: Pass<'_>, rows: Option<&'a Sequences>) -> Option<Dropout<'a>> {
        Dropout::new(self.rate, pass.dropout_seed()?, self.number, rows?)
    }
}
