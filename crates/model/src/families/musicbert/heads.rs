//! The weights of the two heads.

use ferroseq_data::music::{FIELDS, Field, VOCABULARY};

use super::config::{HeadConfig, HeadType, MusicBertConfig};
use crate::formats::HEADS;
use crate::layers::{DropoutSite, FeedForward, LayerNorm, Linear};
use crate::{Layout, Role};

const TOKEN_HEAD: &str = "encoder.lm_head";

/// Predicts masked tokens.
#[derive(Debug)]
pub(super) struct TokenHead {
    pub(super) dense: FeedForward,
    pub(super) norm: LayerNorm,
    pub(super) whole_output: Linear,
    /// For each field, the part of that which predicts it, and the id of the part's first class.
    pub(super) outputs: [(Linear, u32); FIELDS],
}

impl TokenHead {
    pub(super) fn new(layout: &mut Layout, config: &MusicBertConfig) -> Self {
        let shape = &config.architecture.shape;
        let dense = shape.dense(layout, &config.style, format!("{TOKEN_HEAD}.dense"));
        let norm = LayerNorm::new(layout, &format!("{TOKEN_HEAD}.layer_norm"), shape.width);
        let whole = output_layer(layout, TOKEN_HEAD, VOCABULARY, shape.width);
        let outputs = Field::ALL.map(|field| {
            let ids = field.ids();
            if config.has_field_softmax() {
                (whole.part(layout, ids.start as usize..ids.end as usize), ids.start)
            } else {
                (whole, 0)
            }
        });
        Self { dense, norm, whole_output: whole, outputs }
    }
}

/// Labels a line or its notes. Only the original's has a hidden layer.
#[derive(Debug)]
pub(super) struct ClassificationHead {
    pub(super) dense: Option<Linear>,
    pub(super) output: Linear,
    pub(super) input_dropout: DropoutSite,
    pub(super) hidden_dropout: DropoutSite,
}

impl ClassificationHead {
    pub(super) fn new(layout: &mut Layout, config: &MusicBertConfig) -> Option<Self> {
        let HeadConfig { name, classes, head_type, .. } = config.head.as_ref()?;
        let width = config.architecture.shape.width;
        Some(layout.optional(|layout| {
            Self {
                dense: (*head_type == HeadType::FirstToken)
                    .then(|| Linear::plain(layout, format!("{HEADS}{name}.dense"), [width, width])),
                output: output_layer(layout, &format!("{HEADS}{name}.out_proj"), *classes, width),
                input_dropout: DropoutSite::new(layout, config.pooler_dropout),
                hidden_dropout: DropoutSite::new(layout, config.pooler_dropout),
            }
        }))
    }
}

fn output_layer(layout: &mut Layout, name: &str, classes: usize, width: usize) -> Linear {
    let layer = Linear::plain(layout, name.to_owned(), [classes, width]);
    layout.set_role(&format!("{name}.weight"), Role::Embedding).expect("it has just been declared");
    layer
}
