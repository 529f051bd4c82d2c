//! The size and style of a stack, and its sublayers under fairseq's names and initialisation.

use ferroseq_kernels::Activation;

use serde::Serialize;

use super::{AttentionLayer, Body, DropoutSite, FeedForward, LayerNorm, Linear, Stack, Sublayer};

use crate::{Error, Layout, Resolver, Result};

const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 20;
pub(crate) const MAX_POSITIONS: usize = 1 << 30;

/// The feed-forward blocks' activation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ActivationFn {
    Relu,
    Gelu,
    GeluAccurate,
    Swish,
}

impl ActivationFn {
    pub(crate) fn read(reader: &mut Resolver, default: &str) -> Result<Self> {
        let choices = [
            ("relu", Self::Relu),
            ("gelu", Self::Gelu),
            ("gelu_accurate", Self::GeluAccurate),
            ("gelu_fast", Self::GeluAccurate),
            ("swish", Self::Swish),
        ];
        reader.choice("activation_fn", default, &choices)
    }

    /// What Transformers calls it.
    pub(crate) fn transformers_name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Gelu => "gelu",
            Self::GeluAccurate => "gelu_pytorch_tanh",
            Self::Swish => "swish",
        }
    }

    fn kernel(self) -> Activation {
        match self {
            Self::Relu => Activation::Relu,
            Self::Gelu => Activation::Gelu,
            Self::GeluAccurate => Activation::GeluTanh,
            Self::Swish => Activation::Silu,
        }
    }
}

/// What all the layers of a model share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LayerStyle {
    activation: Activation,
    pub(crate) dropout: f64,
    pub(crate) attention_dropout: f64,
    pub(crate) activation_dropout: f64,
    recomputes: bool,
}

impl LayerStyle {
    pub(crate) fn read(
        reader: &mut Resolver,
        activation: ActivationFn,
        attention_dropout: f64,
    ) -> Result<Self> {
        Ok(Self {
            activation: activation.kernel(),
            dropout: reader.rate("dropout", 0.1)?,
            attention_dropout: reader.rate("attention_dropout", attention_dropout)?,
            activation_dropout: reader.rate("activation_dropout", 0.0)?,
            recomputes: reader.optional("checkpoint_activations")? == Some(true),
        })
    }
}

/// It is serialised under fairseq's names.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct StackShape {
    pub(crate) layers: usize,
    #[serde(rename = "embed_dim")]
    pub(crate) width: usize,
    #[serde(rename = "ffn_embed_dim")]
    pub(crate) ffn_width: usize,
    #[serde(rename = "attention_heads")]
    pub(crate) heads: usize,
}

/// About how many values training holds at once in a stack.
pub(crate) struct Activations {
    pub(crate) per_row: usize,
    /// For each row of the encoder's output that it attends to.
    pub(crate) per_memory_row: usize,
}

impl StackShape {
    /// `side` is `encoder` or `decoder`.
    pub(crate) fn read(reader: &mut Resolver, side: &str, defaults: Self) -> Result<Self> {
        let shape = Self {
            layers: reader.size(&format!("{side}_layers"), defaults.layers, 0..=MAX_LAYERS)?,
            width: reader.size(&format!("{side}_embed_dim"), defaults.width, 1..=MAX_WIDTH)?,
            ffn_width: reader.size(
                &format!("{side}_ffn_embed_dim"),
                defaults.ffn_width,
                1..=MAX_WIDTH,
            )?,
            heads: reader.size(&format!("{side}_attention_heads"), defaults.heads, 1..=4096)?,
        };
        if !shape.width.is_multiple_of(shape.heads) {
            return Err(Error::settings(
                format!(
                    "the {side}'s width of {} cannot be divided among {} heads",
                    shape.width, shape.heads
                ),
                format!("make --{side}-embed-dim a multiple of --{side}-attention-heads"),
            ));
        }
        Ok(shape)
    }

    /// A post-norm encoder or, given the encoder's width, decoder.
    pub(crate) fn stack(
        &self,
        layout: &mut Layout,
        style: &LayerStyle,
        name: &str,
        memory_width: Option<usize>,
    ) -> Stack {
        let first = layout.layers().len();
        let layer =
            |index| layout.layer(|layout| self.layer(layout, style, name, index, memory_width));
        let sublayers = (0..self.layers).flat_map(layer).collect();
        Stack {
            sublayers,
            layers: first..first + self.layers,
            recomputes: style.recomputes,
            pre_norm: false,
            closing_norm: None,
        }
    }

    pub(crate) fn activations(&self, style: &LayerStyle, has_memory: bool) -> Activations {
        let inner = self.ffn_width * if style.activation == Activation::Relu { 1 } else { 2 };
        let layer = self.width * if has_memory { 12 } else { 8 } + inner;
        let whole_layers = if style.recomputes { 1 } else { self.layers };
        // The gradients in flight take about as much as one more layer.
        let starts = 2 * self.width * if style.recomputes { self.layers } else { 1 };
        Activations {
            per_row: (whole_layers + 1) * layer + starts,
            per_memory_row: usize::from(has_memory) * (whole_layers + 1) * 2 * self.width,
        }
    }

    fn layer(
        &self,
        layout: &mut Layout,
        style: &LayerStyle,
        stack: &str,
        index: usize,
        memory_width: Option<usize>,
    ) -> Vec<Sublayer> {
        let name = format!("{stack}.layers.{index}");
        let Self { width, ffn_width, heads, .. } = *self;
        let sublayer = |layout: &mut Layout, body, output, norm: String| Sublayer {
            body,
            output,
            dropout: DropoutSite::new(layout, style.dropout),
            norm: LayerNorm::new(layout, &norm, width),
        };
        let attention = |layout: &mut Layout, name: &str, layer| {
            let output = AttentionLayer::output(layout, name, width);
            sublayer(layout, Body::Attention(layer), output, format!("{name}_layer_norm"))
        };

        let own = format!("{name}.self_attn");
        let layer = AttentionLayer::to_self(
            layout,
            &own,
            width,
            heads,
            memory_width.is_some(),
            style.attention_dropout,
        );
        let mut sublayers = vec![attention(layout, &own, layer)];
        if let Some(memory_width) = memory_width {
            let cross = format!("{name}.encoder_attn");
            let layer = AttentionLayer::to_memory(
                layout,
                &cross,
                index,
                [width, memory_width],
                heads,
                style.attention_dropout,
            );
            sublayers.push(attention(layout, &cross, layer));
        }
        let [expand, contract] = [("fc1", [ffn_width, width]), ("fc2", [width, ffn_width])]
            .map(|(which, shape)| Linear::plain(layout, format!("{name}.{which}"), shape));
        let block = FeedForward {
            expand,
            activation: style.activation,
            dropout: DropoutSite::new(layout, style.activation_dropout),
        };
        sublayers.push(sublayer(
            layout,
            Body::FeedForward(block),
            contract,
            format!("{name}.final_layer_norm"),
        ));
        sublayers
    }

    /// A dense layer of the stack's width with its activation, and no dropout.
    pub(crate) fn dense(
        &self,
        layout: &mut Layout,
        style: &LayerStyle,
        name: String,
    ) -> FeedForward {
        FeedForward {
            expand: Linear::plain(layout, name, [self.width; 2]),
            activation: style.activation,
            dropout: DropoutSite::new(layout, 0.0),
        }
    }
}
