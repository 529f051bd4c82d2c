//! One named weight of a model.

use std::ops::Range;

use candle_core::Tensor;

use super::Init;
use super::init::Adjustment;
use crate::Result;

/// What a weight is to an optimiser.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A hidden layer's linear map or convolution.
    Matrix,
    /// A table with a row for each symbol or position, the output projection included.
    Embedding,
    /// A bias, a norm's gain, or a scalar.
    Vector,
    /// Saved with the model but not trained, such as batch norm's running mean.
    Buffer,
}

impl Role {
    pub(super) fn of_shape(shape: &[usize]) -> Self {
        if shape.len() >= 2 { Self::Matrix } else { Self::Vector }
    }
}

/// A part of the flat buffers.
#[derive(Debug, Clone)]
pub(crate) struct Region {
    pub(crate) offset: usize,
    pub(crate) shape: Vec<usize>,
}

impl Region {
    pub(crate) fn length(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.length()
    }

    /// This part of `buffer`, as a vector.
    pub(crate) fn flat_view(&self, buffer: &Tensor) -> candle_core::Result<Tensor> {
        buffer.narrow(0, self.offset, self.length())
    }

    /// This part of `buffer`, in its shape.
    pub(crate) fn view(&self, buffer: &Tensor) -> candle_core::Result<Tensor> {
        self.flat_view(buffer)?.reshape(&self.shape[..])
    }

    /// Adds `values` to this part of `buffer`.
    pub(super) fn add_to(&self, buffer: &Tensor, values: &Tensor) -> candle_core::Result<()> {
        let sum = (self.flat_view(buffer)? + values.detach().flatten_all()?)?;
        buffer.slice_set(&sum, 0, self.offset)
    }
}

/// A weight of a [`Layout`](crate::Layout).
#[derive(Debug, Clone)]
pub struct Weight {
    /// More than one if it is tied.
    pub(crate) names: Vec<String>,
    pub(crate) region: Region,
    pub(super) init: Init,
    pub(super) adjustment: Option<Adjustment>,
    pub(super) role: Role,
    /// The index of the region that it forms with those that share its GEMM.
    pub(super) whole: usize,
    pub(super) is_frozen: bool,
    /// Whether it cannot be unfrozen.
    pub(super) is_constant: bool,
    /// Whether a file that training starts from may lack it.
    pub(crate) is_optional: bool,
    /// Whether a `VarBuilder` declared it, so that autograd owes it a gradient.
    pub(super) uses_autograd: bool,
}

impl Weight {
    /// Its name in checkpoints. A tied weight has more, of which this is the first.
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// Its dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.region.shape
    }

    /// What it is to an optimiser.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether it is neither frozen nor a buffer.
    pub fn is_trainable(&self) -> bool {
        !self.is_frozen && self.role != Role::Buffer
    }

    /// Whether any of its names is `module`, or lies in it.
    #[doc(hidden)]
    pub fn is_in(&self, module: &str) -> bool {
        let mut rests = self.names.iter().filter_map(|name| name.strip_prefix(module));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether training may change it by other means than a gradient.
    #[doc(hidden)]
    pub fn is_live_buffer(&self) -> bool {
        !self.is_frozen && self.role == Role::Buffer
    }

    /// Where it lies in the flat buffers.
    #[doc(hidden)]
    pub fn range(&self) -> Range<usize> {
        self.region.range()
    }

    /// Its part of a flat `buffer`, in its shape. The two share their memory.
    #[doc(hidden)]
    pub fn view(&self, buffer: &Tensor) -> Result<Tensor> {
        Ok(self.region.view(buffer)?)
    }

    pub(crate) fn initial_values(&self, seed: u32) -> Vec<f32> {
        self.init.values(self.name(), self.shape(), seed, self.adjustment.as_ref())
    }
}
