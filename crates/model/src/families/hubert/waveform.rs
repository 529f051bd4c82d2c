//! HuBERT's front end: strided convolutions over the waveform, each with a GELU.
//!
//! Its activations are most of a model's, so only the convolutions' outputs are kept, and not even the
//! first's. That, the norms and the GELUs run again in the backward pass, which costs little.

use candle_core::Tensor;
use ferroseq_kernels::{
    ChannelNorm, Grid, Moments, Nonlinearity, Normed, PendingSums, Window, gelu, gelu_backward,
};

use super::config::WaveformConfig;
use super::convolution::Conv;
use crate::layers::LayerNorm;
use crate::weights::Init;
use crate::{Layout, Parameters, Pass, Result};

pub(super) const WAVEFORM: &str = "feature_extractor";

#[derive(Debug, Clone, Copy)]
enum Norm {
    None,
    /// Of each channel of each clip, over time.
    OverTime(LayerNorm),
    OverChannels(LayerNorm),
}

/// What the backward pass of a block's norm needs.
enum NormTape {
    None,
    OverTime(Moments),
    OverChannels(Normed),
}

#[derive(Debug)]
struct Block {
    conv: Conv,
    norm: Norm,
}

#[derive(Debug)]
pub(super) struct WaveformFrontEnd {
    blocks: Vec<Block>,
}

pub(super) struct WaveformTape {
    waveform: Tensor,
    /// For each block, its input's grid and its convolution's output, if that is kept.
    blocks: Vec<(Grid, Option<Tensor>)>,
}

fn over_time<'a>(
    norm: LayerNorm,
    parameters: &'a Parameters,
    moments: &'a Moments,
) -> ChannelNorm<'a> {
    let ferroseq_kernels::Norm { weight, bias } = norm.of(parameters);
    ChannelNorm {
        weight,
        bias: Some(bias),
        moments,
        residual: None,
        nonlinearity: Nonlinearity::Gelu,
    }
}

impl Block {
    fn activate(
        &self,
        parameters: &Parameters,
        convolved: &Tensor,
        clips: usize,
    ) -> Result<(Tensor, NormTape)> {
        Ok(match self.norm {
            Norm::None => (gelu(convolved)?, NormTape::None),
            Norm::OverTime(norm) => {
                let moments = Moments::of(convolved, clips)?;
                (
                    over_time(norm, parameters, &moments).forward(convolved)?,
                    NormTape::OverTime(moments),
                )
            }
            Norm::OverChannels(norm) => {
                let normed = norm.alone(parameters).forward(convolved.clone(), None)?;
                (gelu(&normed.output)?, NormTape::OverChannels(normed))
            }
        })
    }

    fn activate_backward(
        &self,
        parameters: &Parameters,
        (convolved, tape): (Tensor, NormTape),
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        Ok(match (self.norm, tape) {
            (Norm::OverTime(norm), NormTape::OverTime(moments)) => {
                over_time(norm, parameters, &moments).backward(&convolved, gradient, sums)?.values
            }
            (Norm::OverChannels(norm), NormTape::OverChannels(normed)) => {
                let gradient = gelu_backward(&normed.output, gradient)?;
                norm.alone(parameters).backward(normed, gradient, None, sums)?.input
            }
            _ => gelu_backward(&convolved, gradient)?,
        })
    }
}

impl WaveformFrontEnd {
    pub(super) fn new(layout: &mut Layout, config: &WaveformConfig) -> Self {
        let mut inputs = 1;
        let mut blocks = Vec::new();
        for (index, layer) in config.layers.iter().enumerate() {
            let name = format!("{WAVEFORM}.conv_layers.{index}");
            let fan_in = inputs * layer.kernel;
            let window = Window::along_sequence(layer.kernel, layer.stride, 0);
            let init = Init::Normal((2.0 / fan_in as f32).sqrt());
            let conv =
                Conv::new(layout, &format!("{name}.0"), [layer.channels, inputs], window, 1, init);
            let bias = config.has_bias.then(|| {
                layout.add(format!("{name}.0.bias"), &[layer.channels], Init::fan_in(fan_in))
            });
            let norm = if config.has_layer_norms {
                Norm::OverChannels(LayerNorm::new(layout, &format!("{name}.2.1"), layer.channels))
            } else if index == 0 {
                Norm::OverTime(LayerNorm::new(layout, &format!("{name}.2"), layer.channels))
            } else {
                Norm::None
            };
            blocks.push(Block { conv: conv.with_bias(bias), norm });
            inputs = layer.channels;
        }
        Self { blocks }
    }

    /// The features of a `[clips * samples, 1]` waveform. Only training keeps anything.
    pub(super) fn forward(
        &self,
        pass: Pass<'_>,
        waveform: Tensor,
        mut grid: Grid,
    ) -> Result<(Tensor, WaveformTape)> {
        let mut values = waveform.clone();
        let mut blocks = Vec::new();
        for block in &self.blocks {
            let convolution = block.conv.on(pass.parameters, grid);
            values = convolution.forward(&values)?;
            let is_kept = pass.dropout_seed().is_some() && !blocks.is_empty();
            blocks.push((grid, is_kept.then(|| values.clone())));
            values = block.activate(pass.parameters, &values, grid.items)?.0;
            grid = convolution.output;
        }
        Ok((values, WaveformTape { waveform, blocks }))
    }

    pub(super) fn backward(
        &self,
        parameters: &Parameters,
        tape: WaveformTape,
        mut gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<()> {
        // The convolution whose output `gradient` belongs to, once the last block has been passed.
        let mut later: Option<ferroseq_kernels::Convolution<'_>> = None;
        for (block, (grid, convolved)) in self.blocks.iter().zip(tape.blocks).rev() {
            let convolve_again = || block.conv.on(parameters, grid).forward(&tape.waveform);
            let convolved = convolved.map_or_else(convolve_again, Ok)?;
            let (output, norm_tape) = block.activate(parameters, &convolved, grid.items)?;
            if let Some(later) = later {
                gradient = later.backward(output, &gradient, None, sums)?;
            }
            gradient =
                block.activate_backward(parameters, (convolved, norm_tape), gradient, sums)?;
            later = Some(block.conv.on(parameters, grid));
        }
        Ok(later
            .map_or(Ok(()), |first| first.backward_for_weights(&tape.waveform, &gradient, sums))?)
    }
}
