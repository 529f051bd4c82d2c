//! The projections into attention, and attention itself. The projection out is the stack's.

use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::{
    Attended, Attention, AttentionGradients, KeyValueCache, PendingSums, Projections, Sequences,
};

use super::{DropoutSite, Linear, Memory, Pass};
use crate::weights::Init;
use crate::{Layout, Parameters, Result};

/// The rows that a stack runs on, and what they attend to.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) rows: &'a Sequences,
    /// Those of the rows that self-attention sees.
    pub(crate) visible: &'a Sequences,
    pub(crate) memory: Option<Memory<'a>>,
}

/// What a backward pass through a stack adds to, beside the weights' gradients.
pub(crate) struct GradientSinks<'a> {
    pub(crate) sums: &'a mut PendingSums,
    /// The gradient of the memory, from the layers that project it for themselves.
    pub(crate) memory: Option<Tensor>,
}

#[derive(Debug, Clone)]
pub(crate) struct AttentionLayer {
    pub(crate) query: Linear,
    pub(crate) key_value: Linear,
    /// In self-attention, both of those as one GEMM.
    joined: Option<Linear>,
    /// In attention to the memory, which of the stack's layers this is.
    layer: usize,
    pub(crate) heads: usize,
    causal: bool,
    dropout: DropoutSite,
}

fn projections(
    layout: &mut Layout,
    name: &str,
    which: &[&str],
    shape: [usize; 2],
    gain: f32,
) -> Linear {
    let names: Vec<_> = which.iter().map(|which| format!("{name}.{which}_proj")).collect();
    Linear::new(layout, &names, shape, [Init::xavier(gain, shape), Init::fan_in(shape[1])])
}

impl AttentionLayer {
    pub(crate) fn to_self(
        layout: &mut Layout,
        name: &str,
        width: usize,
        heads: usize,
        causal: bool,
        dropout: f64,
    ) -> Self {
        let joined = projections(layout, name, &["q", "k", "v"], [width; 2], 0.5f32.sqrt());
        let query = joined.part(layout, 0..width);
        let key_value = joined.part(layout, width..3 * width);
        Self {
            query,
            key_value,
            joined: Some(joined),
            layer: 0,
            heads,
            causal,
            dropout: DropoutSite::new(layout, dropout),
        }
    }

    pub(crate) fn to_memory(
        layout: &mut Layout,
        name: &str,
        layer: usize,
        [width, memory_width]: [usize; 2],
        heads: usize,
        dropout: f64,
    ) -> Self {
        // fairseq lowers the gain only where all three projections are square.
        let gain = if width == memory_width { 0.5f32.sqrt() } else { 1.0 };
        let query = projections(layout, name, &["q"], [width; 2], gain);
        let key_value = projections(layout, name, &["k", "v"], [width, memory_width], gain);
        Self {
            query,
            key_value,
            joined: None,
            layer,
            heads,
            causal: false,
            dropout: DropoutSite::new(layout, dropout),
        }
    }

    /// The projection out of the attention called `name`.
    pub(crate) fn output(layout: &mut Layout, name: &str, width: usize) -> Linear {
        let inits = [Init::xavier(1.0, [width; 2]), Init::Constant(0.0)];
        Linear::new(layout, &[format!("{name}.out_proj")], [width; 2], inits)
    }

    pub(crate) fn attends_to_self(&self) -> bool {
        self.joined.is_some()
    }

    /// For a step of self-attention: its queries, and the `cache` with its keys and values appended.
    pub(crate) fn project_and_cache(
        &self,
        parameters: &Parameters,
        input: &Tensor,
        cache: &mut KeyValueCache,
    ) -> Result<(Tensor, Tensor)> {
        // The CPU has only the joined weight packed.
        if let Some(joined) = self.joined
            && input.device().is_cpu()
        {
            let width = input.dim(1)?;
            let all = joined.forward(parameters, input)?;
            return Ok((
                all.narrow(1, 0, width)?,
                cache.append(&all.narrow(1, width, 2 * width)?)?,
            ));
        }
        let Linear { weight, bias, .. } = self.key_value;
        let cache = if self.key_value.has_adapters() {
            cache.append(&self.key_value.forward(parameters, input)?)?
        } else {
            cache.append_linear(input, &parameters[weight], &parameters[bias])?
        };
        Ok((self.query.forward(parameters, input)?, cache))
    }

