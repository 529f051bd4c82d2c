//! A stack of residual sublayers.
//!
//! Every sublayer ends in the same fused step: bias, dropout, residual, norm. Post-norm gives that
//! step the sublayer's own norm and carries its output on as the residual. Pre-norm gives it the
//! norm of the sublayer that follows, and carries on the sum.

use std::ops::Range;

use candle_core::Tensor;
use ferroseq_kernels::{Activated, AddNorm, Attended, Branch, Normed, PendingSums, Sequences};

use super::{
    AttentionLayer, Context, DropoutSite, FeedForward, GradientSinks, LayerNorm, Linear, Pass,
};
use crate::Result;

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "a model has a few dozen")]
pub(crate) enum Body {
    Attention(AttentionLayer),
    FeedForward(FeedForward),
}

#[derive(Debug, Clone)]
pub(crate) struct Sublayer {
    pub(crate) body: Body,
    /// Projects the body's result back to the stack's width.
    pub(crate) output: Linear,
    pub(crate) dropout: DropoutSite,
    pub(crate) norm: LayerNorm,
}

#[derive(Debug)]
pub(crate) struct Stack {
    pub(crate) sublayers: Vec<Sublayer>,
    /// Which of the layout's layers these are.
    pub(super) layers: Range<usize>,
    /// Whether only each layer's input is kept, and the backward pass runs the layer again.
    pub(super) recomputes: bool,
    pub(crate) pre_norm: bool,
    /// Only a pre-norm stack has one, and old ones do not.
    pub(crate) closing_norm: Option<LayerNorm>,
}

/// What passes from one sublayer to the next. In post-norm the two are one tensor.
#[derive(Clone)]
struct Carried {
    residual: Tensor,
    input: Tensor,
}

enum BodyTape {
    Attention(Attended),
    FeedForward(Activated),
}

struct SublayerTape {
    input: Tensor,
    body: BodyTape,
    result: Tensor,
    normed: Normed,
}

enum LayerTape {
    Whole(Vec<SublayerTape>),
    Start(Carried),
}

/// What a stack's backward pass needs.
pub(crate) struct StackTape {
    opening: Option<Normed>,
    layers: Vec<LayerTape>,
}

/// The gradients that pass from one sublayer back to the one before.
struct Returned {
    input: Tensor,
    /// In pre-norm, that of the residual.
    bypass: Option<Tensor>,
}

impl Stack {
    /// The norm that a pre-norm stack applies before sublayer `index`, or at its end.
    fn norm_before(&self, index: usize) -> Option<LayerNorm> {
        self.sublayers.get(index).map(|sublayer| sublayer.norm).or(self.closing_norm)
    }

    fn opening_norm(&self) -> Option<LayerNorm> {
        if self.pre_norm { self.norm_before(0) } else { None }
    }

    fn ending<'a>(&self, index: usize, pass: Pass<'a>, rows: Option<&'a Sequences>) -> AddNorm<'a> {
        let sublayer = &self.sublayers[index];
        let norm = if self.pre_norm { self.norm_before(index + 1) } else { Some(sublayer.norm) };
        let branch = Branch {
            bias: &pass.parameters[sublayer.output.bias],
            dropout: sublayer.dropout.at(pass, rows),
        };
        AddNorm { branch: Some(branch), norm: norm.map(|norm| norm.of(pass.parameters)) }
    }

    /// The projections of the memory that may run as one. A stack that recomputes has none, since it
    /// would then hold every layer's at once.
    pub(crate) fn memory_projections(&self) -> Vec<Linear> {
        let of_sublayer = |sublayer: &Sublayer| match &sublayer.body {
            Body::Attention(layer) if !layer.attends_to_self() => Some(layer.key_value),
            _ => None,
        };
        if self.recomputes {
            Vec::new()
        } else {
            self.sublayers.iter().filter_map(of_sublayer).collect()
        }
    }

