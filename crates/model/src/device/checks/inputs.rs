//! A check's inputs, which are the same on every device and in every type.

use std::cell::Cell;

use candle_core::{DType, Device, Result, Shape, Tensor};
use ferroseq_kernels::{Dropout, DropoutSeed, Lookup, Parameter, Sequences};

use crate::Compute;

pub(super) type Results = Result<Vec<Tensor>>;

pub(super) struct Inputs<'a> {
    pub(super) device: &'a Device,
    pub(super) dtype: DType,
    /// That of a linear congruential generator.
    state: Cell<u64>,
}

impl<'a> Inputs<'a> {
    pub(super) fn on(compute: &'a Compute) -> Self {
        Self { device: &compute.device, dtype: compute.dtype, state: Cell::new(1) }
    }

    fn below(&self, limit: usize) -> u32 {
        self.state.set(self.state.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
        (self.state.get() >> 33) as u32 % limit as u32
    }

    /// Values within -1 to 1 that every type holds exactly, on the CPU.
    fn draw(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        let values = (0..shape.elem_count()).map(|_| (self.below(255) as f32 - 127.0) / 128.0);
        Tensor::from_vec(values.collect(), shape, &Device::Cpu)
    }

    /// A copy of a tensor on the CPU, which casts it so that no kernel does.
    fn put(&self, values: &Tensor, dtype: DType) -> Result<Tensor> {
        values.copy()?.to_dtype(dtype)?.to_device(self.device)
    }

    pub(super) fn activations(&self, rows: usize, width: usize) -> Result<Tensor> {
        self.put(&self.draw((rows, width))?, self.dtype)
    }

    pub(super) fn floats(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        self.put(&self.draw(shape)?, DType::F32)
    }

    pub(super) fn zeros(&self, length: usize) -> Result<Tensor> {
        Tensor::zeros(length, DType::F32, self.device)
    }

    pub(super) fn parameter(&self, shape: &[usize]) -> Result<Parameter> {
        let values = self.draw(shape)?;
        let half = (self.dtype != DType::F32).then(|| self.put(&values, self.dtype)).transpose()?;
        let gradient = self.zeros(values.elem_count())?.reshape(shape)?;
        Ok(Parameter::trainable(self.put(&values, DType::F32)?, half, gradient))
    }

    pub(super) fn ids(&self, count: usize, limit: usize) -> Result<Lookup> {
        Lookup::new((0..count).map(|_| self.below(limit)).collect(), self.device)
    }

    pub(super) fn sentences(&self, lengths: &[usize]) -> Result<Sequences> {
        Sequences::new((0..).zip(lengths.iter().copied()), self.device)
    }
}

pub(super) fn mask(sentences: &Sequences) -> Option<Dropout<'_>> {
    Dropout::new(0.25, DropoutSeed { seed: 1, update: 2 }, 3, sentences)
}

/// The `results`, and then these gradients.
pub(super) fn with_gradients(mut results: Vec<Tensor>, parameters: &[&Parameter]) -> Results {
    for parameter in parameters {
        results.push(parameter.gradient()?.clone());
    }
    Ok(results)
}
