//! AV-HuBERT's ResNet-18: a stem that sees five frames, and then each frame by itself.

use candle_core::Tensor;
use ferroseq_kernels::{
    ChannelNorm, Grid, Moments, Nonlinearity, PendingSums, PoolTape, Window, average_pool,
    blend_into, max_pool, pool_backward,
};

use super::convolution::Conv;
use crate::layers::LayerNorm;
use crate::weights::{Init, WeightId};
use crate::{Layout, Parameters, Pass, Result};

/// The width of its output.
pub(super) const RESNET_WIDTH: usize = 512;
/// How many frames the stem sees before and after its own.
pub(super) const STEM_REACH: usize = 2;

const STEM: Window =
    Window { kernel: [2 * STEM_REACH + 1, 7, 7], stride: [1, 2, 2], padding: [STEM_REACH, 3, 3] };
const STEM_POOL: Window = Window::square(3, 2, 1);
const STAGE_WIDTHS: [usize; 4] = [64, 128, 256, RESNET_WIDTH];
/// How far an update moves the running moments.
const MOMENTUM: f32 = 0.1;

/// A convolution, its batch norm, and perhaps a PReLU.
#[derive(Debug)]
struct Unit {
    conv: Conv,
    affine: LayerNorm,
    running_mean: WeightId,
    running_variance: WeightId,
    slopes: Option<WeightId>,
}

/// All that a unit's output is worked out from, in the forward pass and again in the backward pass.
struct UnitTape {
    grids: [Grid; 2],
    convolved: Tensor,
    moments: Moments,
}

impl Unit {
    fn new(layout: &mut Layout, conv: Conv, norm: &str, prelu: Option<&str>, width: usize) -> Self {
        Self {
            conv,
            affine: LayerNorm::new(layout, norm, width),
            running_mean: layout.add_buffer(format!("{norm}.running_mean"), width, 0.0),
            running_variance: layout.add_buffer(format!("{norm}.running_var"), width, 1.0),
            slopes: prelu
                .map(|name| layout.add(format!("{name}.weight"), &[width], Init::Constant(0.25))),
        }
    }

    /// In training it also notes how the running moments should move, where their gradients would be.
    /// A norm whose moments are frozen uses those.
    fn convolve(&self, pass: Pass<'_>, input: &Tensor, grid: Grid) -> Result<UnitTape> {
        let convolution = self.conv.on(pass.parameters, grid);
        let convolved = convolution.forward(input)?;
        let grids = [grid, convolution.output];
        let mean = &pass.parameters[self.running_mean];
        let variance = &pass.parameters[self.running_variance];
        if pass.dropout_seed().is_none() || mean.is_frozen() {
            return Ok(UnitTape {
                grids,
                convolved,
                moments: Moments::given(mean.value(), variance.value())?,
            });
        }
        let moments = Moments::of(&convolved, 1)?;
        let rows = convolution.output.rows();
        let unbiased = rows as f32 / (rows - 1).max(1) as f32;
        for (running, measured, scale) in
            [(mean, &moments.means, 1.0), (variance, &moments.variances, unbiased)]
        {
            blend_into(&measured.flatten_all()?, running.gradient()?, 1.0, MOMENTUM * scale)?;
            blend_into(running.value(), running.gradient()?, 1.0, -MOMENTUM)?;
        }
        Ok(UnitTape { grids, convolved, moments })
    }

    fn norm<'a>(
        &self,
        parameters: &'a Parameters,
        tape: &'a UnitTape,
        residual: Option<&'a Tensor>,
    ) -> ChannelNorm<'a> {
        let ferroseq_kernels::Norm { weight, bias } = self.affine.of(parameters);
        let nonlinearity = self
            .slopes
            .map_or(Nonlinearity::Identity, |slopes| Nonlinearity::Prelu(&parameters[slopes]));
        ChannelNorm { weight, bias: Some(bias), moments: &tape.moments, residual, nonlinearity }
    }

    fn output(
        &self,
        parameters: &Parameters,
        tape: &UnitTape,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        Ok(self.norm(parameters, tape, residual).forward(&tape.convolved)?)
    }

    /// For a unit without a residual. The input's gradient is added to `add_to`, if given.
    fn backward(
        &self,
        parameters: &Parameters,
        (input, tape): (Tensor, UnitTape),
        gradient: Tensor,
        add_to: Option<Tensor>,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        let gradient =
            self.norm(parameters, &tape, None).backward(&tape.convolved, gradient, sums)?.values;
        Ok(self.conv.on(parameters, tape.grids[0]).backward(input, &gradient, add_to, sums)?)
    }
}

#[derive(Debug)]
struct Block {
    first: Unit,
    second: Unit,
    /// Where the block halves the picture, what its input goes through before it is added.
    downsample: Option<Unit>,
}

struct BlockTape {
    input: Tensor,
    first: UnitTape,
    second: UnitTape,
    downsample: Option<UnitTape>,
}

impl Block {
    fn new(layout: &mut Layout, name: &str, inputs: usize, width: usize) -> Self {
        let stride = if inputs == width { 1 } else { 2 };
        let mut unit =
            |[conv, norm]: [&str; 2], prelu: Option<&str>, inputs: usize, window: Window| {
                let init = Init::Normal((2.0 / (width * window.taps()) as f32).sqrt());
                let conv =
                    Conv::new(layout, &format!("{name}.{conv}"), [width, inputs], window, 2, init);
                let prelu = prelu.map(|prelu| format!("{name}.{prelu}"));
                Unit::new(layout, conv, &format!("{name}.{norm}"), prelu.as_deref(), width)
            };
        Self {
            first: unit(["conv1", "bn1"], Some("relu1"), inputs, Window::square(3, stride, 1)),
            second: unit(["conv2", "bn2"], Some("relu2"), width, Window::square(3, 1, 1)),
            downsample: (stride > 1).then(|| {
                unit(["downsample.0", "downsample.1"], None, inputs, Window::square(1, stride, 0))
            }),
        }
    }

