//! The encoder's weights, and its forward and backward passes.

use candle_core::{Device, Tensor};
use ferroseq_data::music::{FIELDS, VOCABULARY};
use ferroseq_kernels::{
    AddNorm, Branch, Normed, PendingSums, copy_into, dropout, embed, embed_backward, linear,
    linear_backward,
};

use super::heads::{ClassificationHead, TokenHead};
use super::structured_init::add_structure;
use super::{MusicBertConfig, OctupleBatch};
use crate::layers::{Context, DropoutSite, FIRST_POSITION, LayerNorm, Linear, Stack, StackTape};
use crate::weights::Init;
use crate::{Layout, Pass, Result, WeightId};

pub(super) const ENCODER: &str = "encoder.sentence_encoder";

/// The model of Zeng et al. (2021), with the original's names and initialisation.
#[derive(Debug)]
pub struct MusicBert {
    pub(super) config: MusicBertConfig,
    tokens: WeightId,
    positions: WeightId,
    downsampling: Linear,
    norm: LayerNorm,
    dropout: DropoutSite,
    stack: Stack,
    /// For each field, its part of the one weight.
    pub(super) upsampling: [Linear; FIELDS],
    pub(super) token_head: TokenHead,
    pub(super) classification_head: Option<ClassificationHead>,
}

/// What [`MusicBert::backward`] needs of a forward pass.
pub struct EncoderTape {
    embedded: Normed,
    stack: StackTape,
}

impl MusicBert {
    /// Declares the model's weights in `layout`.
    pub fn new(config: MusicBertConfig, layout: &mut Layout) -> Self {
        const DEVIATION: f32 = 0.02;
        let width = config.architecture.shape.width;
        let mut table = |name: &str, rows| {
            layout.add_embedding(
                format!("{ENCODER}.{name}.weight"),
                [rows, width],
                Init::Embedding(DEVIATION),
            )
        };
        let tokens = table("embed_tokens", VOCABULARY);
        let positions =
            table("embed_positions", config.architecture.max_positions + FIRST_POSITION as usize);
        let downsampling =
            Linear::plain(layout, format!("{ENCODER}.downsampling.0"), [width, FIELDS * width]);
        let norm = LayerNorm::new(layout, &format!("{ENCODER}.emb_layer_norm"), width);
        let dropout = DropoutSite::new(layout, config.style.dropout);
        let stack = config.architecture.shape.stack(layout, &config.style, ENCODER, None);
        let upsampling =
            Linear::plain(layout, format!("{ENCODER}.upsampling.0"), [FIELDS * width, width]);
        let upsampling = std::array::from_fn(|field| {
            upsampling.part(layout, field * width..(field + 1) * width)
        });
        let token_head = TokenHead::new(layout, &config);
        layout.reinitialize(|name| match name.rsplit_once('.')? {
            (layer, _) if layer.ends_with("norm") || layer.contains("embed_") => None,
            (_, "bias") => Some(Init::Constant(0.0)),
            (layer, _) if layer.ends_with("lm_head") => Some(Init::Embedding(DEVIATION)),
            _ => Some(Init::Normal(DEVIATION)),
        });
        if config.has_structured_init {
            add_structure(layout, ENCODER, config.architecture.shape);
        }
        let classification_head = ClassificationHead::new(layout, &config);
        Self {
            config,
            tokens,
            positions,
            downsampling,
            norm,
            dropout,
            stack,
            upsampling,
            token_head,
            classification_head,
        }
    }

    /// About how many values training holds at once for a line of this many tokens.
    pub fn activations(&self, tokens: usize) -> usize {
        let shape = &self.config.architecture.shape;
        // An octuple's embeddings side by side, their gradient, and its share of the head's work.
        tokens / FIELDS
            * (shape.activations(&self.config.style, false).per_row + 3 * FIELDS * shape.width)
    }

    /// The model's shape.
    pub fn config(&self) -> &MusicBertConfig {
        &self.config
    }

