//! The flat buffers that hold a model's weights and gradients.

use std::ops::Index;
use std::sync::atomic::{AtomicBool, Ordering};

use candle_core::{DType, Tensor};
use ferroseq_kernels::{Parameter, copy_into};
use rayon::prelude::*;

use super::weight::Region;
use super::{Budget, Layout, Weight, WeightId};
use crate::{Compute, Result};

/// What parameters are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// They have gradients, and will change.
    Training,
    /// They are loaded once and never change.
    Inference,
}

/// One f32 buffer of weights, one of gradients, and a half copy of the weights if GEMMs need it. In
/// training the frozen weights lie last, and the gradients end before them.
#[derive(Debug)]
pub struct Parameters {
    layout: Layout,
    compute: Compute,
    weights: Tensor,
    half_weights: Option<Tensor>,
    gradients: Option<Tensor>,
    views: Vec<Parameter>,
    /// For each named weight, whether a pass of autograd has had it.
    used: Vec<AtomicBool>,
}

impl Parameters {
    /// Allocates the buffers, all zero.
    pub fn new(layout: Layout, compute: &Compute, purpose: Purpose) -> Result<Self> {
        let zeros = |length| Tensor::zeros(length, DType::F32, &compute.device);
        let (layout, gradients) = match purpose {
            Purpose::Training => {
                Budget::for_training(&layout, compute, 0)?;
                let layout = layout.frozen_last();
                let gradients = zeros(layout.trained_length())?;
                (layout, Some(gradients))
            }
            Purpose::Inference => {
                Budget::for_inference(&layout, compute)?;
                (layout, None)
            }
        };
        let weights = zeros(layout.length)?;
        Self::over(layout, compute, weights, gradients)
    }

    /// The same model for inference, over other `weights`. They must not change while it lives.
    #[doc(hidden)]
    pub fn with_weights(&self, weights: &Tensor) -> Result<Self> {
        let parameters = Self::over(self.layout.clone(), &self.compute, weights.clone(), None)?;
        parameters.refresh_half_weights()?;
        Ok(parameters)
    }

    /// For a packable `layout` on the CPU. There are no flat buffers: `load` makes each region of its
    /// weights, which lie end to end in it.
    pub(crate) fn of_regions(
        layout: Layout,
        compute: &Compute,
        load: impl Fn(&Layout, &[Weight], &[usize]) -> Result<Parameter> + Sync,
    ) -> Result<Self> {
        Budget::for_inference(&layout, compute)?;
        let view = |(index, region): (usize, &Region)| match layout.weights_of(index) {
            Some(weights) => load(&layout, weights, &region.shape),
            None => Ok(Parameter::without_values(&region.shape)?),
        };
        let views = layout.regions.par_iter().enumerate().map(view).collect::<Result<_>>()?;
        Ok(Self {
            weights: Tensor::zeros(0, DType::F32, &compute.device)?,
            half_weights: None,
            gradients: None,
            views,
            used: Vec::new(),
            compute: compute.clone(),
            layout,
        })
    }

    fn over(
        layout: Layout,
        compute: &Compute,
        weights: Tensor,
        gradients: Option<Tensor>,
    ) -> Result<Self> {
        let half_weights = (compute.dtype != DType::F32)
            .then(|| Tensor::zeros(layout.length, compute.dtype, &compute.device))
            .transpose()?;
        let view = |region: &Region| -> Result<Parameter> {
            let value = region.view(&weights)?;
            let half = half_weights.as_ref().map(|half| region.view(half)).transpose()?;
            Ok(match &gradients {
                Some(gradients) if region.range().end > gradients.elem_count() => {
                    Parameter::frozen_in_training(value, half)?
                }
                Some(gradients) => Parameter::trainable(value, half, region.view(gradients)?),
                None => Parameter::for_inference(value, half),
            })
        };
        let views = layout.regions.iter().map(view).collect::<Result<_>>()?;
        let used = layout.named.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { layout, compute: compute.clone(), weights, half_weights, gradients, views, used })
    }

    /// Gives every weight its starting values, which are the same on any device.
    pub fn initialize(&self, seed: u32) -> Result<()> {
        self.set_weights(|weight| Ok(weight.initial_values(seed)))
    }

    pub(crate) fn set_weights(
        &self,
        values: impl Fn(&Weight) -> Result<Vec<f32>> + Sync,
    ) -> Result<()> {
        self.fill(&self.weights, values)?;
        self.refresh_half_weights()
    }

    /// Brings the half-precision copy up to date, after the weights have been changed.
    #[doc(hidden)]
    pub fn refresh_half_weights(&self) -> Result<()> {
        if let Some(half) = &self.half_weights {
            copy_into(&self.weights, half)?;
        }
        Ok(())
    }

    /// Fills each weight's part of `buffer`, which is laid out like the weights or the gradients.
    pub(crate) fn fill(
        &self,
        buffer: &Tensor,
        values: impl Fn(&Weight) -> Result<Vec<f32>> + Sync,
    ) -> Result<()> {
        let all: Vec<_> = self.layout.within(buffer.elem_count()).collect();
        for weights in all.chunks(4 * rayon::current_num_threads()) {
            let parts =
                weights.par_iter().map(|weight| values(weight)).collect::<Result<Vec<_>>>()?;
            for (weight, part) in weights.iter().zip(parts) {
                let part = Tensor::from_vec(part, weight.region.length(), buffer.device())?;
                buffer.slice_set(&part, 0, weight.region.offset)?;
            }
        }
        Ok(())
    }

    pub(super) fn mark_used(&self, index: usize) {
        self.used[index].store(true, Ordering::Relaxed);
    }

    pub(super) fn was_used(&self, index: usize) -> bool {
        self.used[index].load(Ordering::Relaxed)
    }

    /// The weights' names and places.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Where and in what type the model computes.
    pub fn compute(&self) -> &Compute {
        &self.compute
    }

    /// All weights, as one f32 vector.
    pub fn weights(&self) -> &Tensor {
        &self.weights
    }

    /// Their half-precision copy, which whoever changes them must keep up to date.
    #[doc(hidden)]
    pub fn half_weights(&self) -> Option<&Tensor> {
        self.half_weights.as_ref()
    }

    /// All gradients, laid out like the weights. They end where the frozen ones begin.
    pub fn gradients(&self) -> Result<&Tensor> {
        let missing = || candle_core::Error::msg("parameters made for inference have no gradients");
        Ok(self.gradients.as_ref().ok_or_else(missing)?)
    }

    /// The name of each weight, and its part of `buffer`, which is laid out like the weights or the gradients.
    pub fn named_parts(&self, buffer: &Tensor) -> Result<Vec<(&str, Tensor)>> {
        let named = self.layout.within(buffer.elem_count());
        named.map(|weight| Ok((weight.name(), weight.view(buffer)?))).collect()
    }
}

impl Index<WeightId> for Parameters {
    type Output = Parameter;

    fn index(&self, id: WeightId) -> &Parameter {
        &self.views[id.0]
    }
}
