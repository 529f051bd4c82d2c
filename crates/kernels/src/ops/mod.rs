//! The public operations. Each checks its tensors, borrows them, and runs the kernel of their
//! device.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod cached_attention;
pub(crate) mod channel_norm;
pub(crate) mod convolution;
pub(crate) mod copy;
pub(crate) mod dropout;
pub(crate) mod embedding;
pub(crate) mod linear;
pub(crate) mod logits;
pub(crate) mod loss;
pub(crate) mod muon;
pub(crate) mod norm;
pub(crate) mod optimizer;
pub(crate) mod packed;
pub(crate) mod pointwise;
pub(crate) mod pooling;
pub(crate) mod ranking;
pub(crate) mod sampled_softmax;
pub(crate) mod sampling;
pub(crate) mod stacked;
pub(crate) mod sums;
