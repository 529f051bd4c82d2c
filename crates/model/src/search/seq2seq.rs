//! What search needs of a model.

use std::ops::Range;

use candle_core::Tensor;
use ferroseq_data::{EOS, Sides};
use ferroseq_kernels::KeyLists;

use super::Request;
use crate::layers::{Packed, Sentences};
use crate::{Error, Parameters, Result};

/// A model that predicts a target sentence from a source, a token at a time.
pub trait Seq2Seq: std::fmt::Debug + Send + Sync {
    /// The number of symbols on each side.
    fn vocabulary_sizes(&self) -> Sides<usize>;

    /// The longest sentences that it takes, counting `</s>`.
    fn max_lengths(&self) -> Sides<usize>;

    /// The decoder's first input.
    fn start_token(&self) -> u32 {
        EOS
    }

    /// Encodes a batch, and returns a decoder for it.
    fn encode<'a>(
        &'a self,
        parameters: &'a Parameters,
        sources: &Sources<'a>,
    ) -> Result<Box<dyn Decoder + 'a>>;

    /// The `[translation, source]` weights, in f32, with which the model attends to `source` as it
    /// predicts each token of `translation`. Only `--replace-unk` asks for them.
    fn attention(
        &self,
        _parameters: &Parameters,
        _source: &[u32],
        _translation: &[u32],
    ) -> Result<Tensor> {
        Err(Error::settings(
            "this model does not say what it attends to",
            "leave out --replace-unk",
        ))
    }
}

/// A model's state while one batch is being translated.
pub trait Decoder {
    /// The `[prefixes, target vocabulary]` logits of what comes next.
    fn step(&mut self, step: &DecoderStep<'_>) -> Result<Tensor>;
}

/// A batch to translate.
#[derive(Debug)]
pub struct Sources<'a> {
    /// The sentences.
    pub requests: &'a [Request],
    /// The same on the device. The models of an ensemble share it.
    pub(crate) packed: Packed,
}

/// An unfinished hypothesis.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Prefix<'a> {
    /// Its sentence's index among the [`Sources`].
    pub sentence: usize,
    /// Its tokens so far, without the start token.
    pub tokens: &'a [u32],
    /// The row, in the step before, of the prefix that this one continues; in the first step, its
    /// sentence's index. A decoder reorders its states by these.
    pub parent: usize,
}

/// The hypotheses that are to get one more token.
pub struct DecoderStep<'a> {
    /// One for each row of the logits.
    pub prefixes: Vec<Prefix<'a>>,
    /// Their latest tokens, on the device.
    pub(crate) tokens: Sentences,
    /// The prefixes of all steps are numbered in a row, and the fused decoder caches its keys and values
    /// under these slots. These are the new ones.
    pub(crate) slots: Range<usize>,
    /// For each, all of its slots.
    pub(crate) history: KeyLists,
    /// For each, the rows of its source sentence.
    pub(crate) source: KeyLists,
}
