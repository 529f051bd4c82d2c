//! The transformer's forward and backward passes.

use candle_core::{Device, Tensor};
use ferroseq_data::{EOS, PAD, Sides};
use ferroseq_kernels::{Lookup, OutputLoss, PendingSums, logits, send_together};

use super::config::{Architecture, TransformerConfig};
use crate::layers::{Embedded, Embedding, Memory, Packed, ProjectedMemory, Stack, StackTape};
use crate::{Parameters, Pass, Result, WeightId};

/// fairseq's `transformer`.
#[derive(Debug)]
pub struct Transformer {
    pub(super) config: TransformerConfig,
    pub(super) vocabularies: Sides<usize>,
    pub(super) encoder: Tower,
    pub(super) decoder: Tower,
    pub(super) output: WeightId,
    pub(super) output_bias: Option<WeightId>,
}

/// The encoder or the decoder.
#[derive(Debug)]
pub(super) struct Tower {
    pub(super) embedding: Embedding,
    pub(super) stack: Stack,
}

pub(super) struct TowerTape {
    embedded: Embedded,
    stack: StackTape,
}

/// Sentence pairs on a device, without padding.
#[derive(Debug)]
pub struct PairBatch {
    pub(super) source: Packed,
    pub(super) previous: Packed,
    targets: Lookup,
}

impl PairBatch {
    /// Takes each pair's index in its dataset, its source and its target, which end in `</s>`.
    pub fn new(
        ids: &[u32],
        sources: &[Vec<u32>],
        targets: &[Vec<u32>],
        device: &Device,
    ) -> Result<Self> {
        Self::with_starts(ids, sources, targets, std::iter::repeat(EOS), device)
    }

    /// The same for a decoder whose first input, for each pair, is that of `starts` and not `</s>`.
    pub fn with_starts(
        ids: &[u32],
        sources: &[Vec<u32>],
        targets: &[Vec<u32>],
        starts: impl Iterator<Item = u32>,
        device: &Device,
    ) -> Result<Self> {
        let shift = |(target, start): (&Vec<u32>, u32)| {
            [start].iter().chain(target).take(target.len()).copied().collect()
        };
        let previous: Vec<Vec<u32>> = targets.iter().zip(starts).map(shift).collect();
        let mut source = Packed::new(ids.iter().copied(), sources)?;
        let mut previous = Packed::new(ids.iter().copied(), &previous)?;
        let mut targets = Lookup::new(targets.concat(), &Device::Cpu)?;
        if !device.is_cpu() {
            source.sentences.prepare_backward()?;
            previous.sentences.prepare_backward()?;
            send_together(&mut [&mut source, &mut previous, &mut targets], device)?;
        }
        Ok(Self { source, previous, targets })
    }

    /// The number of target tokens.
    pub fn target_tokens(&self) -> usize {
        self.previous.rows.tokens()
    }
}

/// What [`Transformer::backward`] needs of a forward pass.
pub struct TransformerTape {
    encoder: TowerTape,
    memory: Tensor,
    projected: Option<ProjectedMemory>,
    decoder: TowerTape,
}

impl Tower {
    pub(super) fn forward(
        &self,
        pass: Pass<'_>,
        input: &Packed,
        memory: Option<Memory<'_>>,
    ) -> Result<(Tensor, TowerTape)> {
        let (states, embedded) =
            self.embedding.forward(pass, &input.sentences, Some(&input.rows))?;
        let (states, stack) = self.stack.forward(pass, states, input.context(memory))?;
        Ok((states, TowerTape { embedded, stack }))
    }

    /// Returns the memory's gradient.
    fn backward(
        &self,
        pass: Pass<'_>,
        tape: TowerTape,
        input: &Packed,
        memory: Option<Memory<'_>>,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<Option<Tensor>> {
        let (gradient, memory_gradient) =
            self.stack.backward(pass, tape.stack, input.context(memory), gradient, sums)?;
        self.embedding.backward(
            pass,
            tape.embedded,
            &input.sentences,
            &input.rows,
            gradient,
            sums,
        )?;
        Ok(memory_gradient)
    }
}

