//! The mean of the source's embeddings is the first state of a GRU, which predicts the target.

use ferroseq::candle::{self, DType, Device, Module, Tensor};
use ferroseq::candle_nn::rnn::{GRU, GRUConfig, GRUState, RNN};
use ferroseq::candle_nn::{self as nn, Embedding, Linear, VarBuilder};
use ferroseq::data::{PAD, Sides};
use ferroseq::model::{Description, Family, Layout, ModelFile, Result, Role, Seq2Seq};
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct GruFlags {
    /// The width of the embeddings and of the state
    #[arg(long, value_name = "N", default_value_t = 64)]
    gru_dim: usize,
}

/// All that the modules are built from.
#[derive(Debug, Clone, Copy)]
pub(super) struct GruConfig {
    width: usize,
    pub(super) vocabularies: Sides<usize>,
}

impl GruConfig {
    pub(super) fn of(description: &Description) -> Result<Self> {
        let flags: GruFlags = description.model_flags()?;
        let source = description.dictionary("source")?.size();
        let target = description.dictionary("target")?.size();
        Ok(Self { width: flags.gru_dim, vocabularies: Sides { source, target } })
    }
}

pub(super) struct Gru {
    source: Embedding,
    target: Embedding,
    cell: GRU,
    pub(super) output: Linear,
    device: Device,
}

impl Gru {
    /// The same code declares the weights, trains them and translates with them.
    pub(super) fn new(config: GruConfig, weights: VarBuilder<'_>) -> candle::Result<Self> {
        let GruConfig { width, vocabularies } = config;
        Ok(Self {
            source: nn::embedding(vocabularies.source, width, weights.pp("source"))?,
            target: nn::embedding(vocabularies.target, width, weights.pp("target"))?,
            cell: nn::gru(width, width, GRUConfig::default(), weights.pp("cell"))?,
            output: nn::linear(width, vocabularies.target, weights.pp("output"))?,
            device: weights.device().clone(),
        })
    }

    /// The `[sentences, longest]` ids, and a mask that is 1 where they are not padding.
    pub(super) fn pad(&self, sentences: &[Vec<u32>]) -> candle::Result<(Tensor, Tensor)> {
        let longest = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let mut rows = sentences.to_vec();
        for row in &mut rows {
            row.resize(longest, PAD);
        }
        let ids = Tensor::new(rows, &self.device)?;
        let mask = ids.ne(PAD)?.to_dtype(DType::F32)?;
        Ok((ids, mask))
    }

    /// The decoder's first states, `[sentences, width]`.
    pub(super) fn encode(&self, sources: &[Vec<u32>]) -> candle::Result<Tensor> {
        let (ids, mask) = self.pad(sources)?;
        let sums = self.source.forward(&ids)?.broadcast_mul(&mask.unsqueeze(2)?)?.sum(1)?;
        sums.broadcast_div(&mask.sum_keepdim(1)?)
    }

    /// The states after one more token each.
    pub(super) fn advance(&self, states: Tensor, tokens: &Tensor) -> candle::Result<Tensor> {
        Ok(self.cell.step(&self.target.forward(tokens)?, &GRUState { h: states })?.h)
    }
}

pub(crate) struct GruFamily;

impl Family for GruFamily {
    fn name(&self) -> &str {
        "gru"
    }

    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()> {
        Gru::new(GruConfig::of(description)?, layout.var_builder())?;
        layout.set_role("output.weight", Role::Embedding)
    }

    fn seq2seq(&self, file: &ModelFile, layout: &mut Layout) -> Result<Box<dyn Seq2Seq>> {
        self.declare(file.description(), layout)?;
        Ok(Box::new(GruConfig::of(file.description())?))
    }
}
