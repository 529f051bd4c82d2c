//! A weight as the kernels see it.

use std::sync::{Arc, OnceLock};

use candle_core::{DType, Result, Tensor, bail};

use crate::access::expect;
use crate::cpu::PackedB;

/// An f32 weight with its f32 gradient and, for half-precision GEMMs, its half copy.
#[derive(Debug)]
pub struct Parameter {
    value: Tensor,
    half: Option<Tensor>,
    gradient: Option<Tensor>,
    /// A weight made for inference is packed for the CPU's GEMM only once.
    pub(crate) packed: OnceLock<Arc<PackedB>>,
    /// And an output layer's is padded for the GPU's only once.
    pub(crate) padded: OnceLock<Tensor>,
}

impl Parameter {
    /// A weight that is being trained.
    pub fn trainable(value: Tensor, half: Option<Tensor>, gradient: Tensor) -> Self {
        Self { gradient: Some(gradient), ..Self::for_inference(value, half) }
    }

    /// A weight without a gradient. It must not change after its first use, which may cache a copy.
    pub fn for_inference(value: Tensor, half: Option<Tensor>) -> Self {
        Self { value, half, gradient: None, packed: OnceLock::new(), padded: OnceLock::new() }
    }

    /// The old name of [`for_inference`](Self::for_inference).
    #[deprecated(note = "renamed to `for_inference`")]
    pub fn frozen(value: Tensor, half: Option<Tensor>) -> Self {
        Self::for_inference(value, half)
    }

    /// The f32 weight.
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// The f32 gradient. A weight made for inference has none.
    pub fn gradient(&self) -> Result<&Tensor> {
        let Some(gradient) = &self.gradient else {
            bail!("a parameter made for inference has no gradient")
        };
        expect("a gradient", gradient, DType::F32, self.value.dims())?;
        Ok(gradient)
    }

    pub(crate) fn is_for_inference(&self) -> bool {
        self.gradient.is_none()
    }

    /// The weight in the type that GEMMs take.
    pub(crate) fn gemm_operand(&self) -> &Tensor {
        self.half.as_ref().unwrap_or(&self.value)
    }

    /// The f32 weight, which must be a vector of this width.
    pub(crate) fn vector(&self, width: usize) -> Result<&Tensor> {
        expect("a bias or a norm's weight", &self.value, DType::F32, &[width])?;
        Ok(&self.value)
    }
}
