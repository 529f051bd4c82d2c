//! A weight as the kernels see it.

use std::sync::{Arc, OnceLock};

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::PackedMatrix;
use crate::access::expect;
use crate::cpu::PackedB;

/// An f32 weight with its f32 gradient and, for half-precision GEMMs, its half copy.
#[derive(Debug)]
pub struct Parameter {
    value: Tensor,
    half: Option<Tensor>,
    gradient: Option<Tensor>,
    is_frozen: bool,
    /// A weight made for inference is packed for the CPU's GEMM only once.
    pub(crate) packed: OnceLock<Arc<PackedB>>,
    /// And an output layer's is padded for the GPU's only once.
    pub(crate) padded: OnceLock<Tensor>,
    /// If there is one, it has the values, and `value` only their shape.
    matrix: Option<PackedMatrix>,
}

impl Parameter {
    /// A weight that is being trained.
    pub fn trainable(value: Tensor, half: Option<Tensor>, gradient: Tensor) -> Self {
        Self { gradient: Some(gradient), ..Self::for_inference(value, half) }
    }

    /// A weight without a gradient. It must not change after its first use, which may cache a copy.
    pub fn for_inference(value: Tensor, half: Option<Tensor>) -> Self {
        Self {
            value,
            half,
            gradient: None,
            is_frozen: false,
            packed: OnceLock::new(),
            padded: OnceLock::new(),
            matrix: None,
        }
    }

    /// A frozen weight of a model that is being trained. No copy of it is cached. The kernels sum a
    /// vector's gradient in passing, so that is given a place to go to; a matrix's is not computed.
    #[doc(hidden)]
    pub fn frozen_in_training(value: Tensor, half: Option<Tensor>) -> Result<Self> {
        let gradient = (value.rank() < 2).then(|| value.zeros_like()).transpose()?;
        Ok(Self { gradient, is_frozen: true, ..Self::for_inference(value, half) })
    }

    /// A weight that has only its `shape`, in a tensor that no kernel accepts.
    #[doc(hidden)]
    pub fn without_values(shape: &[usize]) -> Result<Self> {
        Ok(Self::for_inference(Tensor::new(f32::NAN, &Device::Cpu)?.broadcast_as(shape)?, None))
    }

    /// One whose values are in a packed `matrix`, for linear layers and for looking up its rows.
    #[doc(hidden)]
    pub fn of_packed(matrix: PackedMatrix) -> Result<Self> {
        let shaped = Self::without_values(&matrix.shape)?;
        Ok(Self { matrix: Some(matrix), ..shaped })
    }

    /// That matrix.
    #[doc(hidden)]
    pub fn packed_matrix(&self) -> Option<&PackedMatrix> {
        self.matrix.as_ref()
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
            bail!("a parameter made for inference, or frozen, has no gradient")
        };
        expect("a gradient", gradient, DType::F32, self.value.dims())?;
        Ok(gradient)
    }

    /// The gradient, unless the weight is frozen.
    pub(crate) fn wanted_gradient(&self) -> Result<Option<&Tensor>> {
        if self.is_frozen { Ok(None) } else { self.gradient().map(Some) }
    }

    /// Whether it is frozen in a model that is being trained.
    #[doc(hidden)]
    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    pub(crate) fn is_for_inference(&self) -> bool {
        self.gradient.is_none() && !self.is_frozen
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
