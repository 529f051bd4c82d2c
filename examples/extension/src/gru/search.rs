//! What `translate`, `generate` and `interactive` need of the model.

use ferroseq::candle::{Module, Tensor};
use ferroseq::data::{EOS, Sides};
use ferroseq::model::{Decoder, DecoderStep, Parameters, Result, Seq2Seq, Sources};

use super::model::{Gru, GruConfig};

impl Seq2Seq for GruConfig {
    fn vocabulary_sizes(&self) -> Sides<usize> {
        self.vocabularies
    }

    fn max_lengths(&self) -> Sides<usize> {
        Sides { source: 1024, target: 1024 }
    }

    fn encode<'a>(
        &'a self,
        parameters: &'a Parameters,
        sources: &Sources<'a>,
    ) -> Result<Box<dyn Decoder + 'a>> {
        let model = Gru::new(*self, parameters.var_builder())?;
        let ids: Vec<_> = sources.requests.iter().map(|request| request.source.clone()).collect();
        let states = model.encode(&ids)?;
        Ok(Box::new(GruDecoder { model, states }))
    }
}

struct GruDecoder {
    model: Gru,
    /// A row for each prefix of the last step, or at first for each sentence.
    states: Tensor,
}

impl Decoder for GruDecoder {
    fn step(&mut self, step: &DecoderStep<'_>) -> Result<Tensor> {
        let device = self.states.device();
        let parents = step.prefixes.iter().map(|prefix| prefix.parent as u32);
        let tokens = step.prefixes.iter().map(|prefix| *prefix.tokens.last().unwrap_or(&EOS));
        let states = self.states.index_select(&Tensor::from_iter(parents, device)?, 0)?;
        self.states = self.model.advance(states, &Tensor::from_iter(tokens, device)?)?;
        Ok(self.model.output.forward(&self.states)?)
    }
}