    fn shortcut(&self, parameters: &Parameters, tape: &BlockTape) -> Result<Tensor> {
        match self.downsample.as_ref().zip(tape.downsample.as_ref()) {
            Some((unit, tape)) => unit.output(parameters, tape, None),
            None => Ok(tape.input.clone()),
        }
    }

    fn forward(&self, pass: Pass<'_>, input: Tensor, grid: Grid) -> Result<(Tensor, BlockTape)> {
        let parameters = pass.parameters;
        let first = self.first.convolve(pass, &input, grid)?;
        let second = self.second.convolve(
            pass,
            &self.first.output(parameters, &first, None)?,
            first.grids[1],
        )?;
        let downsample =
            self.downsample.as_ref().map(|unit| unit.convolve(pass, &input, grid)).transpose()?;
        let tape = BlockTape { input, first, second, downsample };
        let shortcut = self.shortcut(parameters, &tape)?;
        Ok((self.second.output(parameters, &tape.second, Some(&shortcut))?, tape))
    }

    fn backward(
        &self,
        parameters: &Parameters,
        tape: BlockTape,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<Tensor> {
        let shortcut = self.shortcut(parameters, &tape)?;
        let BlockTape { input, first, second, downsample } = tape;
        let ended = self.second.norm(parameters, &second, Some(&shortcut)).backward(
            &second.convolved,
            gradient,
            sums,
        )?;
        let middle = self.first.output(parameters, &first, None)?;
        let gradient = self.second.conv.on(parameters, second.grids[0]).backward(
            middle,
            &ended.values,
            None,
            sums,
        )?;
        drop((shortcut, second, ended.values));
        let bypass = match (self.downsample.as_ref().zip(downsample), ended.residual) {
            (Some((unit, tape)), Some(bypass)) => {
                Some(unit.backward(parameters, (input.clone(), tape), bypass, None, sums)?)
            }
            (_, bypass) => bypass,
        };
        self.first.backward(parameters, (input, first), gradient, bypass, sums)
    }
}

#[derive(Debug)]
pub(super) struct Resnet {
    stem: Unit,
    blocks: Vec<Block>,
}

pub(super) struct ResnetTape {
    pictures: Tensor,
    stem: UnitTape,
    stem_pool: PoolTape,
    blocks: Vec<BlockTape>,
    mean: PoolTape,
}

impl Resnet {
    pub(super) fn new(layout: &mut Layout, name: &str) -> Self {
        let mut inputs = STAGE_WIDTHS[0];
        let [conv, norm, prelu] = [0, 1, 2].map(|index| format!("{name}.frontend3D.{index}"));
        let conv = Conv::new(layout, &conv, [inputs, 1], STEM, 3, Init::fan_in(STEM.taps()));
        let stem = Unit::new(layout, conv, &norm, Some(&prelu), inputs);
        let mut blocks = Vec::new();
        for (stage, width) in (1..).zip(STAGE_WIDTHS) {
            for index in 0..2 {
                blocks.push(Block::new(
                    layout,
                    &format!("{name}.trunk.layer{stage}.{index}"),
                    inputs,
                    width,
                ));
                inputs = width;
            }
        }
        Self { stem, blocks }
    }

    /// About how many values training holds at once for a frame of this `side`.
    pub(super) fn activations(side: usize) -> usize {
        80 * side * side
    }

    /// A row for each frame of the `pictures`, which have one channel. Only training has a tape.
    pub(super) fn forward(
        &self,
        pass: Pass<'_>,
        pictures: Tensor,
        grid: Grid,
    ) -> Result<(Tensor, Option<ResnetTape>)> {
        let is_training = pass.dropout_seed().is_some();
        let stem = self.stem.convolve(pass, &pictures, grid)?;
        let (mut values, stem_pool) =
            max_pool(&self.stem.output(pass.parameters, &stem, None)?, stem.grids[1], &STEM_POOL)?;
        let mut grid = STEM_POOL.output(stem.grids[1]);
        let mut blocks = Vec::new();
        for block in &self.blocks {
            let (output, tape) = block.forward(pass, values, grid)?;
            values = output;
            grid = tape.second.grids[1];
            blocks.extend(is_training.then_some(tape));
        }
        let (output, mean) = average_pool(&values, grid, &Window::square(grid.size[2], 1, 0))?;
        Ok((output, is_training.then_some(ResnetTape { pictures, stem, stem_pool, blocks, mean })))
    }

    pub(super) fn backward(
        &self,
        parameters: &Parameters,
        tape: ResnetTape,
        gradient: &Tensor,
        sums: &mut PendingSums,
    ) -> Result<()> {
        let ResnetTape { pictures, stem, stem_pool, blocks, mean } = tape;
        let mut gradient = pool_backward(mean, gradient)?;
        for (block, tape) in self.blocks.iter().zip(blocks).rev() {
            gradient = block.backward(parameters, tape, gradient, sums)?;
        }
        gradient = pool_backward(stem_pool, &gradient)?;
        gradient = self
            .stem
            .norm(parameters, &stem, None)
            .backward(&stem.convolved, gradient, sums)?
            .values;
        Ok(self
            .stem
            .conv
            .on(parameters, stem.grids[0])
            .backward_for_weights(&pictures, &gradient, sums)?)
    }
}
