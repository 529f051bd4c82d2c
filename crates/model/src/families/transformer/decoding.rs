//! Running the decoder one token at a time, with the keys and values of earlier ones cached.

use candle_core::Tensor;
use ferroseq_data::Sides;
use ferroseq_kernels::{KeyValueCache, attend_to_cache};

use super::{PairBatch, Transformer};
use crate::layers::{Body, Memory};
use crate::{Decoder, DecoderStep, Ensemble, Error, Parameters, Pass, Result, Seq2Seq, Sources};

impl<'a> Ensemble<'a> {
    /// The same as [`of`](Self::of), for transformers.
    pub fn new(models: Vec<(&'a Transformer, &'a Parameters)>) -> Result<Self> {
        Self::of(models.into_iter().map(|(model, parameters)| (model as _, parameters)).collect())
    }
}

struct CachedDecoder<'a> {
    model: &'a Transformer,
    pass: Pass<'a>,
    /// For each sublayer.
    caches: Vec<Cache>,
}

/// A sublayer's keys and values.
enum Cache {
    OfSource(Tensor),
    /// Those of a feed-forward sublayer stay empty.
    OfTarget(KeyValueCache),
}

impl Seq2Seq for Transformer {
    fn vocabulary_sizes(&self) -> Sides<usize> {
        self.vocabularies
    }

    fn max_lengths(&self) -> Sides<usize> {
        self.config.max_lengths
    }

    fn start_token(&self) -> u32 {
        self.config.architecture.decoder_start_token
    }

    fn encode<'a>(
        &'a self,
        parameters: &'a Parameters,
        sources: &Sources<'a>,
    ) -> Result<Box<dyn Decoder + 'a>> {
        let pass = Pass::inference(parameters);
        let (memory, _) = self.encoder.forward(pass, &sources.packed, None)?;
        let caches = self.decoder.stack.sublayers.iter().map(|sublayer| match &sublayer.body {
            Body::Attention(layer) if !layer.attends_to_self() => {
                layer.key_value.forward(parameters, &memory).map(Cache::OfSource)
            }
            _ => Ok(Cache::OfTarget(KeyValueCache::default())),
        });
        Ok(Box::new(CachedDecoder { model: self, pass, caches: caches.collect::<Result<_>>()? }))
    }

    fn attention(
        &self,
        parameters: &Parameters,
        source: &[u32],
        translation: &[u32],
    ) -> Result<Tensor> {
        let pass = Pass::inference(parameters);
        let device = &parameters.compute().device;
        let start = std::iter::once(self.start_token());
        let PairBatch { source, previous, .. } = PairBatch::with_starts(
            &[0],
            &[source.to_vec()],
            &[translation.to_vec()],
            start,
            device,
        )?;
        let (states, _) = self.encoder.forward(pass, &source, None)?;
        let memory = Memory { states: &states, rows: &source.rows, projected: None };
        let context = previous.context(Some(memory));
        let (input, _) = self.decoder.embedding.forward(pass, &previous.sentences, None)?;
        self.decoder.stack.memory_attention(pass, input, context)?.ok_or_else(|| {
            Error::settings(
                "a decoder without layers attends to nothing",
                "leave out --replace-unk",
            )
        })
    }
}

impl Decoder for CachedDecoder<'_> {
    fn step(&mut self, step: &DecoderStep<'_>) -> Result<Tensor> {
        let decoder = &self.model.decoder;
        let parameters = self.pass.parameters;
        let (input, _) = decoder.embedding.forward(self.pass, &step.tokens, None)?;
        let states = decoder.stack.step(self.pass, input, |index, layer, input| {
            let (queries, cache, lists) = match &mut self.caches[index] {
                Cache::OfSource(cache) => {
                    (layer.query.forward(parameters, input)?, cache.clone(), &step.source)
                }
                Cache::OfTarget(cache) => {
                    let (queries, cache) = layer.project_and_cache(parameters, input, cache)?;
                    (queries, cache, &step.history)
                }
            };
            Ok(attend_to_cache(&queries, &cache, lists, layer.heads)?)
        })?;
        self.model.logits(parameters, &states)
    }
}