    /// Each octuple's eight embeddings side by side. They are cheaper to look up again than to keep.
    fn joined_embeddings(&self, pass: Pass<'_>, batch: &OctupleBatch) -> Result<Tensor> {
        let table = pass.parameters[self.tokens].value();
        let embedded =
            embed((table, &batch.tokens), 1.0, None, None, pass.parameters.compute().dtype)?;
        Ok(embedded.reshape((batch.rows.tokens(), ()))?)
    }

    /// Adds the downsampling's bias and the positions, and normalises.
    fn opening<'a>(&self, pass: Pass<'a>) -> AddNorm<'a> {
        let branch = Branch { bias: &pass.parameters[self.downsampling.bias], dropout: None };
        AddNorm { branch: Some(branch), norm: Some(self.norm.of(pass.parameters)) }
    }

    /// Dropout, and zeros for padding. It is its own backward pass.
    fn dropout_and_mask(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        values: Tensor,
    ) -> Result<Tensor> {
        let values = dropout(values, self.dropout.at(pass, Some(&batch.rows)))?;
        for rows in batch.padding() {
            let padding = values.narrow(0, rows.start, rows.len())?;
            copy_into(&padding.zeros_like()?, &padding)?;
        }
        Ok(values)
    }

    /// A batch of `lines` without the fields that are hidden from this model. Each line has its index
    /// in its dataset among the `ids`.
    #[doc(hidden)]
    pub fn batch(
        &self,
        ids: &[u32],
        mut lines: Vec<Vec<u32>>,
        device: &Device,
    ) -> Result<OctupleBatch> {
        ferroseq_data::check_cancelled()?;
        lines.iter_mut().for_each(|line| self.config.hidden_fields().conceal(line));
        OctupleBatch::new(ids, &lines, device)
    }

    /// The last layer's `[octuples, width]` states.
    pub fn forward(&self, pass: Pass<'_>, batch: &OctupleBatch) -> Result<(Tensor, EncoderTape)> {
        self.forward_through(self.config.layers(), pass, batch)
    }

    /// The same after the first so many `layers`.
    pub(super) fn forward_through(
        &self,
        layers: usize,
        pass: Pass<'_>,
        batch: &OctupleBatch,
    ) -> Result<(Tensor, EncoderTape)> {
        let parameters = pass.parameters;
        let octuples = linear(
            &self.joined_embeddings(pass, batch)?,
            &parameters[self.downsampling.weight],
            None,
        )?;
        let positions = embed(
            (parameters[self.positions].value(), &batch.positions),
            1.0,
            None,
            None,
            octuples.dtype(),
        )?;
        let embedded = self.opening(pass).forward(octuples, Some(&positions))?;
        let input = self.dropout_and_mask(pass, batch, embedded.output.clone())?;
        let (states, stack) = self.stack.forward_through(layers, pass, input, context(batch))?;
        Ok((states, EncoderTape { embedded, stack }))
    }

    /// Adds to the weights' gradients, given the `gradient` of the states.
    pub fn backward(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        tape: EncoderTape,
        gradient: Tensor,
    ) -> Result<()> {
        let parameters = pass.parameters;
        let opened = PendingSums::scope(|sums| -> Result<_> {
            let (gradient, _) =
                self.stack.backward(pass, tape.stack, context(batch), gradient, sums)?;
            let gradient = self.dropout_and_mask(pass, batch, gradient)?;
            Ok(self.opening(pass).backward(tape.embedded, gradient, None, sums)?)
        })?;
        embed_backward((&parameters[self.positions], &batch.positions), 1.0, &opened.sum)?;
        let weight = &parameters[self.downsampling.weight];
        let gradient =
            linear_backward(&self.joined_embeddings(pass, batch)?, weight, &opened.input, None)?;
        Ok(embed_backward(
            (&parameters[self.tokens], &batch.tokens),
            1.0,
            &gradient.reshape((batch.tokens(), ()))?,
        )?)
    }
}

fn context(batch: &OctupleBatch) -> Context<'_> {
    Context { rows: &batch.rows, visible: &batch.visible, memory: None }
}
