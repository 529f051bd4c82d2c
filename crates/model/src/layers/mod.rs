//! The layers of a transformer. A `forward` returns its output and what it saved; `backward`
//! consumes that, adds to the weights' gradients, and returns the gradient of the input.

mod attention;
mod embedding;
mod feed_forward;
mod linear;
mod lora;
mod memory;
mod norm;
mod packed;
mod pass;
mod shape;
mod sinusoids;
mod stack;

pub(crate) use attention::{AttentionLayer, Context, GradientSinks};
pub(crate) use embedding::{Embedded, Embedding, Positions, Sentences};
pub(crate) use feed_forward::FeedForward;
pub(crate) use linear::Linear;
pub(crate) use memory::{Memory, ProjectedMemory};
pub(crate) use norm::LayerNorm;
pub(crate) use packed::Packed;
pub(crate) use pass::DropoutSite;
pub use pass::Pass;
pub(crate) use shape::{ActivationFn, LayerStyle, MAX_POSITIONS, StackShape};
pub(crate) use sinusoids::{FIRST_POSITION, Sinusoids};
pub(crate) use stack::{Body, Stack, StackTape, Sublayer};