    /// The indices of a layer's sublayers.
    fn sublayers_of(&self, layer: usize) -> Range<usize> {
        let count = self.sublayers.len() / self.layers.len();
        layer * count..(layer + 1) * count
    }

    /// A stack of only these `layers`, as for LayerDrop. It reports its progress by its own count.
    pub(crate) fn only(&self, layers: &[usize]) -> Self {
        let sublayers = layers.iter().flat_map(|&layer| &self.sublayers[self.sublayers_of(layer)]);
        let first = self.layers.start;
        Self {
            sublayers: sublayers.cloned().collect(),
            layers: first..first + layers.len(),
            ..*self
        }
    }

    fn open(&self, pass: Pass<'_>, residual: Tensor) -> Result<(Carried, Option<Normed>)> {
        let opening = self
            .opening_norm()
            .map(|norm| norm.alone(pass.parameters).forward(residual.clone(), None))
            .transpose()?;
        let input = opening.as_ref().map_or(&residual, |normed| &normed.output).clone();
        Ok((Carried { residual, input }, opening))
    }

    /// Ends sublayer `index`, whose body gave `result`.
    fn close(
        &self,
        index: usize,
        pass: Pass<'_>,
        rows: Option<&Sequences>,
        result: &Tensor,
        carried: &mut Carried,
    ) -> Result<Normed> {
        let projected =
            self.sublayers[index].output.forward_without_bias(pass.parameters, result)?;
        let normed = self.ending(index, pass, rows).forward(projected, Some(&carried.residual))?;
        let residual = if self.pre_norm { &normed.sum } else { &normed.output };
        *carried = Carried { residual: residual.clone(), input: normed.output.clone() };
        Ok(normed)
    }

    fn forward_layer(
        &self,
        layer: usize,
        pass: Pass<'_>,
        context: Context<'_>,
        carried: &mut Carried,
    ) -> Result<Vec<SublayerTape>> {
        let run = |index: usize| {
            let input = carried.input.clone();
            let (result, body) = match &self.sublayers[index].body {
                Body::Attention(layer) => layer
                    .forward(pass, &input, context)
                    .map(|attended| (attended.output.clone(), BodyTape::Attention(attended)))?,
                Body::FeedForward(layer) => {
                    layer.forward(pass, &input, Some(context.rows)).map(|activated| {
                        (activated.output.clone(), BodyTape::FeedForward(activated))
                    })?
                }
            };
            let normed = self.close(index, pass, Some(context.rows), &result, carried)?;
            Ok(SublayerTape { input, body, result, normed })
        };
        self.sublayers_of(layer).map(run).collect()
    }

    pub(crate) fn forward(
        &self,
        pass: Pass<'_>,
        input: Tensor,
        context: Context<'_>,
    ) -> Result<(Tensor, StackTape)> {
        self.forward_through(self.layers.len(), pass, input, context)
    }

    /// The same through the first `count` layers.
    pub(crate) fn forward_through(
        &self,
        count: usize,
        pass: Pass<'_>,
        input: Tensor,
        context: Context<'_>,
    ) -> Result<(Tensor, StackTape)> {
        let (mut carried, opening) = self.open(pass, input)?;
        let mut layers = Vec::new();
        for layer in 0..count {
            let start = self.recomputes.then(|| LayerTape::Start(carried.clone()));
            let whole = self.forward_layer(layer, pass, context, &mut carried)?;
            if pass.dropout_seed().is_some() {
                layers.push(start.unwrap_or(LayerTape::Whole(whole)));
            }
        }
        Ok((carried.input, StackTape { opening, layers }))
    }

