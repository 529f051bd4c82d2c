//! The settings of operations, which both `ops` and the kernels read.

use crate::{Dropout, Sequences};

pub(crate) const LAYER_NORM_EPSILON: f32 = 1e-5;

/// The non-linearity of a feed-forward block. The numbers agree with cuda/activation.cuh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu = 0,
    /// GELU with the error function.
    Gelu = 1,
    /// GELU with the tanh approximation.
    GeluTanh = 2,
    /// `x` times its logistic function, also called swish.
    Silu = 3,
}

/// Multi-head scaled dot-product attention within each sentence.
#[derive(Debug, Clone, Copy)]
pub struct Attention<'a> {
    /// The rows of the queries.
    pub queries: &'a Sequences,
    /// The rows of the keys and values; sentence `i` of the queries sees sentence `i` of these.
    pub keys: &'a Sequences,
    /// The number of heads, which must divide the width.
    pub heads: usize,
    /// Whether a query sees only keys up to its own position.
    pub causal: bool,
    /// Dropout of the weights, made for the queries' rows.
    pub dropout: Option<Dropout<'a>>,
}

impl Attention<'_> {
    pub(crate) fn scale(&self, width: usize) -> f32 {
        ((width / self.heads) as f32).powf(-0.5)
    }
}

/// The weights of the target's loss and of every class's loss, the target included.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Smoothing {
    pub(crate) on_target: f32,
    pub(crate) on_each: f32,
}

/// An `AdamStep` in the form that its kernels use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AdamCoefficients {
    pub(crate) gradient_scale: f32,
    pub(crate) beta1: f32,
    /// Subtracted in f64, before rounding to f32.
    pub(crate) one_minus_beta1: f32,
    pub(crate) beta2: f32,
    pub(crate) one_minus_beta2: f32,
    pub(crate) epsilon: f32,
    pub(crate) decay: f32,
    pub(crate) step_size: f32,
}

/// The quintic whose repeats take every singular value to about 1, from Jordan et al. (2024).
pub(crate) const NEWTON_SCHULZ: [f32; 3] = [3.4445, -4.775, 2.0315];
/// The least norm that a matrix is divided by before that.
pub(crate) const LEAST_NORM: f32 = 1e-7;

/// A `MuonStep` for matrices of one shape, in the form that its kernels use.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MuonCoefficients {
    pub(crate) gradient_scale: f32,
    /// One minus the momentum.
    pub(crate) pull: f32,
    pub(crate) iterations: usize,
    pub(crate) decay: f32,
    pub(crate) step_size: f32,
}

/// Something for each of attention's three inputs.
pub(crate) struct Qkv<T> {
    pub(crate) queries: T,
    pub(crate) keys: T,
    pub(crate) values: T,
}

impl<T> Qkv<T> {
    pub(crate) fn map<U>(self, change: impl Fn(T) -> U) -> Qkv<U> {
        Qkv { queries: change(self.queries), keys: change(self.keys), values: change(self.values) }
    }
}

/// What a channel norm divides by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChannelStatistic {
    /// The deviation of the values themselves, after taking off their mean.
    Measured,
    /// The same with moments that do not depend on the values.
    Given,
    /// Their Euclidean length, as in weight norm.
    Length,
}

impl ChannelStatistic {
    pub(crate) fn epsilon(self) -> f32 {
        if self == Self::Length { 0.0 } else { LAYER_NORM_EPSILON }
    }

    /// For a segment of so many `rows`: how much of the gradient's sum, and of its projection on the
    /// normalised values, would only change the moments.
    pub(crate) fn shares(self, rows: usize) -> [f32; 2] {
        match self {
            Self::Measured => [1.0 / rows as f32; 2],
            Self::Given => [0.0; 2],
            Self::Length => [0.0, 1.0],
        }
    }
}

/// What follows a channel norm. The numbers agree with cuda/channel_norm.cuh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChannelActivation {
    Identity = 0,
    Gelu = 1,
    Prelu = 2,
}

/// What is done to a target with a source. The numbers agree with cuda/pointwise.cuh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pointwise {
    Blend = 0,
    Multiply = 1,
    Gelu = 2,
    GeluBackward = 3,
}

/// A shorter row is scaled as if it were this long, as in PyTorch's cosine similarity.
pub(crate) const LEAST_LENGTH: f32 = 1e-8;
