//! A loss for translation that is written in ordinary candle.

use candle_core::Tensor;

/// What the decoder made of a batch, in f32 on the model's device. Sentences lie end to end.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Decoded<'a> {
    /// `[target tokens, width]`.
    pub states: &'a Tensor,
    /// `[vocabulary, width]`; the logits are the states times its transpose.
    pub output_weight: &'a Tensor,
    /// Each sentence's right tokens, one for each of its states.
    pub targets: &'a [Vec<u32>],
}

/// A term that is added to the label-smoothed cross-entropy, or that replaces it.
pub trait Criterion {
    /// The term, in nats, summed over the batch. Autograd differentiates it.
    fn loss(&self, decoded: Decoded<'_>) -> candle_core::Result<Tensor>;

    /// What the cross-entropy is multiplied by; with 0, the term is all of the loss.
    fn cross_entropy_weight(&self) -> f32 {
        1.0
    }
}