    fn operation<'a>(&self, pass: Pass<'_>, context: Context<'a>) -> Attention<'a> {
        let Context { rows, visible, memory } = context;
        let keys = if self.attends_to_self() { visible } else { required(memory).rows };
        let dropout = self.dropout.at(pass, Some(rows));
        Attention { queries: rows, keys, heads: self.heads, causal: self.causal, dropout }
    }

    /// The `[rows, memory rows]` weights of one sentence, averaged over the heads. The fused kernels
    /// never hold them.
    pub(super) fn weights(
        &self,
        pass: Pass<'_>,
        input: &Tensor,
        context: Context<'_>,
    ) -> Result<Tensor> {
        let queries = self.query.forward(pass.parameters, input)?;
        let width = queries.dim(1)?;
        let keys = self.key_value.forward(pass.parameters, required(context.memory).states)?;
        let by_head = |rows: Tensor| {
            let rows = rows.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.narrow(1, 0, width)?;
            rows.reshape(((), self.heads, width / self.heads))?.transpose(0, 1)?.contiguous()
        };
        let scale = ((width / self.heads) as f64).powf(-0.5);
        let scores = (by_head(queries)?.matmul(&by_head(keys)?.t()?)? * scale)?;
        Ok(candle_nn::ops::softmax_last_dim(&scores)?.mean(0)?)
    }

    fn project(&self, pass: Pass<'_>, memory: Memory<'_>) -> Result<Tensor> {
        match memory.projected {
            Some(projected) => projected.of_layer(self.layer),
            None => self.key_value.forward(pass.parameters, memory.states),
        }
    }

    pub(super) fn forward(
        &self,
        pass: Pass<'_>,
        input: &Tensor,
        context: Context<'_>,
    ) -> Result<Attended> {
        let projections = match self.joined {
            Some(joined) => Projections::Joined(joined.forward(pass.parameters, input)?),
            None => Projections::Apart {
                queries: self.query.forward(pass.parameters, input)?,
                keys_and_values: self.project(pass, required(context.memory))?,
            },
        };
        Ok(self.operation(pass, context).forward(projections)?)
    }

    /// The input's gradient is added to `add_to`, if given.
    pub(super) fn backward(
        &self,
        pass: Pass<'_>,
        (input, attended): (&Tensor, Attended),
        context: Context<'_>,
        gradient: Tensor,
        add_to: Option<Tensor>,
        sinks: &mut GradientSinks<'_>,
    ) -> Result<Tensor> {
        let parameters = pass.parameters;
        let memory = if self.attends_to_self() { None } else { context.memory };
        let projected = memory.and_then(|memory| memory.projected);
        let targets = AttentionGradients {
            biases: match self.joined {
                Some(joined) => Projections::Joined(&parameters[joined.bias]),
                None => Projections::Apart {
                    queries: &parameters[self.query.bias],
                    keys_and_values: &parameters[self.key_value.bias],
                },
            },
            keys_and_values: projected.map(|all| all.gradient_of_layer(self.layer)).transpose()?,
            sums: sinks.sums,
        };
        let gradient = match self.operation(pass, context).backward(attended, &gradient, targets)? {
            Projections::Joined(all) => all,
            Projections::Apart { queries, keys_and_values } => {
                if projected.is_none() {
                    let states = required(memory).states;
                    let earlier = sinks.memory.take();
                    sinks.memory = Some(self.key_value.backward_without_bias(
                        parameters,
                        states,
                        &keys_and_values,
                        earlier,
                    )?);
                }
                queries
            }
        };
        self.joined
            .unwrap_or(self.query)
            .backward_without_bias(parameters, input, &gradient, add_to)
    }
}

fn required(memory: Option<Memory<'_>>) -> Memory<'_> {
    memory.expect("a decoder is given the encoder's output")
}
