//! wav2vec 2.0's encoder: positions from a wide grouped convolution, and then a transformer.

use candle_core::Tensor;
use ferroseq_kernels::{
    ChannelNorm, Convolution, Grid, Moments, Nonlinearity, Normed, Parameter, PendingSums,
    Sequences, Window, add_into, dropout, gelu, gelu_backward,
};

use super::row_mask::FirstFrames;
use super::{HubertConfig, SpeechBatch};
use crate::layers::{Context, DropoutSite, LayerNorm, Stack, StackTape};
use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters, Pass, Result, Role};

const POSITIONS: &str = "encoder.pos_conv.0";

/// A convolution under weight norm: each tap's weights are its direction at the length of its gain.
#[derive(Debug)]
struct PositionConv {
    directions: WeightId,
    gains: WeightId,
    bias: WeightId,
    groups: usize,
    taps: usize,
}

struct PositionTape {
    input: Tensor,
    lengths: Moments,
    convolved: Tensor,
}

impl PositionConv {
    fn new(layout: &mut Layout, config: &HubertConfig) -> Self {
        let width = config.width();
        let taps = config.architecture.conv_pos;
        let groups = config.architecture.conv_pos_groups;
        let deviation = (4.0 / (taps * width) as f32).sqrt();
        let shape = [width, width / groups, taps];
        let gains_name = format!("{POSITIONS}.weight_g");
        // PyTorch starts a gain at its direction's length, which hardly differs from this.
        let length = deviation * ((shape[0] * shape[1]) as f32).sqrt();
        let conv = Self {
            bias: layout.add(format!("{POSITIONS}.bias"), &[width], Init::Constant(0.0)),
            gains: layout.add(gains_name.clone(), &[1, 1, taps], Init::Constant(length)),
            directions: layout.add(
                format!("{POSITIONS}.weight_v"),
                &shape,
                Init::Normal(deviation),
            ),
            groups,
            taps,
        };
        layout.set_role(&gains_name, Role::Vector).expect("it has just been declared");
        conv
    }

    /// The directions, with a column for each tap.
    fn by_tap(&self, directions: &Tensor) -> Result<Tensor> {
        Ok(directions.reshape(((), self.taps))?)
    }

    fn weight_norm<'a>(&self, parameters: &'a Parameters, lengths: &'a Moments) -> ChannelNorm<'a> {
        let weight = &parameters[self.gains];
        ChannelNorm {
            weight,
            bias: None,
            moments: lengths,
            residual: None,
            nonlinearity: Nonlinearity::Identity,
        }
    }

    /// An even kernel has one more place than there are frames, and the last is dropped.
    fn convolution<'a>(
        &self,
        parameters: &'a Parameters,
        weight: &'a Parameter,
        grid: Grid,
    ) -> Convolution<'a> {
        Convolution {
            weight,
            bias: Some(&parameters[self.bias]),
            groups: self.groups,
            window: Window::along_sequence(self.taps, 1, self.taps / 2),
            input: grid,
            output: grid,
        }
    }

    /// The backward pass computes it again, since it is as large as a layer's activations.
    fn weight(&self, parameters: &Parameters, lengths: &Moments) -> Result<Tensor> {
        let directions = parameters[self.directions].value();
        let weight = self.weight_norm(parameters, lengths).forward(&self.by_tap(directions)?)?;
        Ok(weight.reshape(directions.shape())?)
    }

    /// The input plus its positions.
    fn forward(
        &self,
        parameters: &Parameters,
        input: Tensor,
        grid: Grid,
    ) -> Result<(Tensor, PositionTape)> {
        let lengths = Moments::of_lengths(&self.by_tap(parameters[self.directions].value())?)?;
        let weight = Parameter::for_inference(self.weight(parameters, &lengths)?, None);
        let convolved = self.convolution(parameters, &weight, grid).forward(&input)?;
        let output = gelu(&convolved)?;
        add_into(&input, &output)?;
        Ok((output, PositionTape { input, lengths, convolved }))
    }

    fn backward(
        &self,
        parameters: &Parameters,
        tape: PositionTape,
        grid: Grid,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        let PositionTape { input, lengths, convolved } = tape;
        let weight = self.weight(parameters, &lengths)?;
        let weight = Parameter::trainable(weight.clone(), None, weight.zeros_like()?);
        let of_convolved =
            gelu_backward(&convolved, ferroseq_kernels::copy_as(&gradient, gradient.dtype())?)?;
        let result = self.convolution(parameters, &weight, grid).backward(
            input,
            &of_convolved,
            Some(gradient),
            sums,
        )?;
        let directions = &parameters[self.directions];
        let of_weight = self.by_tap(weight.gradient()?)?;
        let passed = self.weight_norm(parameters, &lengths).backward(
            &self.by_tap(directions.value())?,
            of_weight,
            sums,
        )?;
        if !directions.is_frozen() {
            add_into(&passed.values, &self.by_tap(directions.gradient()?)?)?;
        }
        Ok(result)
    }
}