impl Transformer {
    /// The model's shape.
    pub fn config(&self) -> &TransformerConfig {
        &self.config
    }

    /// About how many values training holds at once for a pair of these lengths.
    pub fn activations(&self, [source, target]: [usize; 2]) -> usize {
        let Architecture { encoder, decoder, .. } = &self.config.architecture;
        let encoder = encoder.shape.activations(&self.config.style, false);
        let decoder = decoder.shape.activations(&self.config.style, true);
        source * (encoder.per_row + decoder.per_memory_row) + target * decoder.per_row
    }

    /// The decoder's `[target tokens, width]` states, before the output projection.
    pub fn forward(&self, pass: Pass<'_>, batch: &PairBatch) -> Result<(Tensor, TransformerTape)> {
        let (memory, encoder) = self.encoder.forward(pass, &batch.source, None)?;
        let projections = self.decoder.stack.memory_projections();
        let projected = ProjectedMemory::new(pass.parameters, projections, &memory)?;
        let attended =
            Memory { states: &memory, rows: &batch.source.rows, projected: projected.as_ref() };
        let (states, decoder) = self.decoder.forward(pass, &batch.previous, Some(attended))?;
        Ok((states, TransformerTape { encoder, memory, projected, decoder }))
    }

    /// The `[vocabulary, width]` weight that turns those states into logits.
    pub fn output_weight(&self) -> WeightId {
        self.output
    }

    /// The `[target tokens, vocabulary]` logits of those `states`.
    pub fn logits(&self, parameters: &Parameters, states: &Tensor) -> Result<Tensor> {
        Ok(logits(
            states,
            &parameters[self.output],
            self.output_bias.map(|bias| &parameters[bias]),
        )?)
    }

    /// The step from those states to the loss.
    pub fn output_loss<'a>(
        &self,
        parameters: &'a Parameters,
        batch: &'a PairBatch,
        label_smoothing: f32,
    ) -> OutputLoss<'a> {
        OutputLoss {
            weight: &parameters[self.output],
            bias: self.output_bias.map(|bias| &parameters[bias]),
            targets: &batch.targets,
            label_smoothing,
        }
    }

    /// Adds to the weights' gradients, given the `gradient` of the decoder's states.
    pub fn backward(
        &self,
        pass: Pass<'_>,
        batch: &PairBatch,
        tape: TransformerTape,
        gradient: Tensor,
    ) -> Result<()> {
        let TransformerTape { encoder, memory: states, mut projected, decoder } = tape;
        let mut decoder_pass = pass;
        if let Some(projected) = &mut projected {
            projected.begin_backward()?;
            // No layer of the decoder is done until all are. The encoder then reports them.
            decoder_pass.on_layers_done = None;
        }
        PendingSums::scope(|sums| {
            let memory =
                Memory { states: &states, rows: &batch.source.rows, projected: projected.as_ref() };
            let own = self.decoder.backward(
                decoder_pass,
                decoder,
                &batch.previous,
                Some(memory),
                gradient,
                sums,
            )?;
            let shared = projected.map(|all| all.backward(pass.parameters, &states)).transpose()?;
            if let Some(gradient) = own.or(shared)
                && pass.parameters.layout().trains("encoder")
            {
                self.encoder.backward(pass, encoder, &batch.source, None, gradient, sums)?;
            }
            Ok::<_, crate::Error>(())
        })?;
        // Marian's decoder starts from zeros, which Transformers keeps as the row of `<pad>`. CTranslate2
        // drops that row, so it must stay as it is.
        let table = &pass.parameters[self.decoder.embedding.tokens];
        if self.config.architecture.decoder_start_token == PAD && !table.is_frozen() {
            table.gradient()?.narrow(0, PAD as usize, 1)?.zero_set()?;
        }
        Ok(())
    }
}
