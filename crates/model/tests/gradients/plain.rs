//! fairseq's transformer in ordinary candle, a sentence at a time, for autograd to differentiate.

use std::collections::HashMap;

use candle_core::{D, DType, Device, Result, Tensor, Var};
use ferroseq_model::Settings;

pub(crate) struct Plain {
    pub(crate) weights: HashMap<String, Var>,
    pub(crate) settings: Settings,
}

pub(crate) fn log_softmax(scores: &Tensor) -> Result<Tensor> {
    let shifted = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?.detach())?;
    shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(D::Minus1)?.log()?)
}

impl Plain {
    pub(crate) fn is_on(&self, key: &str) -> bool {
        self.settings.flag(key).unwrap()
    }

    fn size(&self, key: &str) -> usize {
        self.settings.get(key).unwrap().unwrap()
    }

    /// The first of `names` that exists; a tied weight is there under its first name only.
    pub(crate) fn weight(&self, names: &[&str]) -> &Tensor {
        names.iter().find_map(|name| self.weights.get(*name)).unwrap()
    }

    fn affine(&self, name: &str) -> [&Tensor; 2] {
        ["weight", "bias"].map(|part| self.weight(&[&format!("{name}.{part}")]))
    }

    pub(crate) fn linear(&self, name: &str, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine(name);
        input.matmul(&weight.t()?)?.broadcast_add(bias)
    }

    pub(crate) fn norm(&self, name: &str, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine(name);
        let centred = input.broadcast_sub(&input.mean_keepdim(1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?;
        centred.broadcast_div(&deviation)?.broadcast_mul(weight)?.broadcast_add(bias)
    }

    fn attention(
        &self,
        name: &str,
        heads: usize,
        input: &Tensor,
        keys: &Tensor,
        visible: Option<&Tensor>,
    ) -> Result<Tensor> {
        let split = |which: &str, rows: &Tensor| {
            self.linear(&format!("{name}.{which}_proj"), rows)?
                .reshape((rows.dim(0)?, heads, ()))?
                .transpose(0, 1)?
                .contiguous()
        };
        let queries = split("q", input)?;
        let values = split("v", keys)?;
        let keys = split("k", keys)?;
        let mut scores = (queries.matmul(&keys.t()?)? / (queries.dim(2)? as f64).sqrt())?;
        if let Some(visible) = visible {
            scores = scores.broadcast_add(&visible.affine(1e4, -1e4)?)?;
        }
        let mixed = log_softmax(&scores)?
            .exp()?
            .matmul(&values)?
            .transpose(0, 1)?
            .reshape(input.shape())?;
        self.linear(&format!("{name}.out_proj"), &mixed)
    }

    fn embed(&self, side: &str, ids: &[u32]) -> Result<Tensor> {
        let table =
            self.weight(&[&format!("{side}.embed_tokens.weight"), "encoder.embed_tokens.weight"]);
        let width = table.dim(1)?;
        let scale = if self.is_on("no_scale_embedding") { 1.0 } else { (width as f64).sqrt() };
        let positions = match self.weights.get(&format!("{side}.embed_positions.weight")) {
            Some(learned) => learned.narrow(0, 2, ids.len())?,
            None => {
                let half = width / 2;
                let frequencies = (Tensor::arange(0f32, half as f32, &Device::Cpu)?
                    * (-10_000f64.ln() / (half - 1) as f64))?
                    .exp()?;
                let angles = Tensor::arange(2f32, 2.0 + ids.len() as f32, &Device::Cpu)?
                    .unsqueeze(1)?
                    .broadcast_mul(&frequencies)?;
                Tensor::cat(&[angles.sin()?, angles.cos()?], 1)?.pad_with_zeros(1, 0, width % 2)?
            }
        };
        let sum =
            ((table.index_select(&Tensor::new(ids, &Device::Cpu)?, 0)? * scale)? + positions)?;
        if self.is_on("layernorm_embedding") {
            self.norm(&format!("{side}.layernorm_embedding"), &sum)
        } else {
            Ok(sum)
        }
    }

    fn side(&self, side: &str, ids: &[u32], memory: Option<&Tensor>) -> Result<Tensor> {
        let causal =
            memory.map(|_| Tensor::tril2(ids.len(), DType::F32, &Device::Cpu)).transpose()?;
        self.stack(side, side, self.embed(side, ids)?, memory, causal.as_ref())
    }

    /// `prefix` starts the weights' names and `side` the settings'. Self-attention sees the keys
    /// that are 1 in `visible`.
    pub(crate) fn stack(
        &self,
        prefix: &str,
        side: &str,
        mut states: Tensor,
        memory: Option<&Tensor>,
        visible: Option<&Tensor>,
    ) -> Result<Tensor> {
        let pre_norm = self.is_on(&format!("{side}_normalize_before"));
        let heads = self.size(&format!("{side}_attention_heads"));
        for index in 0..self.size(&format!("{side}_layers")) {
            let name = |part: &str| format!("{prefix}.layers.{index}.{part}");
            let mut residual = |norm: &str,
                                body: &dyn Fn(&Tensor) -> Result<Tensor>|
             -> Result<()> {
                let norm = |input: &Tensor| self.norm(&name(&format!("{norm}_layer_norm")), input);
                states = if pre_norm {
                    (&states + body(&norm(&states)?)?)?
                } else {
                    norm(&(&states + body(&states)?)?)?
                };
                Ok(())
            };
            residual("self_attn", &|input| {
                self.attention(&name("self_attn"), heads, input, input, visible)
            })?;
            if let Some(memory) = memory {
                residual("encoder_attn", &|input| {
                    self.attention(&name("encoder_attn"), heads, input, memory, None)
                })?;
            }
            residual("final", &|input| {
                let expanded = self.linear(&name("fc1"), input)?;
                let activated =
                    match &*self.settings.get::<String>("activation_fn").unwrap().unwrap() {
                        "relu" => expanded.relu()?,
                        "gelu" => expanded.gelu_erf()?,
                        _ => expanded.gelu()?,
                    };
                self.linear(&name("fc2"), &activated)
            })?;
        }
        let closing = format!("{side}.layer_norm");
        if self.weights.contains_key(&format!("{closing}.weight")) {
            self.norm(&closing, &states)
        } else {
            Ok(states)
        }
    }

    /// The pair's summed loss.
    pub(crate) fn loss(&self, source: &[u32], target: &[u32], smoothing: f64) -> Result<Tensor> {
        let memory = self.side("encoder", source, None)?;
        let states =
            self.side("decoder", &[&[2], &target[..target.len() - 1]].concat(), Some(&memory))?;
        let output = self.weight(&[
            "decoder.output_projection.weight",
            "decoder.embed_tokens.weight",
            "encoder.embed_tokens.weight",
        ]);
        let scores = log_softmax(&states.matmul(&output.t()?)?)?;
        let chosen =
            scores.gather(&Tensor::new(target, &Device::Cpu)?.unsqueeze(1)?, 1)?.sum_all()?;
        let each = smoothing / (output.dim(0)? - 1) as f64;
        ((chosen * (1.0 - smoothing - each))? + (scores.sum_all()? * each)?)?.neg()
    }
}