#[derive(Debug)]
pub(super) struct Encoder {
    positions: PositionConv,
    /// That of a post-norm encoder. A pre-norm one has it at its end.
    opening_norm: Option<LayerNorm>,
    dropout: DropoutSite,
    stack: Stack,
}

pub(super) struct EncoderTape {
    positions: PositionTape,
    real: FirstFrames,
    rows: Sequences,
    opened: Option<Normed>,
    stack: StackTape,
}

fn grid_of(batch: &SpeechBatch) -> Grid {
    Grid::of_sequences(batch.ids.len(), batch.frames)
}

fn context(rows: &Sequences) -> Context<'_> {
    Context { rows, visible: rows, memory: None }
}

impl Encoder {
    pub(super) fn new(layout: &mut Layout, config: &HubertConfig) -> Self {
        let positions = PositionConv::new(layout, config);
        let mut stack = config.architecture.shape.stack(layout, &config.style, "encoder", None);
        let mut opening_norm = Some(LayerNorm::new(layout, "encoder.layer_norm", config.width()));
        if config.architecture.layer_norm_first {
            stack.pre_norm = true;
            stack.closing_norm = opening_norm.take();
        }
        // As in BERT.
        layout.reinitialize(|name| {
            match name.strip_prefix("encoder.layers.")?.rsplit_once('.')? {
                (layer, _) if layer.ends_with("norm") => None,
                (_, "bias") => Some(Init::Constant(0.0)),
                _ => Some(Init::Normal(0.02)),
            }
        });
        Self {
            positions,
            opening_norm,
            dropout: DropoutSite::new(layout, config.style.dropout),
            stack,
        }
    }

    /// The states of the real frames. The `input` has every frame, with zeros for padding.
    pub(super) fn forward(
        &self,
        pass: Pass<'_>,
        batch: &SpeechBatch,
        input: Tensor,
        has_closing_norm: bool,
    ) -> Result<(Tensor, EncoderTape)> {
        let device = &pass.parameters.compute().device;
        let real = FirstFrames::new(batch.frames, &batch.real_frames, device)?;
        let rows = Sequences::new(
            batch.ids.iter().copied().zip(batch.real_frames.iter().copied()),
            device,
        )?;
        let (values, positions) = self.positions.forward(pass.parameters, input, grid_of(batch))?;
        let values = real.forward(values)?;
        let open = |norm: LayerNorm| norm.alone(pass.parameters).forward(values.clone(), None);
        let opened = self.opening_norm.map(open).transpose()?;
        let values = opened.as_ref().map_or(values, |opened| opened.output.clone());
        let values = dropout(values, self.dropout.at(pass, Some(&rows)))?;
        let mut stack = self.stack.only(&batch.layers);
        if !has_closing_norm {
            stack.closing_norm = None;
        }
        let (states, stack) = stack.forward(pass, values, context(&rows))?;
        Ok((states, EncoderTape { positions, real, rows, opened, stack }))
    }

    pub(super) fn backward(
        &self,
        pass: Pass<'_>,
        batch: &SpeechBatch,
        tape: EncoderTape,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        let EncoderTape { positions, real, rows, opened, stack } = tape;
        // The stack counts only the layers that run. One that does not is done when the next is.
        let layers_done = |first: usize| {
            let after_earlier = first.checked_sub(1).map_or(0, |earlier| batch.layers[earlier] + 1);
            pass.on_layers_done.map_or(Ok(()), |report| report(after_earlier))
        };
        let mut own_pass = pass;
        if pass.on_layers_done.is_some() {
            own_pass.on_layers_done = Some(&layers_done);
        }
        let (gradient, _) = self.stack.only(&batch.layers).backward(
            own_pass,
            stack,
            context(&rows),
            gradient,
            sums,
        )?;
        let mut gradient = dropout(gradient, self.dropout.at(pass, Some(&rows)))?;
        if let Some((norm, opened)) = self.opening_norm.zip(opened) {
            gradient = norm.alone(pass.parameters).backward(opened, gradient, None, sums)?.input;
        }
        self.positions.backward(
            pass.parameters,
            positions,
            grid_of(batch),
            real.backward(gradient)?,
            sums,
        )
    }
}