    /// A forward pass for decoding, in which `attend` does each sublayer's attention.
    pub(crate) fn step(
        &self,
        pass: Pass<'_>,
        input: Tensor,
        mut attend: impl FnMut(usize, &AttentionLayer, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (mut carried, _) = self.open(pass, input)?;
        for (index, sublayer) in self.sublayers.iter().enumerate() {
            let result = match &sublayer.body {
                Body::Attention(layer) => attend(index, layer, &carried.input)?,
                Body::FeedForward(layer) => layer.forward(pass, &carried.input, None)?.output,
            };
            self.close(index, pass, None, &result, &mut carried)?;
        }
        Ok(carried.input)
    }

    /// The weights with which the last layer attends to the memory, for one sentence.
    pub(crate) fn memory_attention(
        &self,
        pass: Pass<'_>,
        input: Tensor,
        context: Context<'_>,
    ) -> Result<Option<Tensor>> {
        let mut weights = None;
        self.step(pass, input, |_, layer, input| {
            if !layer.attends_to_self() {
                weights = Some(layer.weights(pass, input, context)?);
            }
            Ok(layer.forward(pass, input, context)?.output)
        })?;
        Ok(weights)
    }

    fn backward_sublayer(
        &self,
        index: usize,
        pass: Pass<'_>,
        context: Context<'_>,
        saved: SublayerTape,
        later: Returned,
        sinks: &mut GradientSinks<'_>,
    ) -> Result<Returned> {
        let sublayer = &self.sublayers[index];
        let rows = Some(context.rows);
        let ended = self.ending(index, pass, rows).backward(
            saved.normed,
            later.input,
            later.bypass.as_ref(),
            sinks.sums,
        )?;
        let inner = sublayer.output.backward_without_bias(
            pass.parameters,
            &saved.result,
            &ended.input,
            None,
        )?;
        drop((saved.result, ended.input, later.bypass));
        // In post-norm the residual is the body's input, so the two gradients add up.
        let (add_to, bypass) =
            if self.pre_norm { (None, Some(ended.sum)) } else { (Some(ended.sum), None) };
        let input = match (&sublayer.body, saved.body) {
            (Body::Attention(layer), BodyTape::Attention(attended)) => {
                layer.backward(pass, (&saved.input, attended), context, inner, add_to, sinks)?
            }
            (Body::FeedForward(layer), BodyTape::FeedForward(activated)) => {
                layer.backward(pass, (&saved.input, activated), rows, inner, add_to, sinks.sums)?
            }
            _ => unreachable!("the tape is this stack's"),
        };
        Ok(Returned { input, bypass })
    }

    /// Returns the gradients of the input and, if any sublayer projected it, of the memory.
    pub(crate) fn backward(
        &self,
        pass: Pass<'_>,
        tape: StackTape,
        context: Context<'_>,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<(Tensor, Option<Tensor>)> {
        if tape.layers.len() != self.layers.len() {
            Err(candle_core::Error::msg("an inference pass keeps nothing for a backward pass"))?;
        }
        let report = |first: usize, sums: &mut PendingSums| {
            let Some(report) = pass.on_layers_done else { return Ok(()) };
            sums.flush()?;
            report(self.layers.start + first)
        };
        let mut sinks = GradientSinks { sums, memory: None };
        let mut returned = Returned { input: gradient, bypass: None };
        for (layer, kept) in tape.layers.into_iter().enumerate().rev() {
            let whole = match kept {
                LayerTape::Whole(whole) => whole,
                LayerTape::Start(mut carried) => {
                    self.forward_layer(layer, pass, context, &mut carried)?
                }
            };
            for (index, saved) in self.sublayers_of(layer).zip(whole).rev() {
                returned =
                    self.backward_sublayer(index, pass, context, saved, returned, &mut sinks)?;
            }
            // In pre-norm, this layer's first norm gets its gradient from the layer before.
            report(layer + 1, sinks.sums)?;
        }
        let Returned { mut input, bypass } = returned;
        if let Some((norm, normed)) = self.opening_norm().zip(tape.opening) {
            input = norm
                .alone(pass.parameters)
                .backward(normed, input, bypass.as_ref(), sinks.sums)?
                .input;
        }
        report(0, sinks.sums)?;
        Ok((input, sinks.memory))
    }
}
