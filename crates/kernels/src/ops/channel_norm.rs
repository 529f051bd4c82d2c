//! Normalising each channel of a channels-last tensor over its rows, with a residual and an activation
//! in the same pass: batch norm, group norm with a channel to each group, and weight norm.

use candle_core::{DType, Result, Tensor, bail};

use super::sums::{PendingSums, uninit_partials};
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::descriptors::{ChannelActivation, ChannelStatistic};
use crate::gpu::{BLOCK_THREADS, ChannelNormArgument, Launch, team_size};
use crate::memory::{uninit, uninit_like};
use crate::view::View;
use crate::{Parameter, cpu};

/// Four for each of an H100's multiprocessors. Each leaves a row of partial sums.
const MOST_SLABS: usize = 528;

/// What each channel is normalised by. The rows fall into equal segments, each with moments of its own.
#[derive(Debug, Clone)]
pub struct Moments {
    /// `[segments, channels]`, in f32.
    pub means: Tensor,
    /// Likewise. They are biased.
    pub variances: Tensor,
    statistic: ChannelStatistic,
}

/// How a GPU shares out sums down columns: a block has some columns of a slab of one segment's rows.
struct Slabs {
    each_segment: usize,
    team: usize,
    launch: Launch,
}

impl Slabs {
    fn new(shape: &MatrixShape, segments: usize) -> Self {
        let team = team_size(shape.width, BLOCK_THREADS);
        let rounds = (shape.rows / segments * team).div_ceil(BLOCK_THREADS);
        let each_segment = rounds.div_ceil(8).min(MOST_SLABS.div_ceil(segments));
        let mut launch = Launch::blocks(shape.dtype, segments * each_segment);
        launch.blocks[1] = shape.width.div_ceil(8 * team);
        Self { each_segment, team, launch }
    }
}

impl Moments {
    /// Those of so many `segments` of `values`: one for batch norm, and one for each item for group norm.
    pub fn of(values: &Tensor, segments: usize) -> Result<Self> {
        Self::measure(values, segments, ChannelStatistic::Measured)
    }

    /// For weight norm, which divides each column by its length.
    pub fn of_lengths(values: &Tensor) -> Result<Self> {
        Self::measure(values, 1, ChannelStatistic::Length)
    }

    /// Batch norm's running values, which are vectors.
    pub fn given(means: &Tensor, variances: &Tensor) -> Result<Self> {
        let statistic = ChannelStatistic::Given;
        Ok(Self { means: means.unsqueeze(0)?, variances: variances.unsqueeze(0)?, statistic })
    }

    fn measure(values: &Tensor, segments: usize, statistic: ChannelStatistic) -> Result<Self> {
        let shape = matrix_shape("a channel norm's input", values)?;
        let MatrixShape { rows, width, .. } = shape;
        if segments == 0 || !rows.is_multiple_of(segments) {
            bail!("{rows} rows do not fall into {segments} equal segments")
        }
        let slabs = Slabs::new(&shape, segments);
        // SAFETY: each block writes both sums of its columns, and then every moment is written.
        let (partials, means, variances) = unsafe {
            let means = uninit(segments, width, DType::F32, values.device())?;
            let variances = uninit_like(&means)?;
            (uninit_partials(values, slabs.launch.blocks[0], 2 * width)?, means, variances)
        };
        let writes = [partials.as_ref(), Some(&means), Some(&variances)];
        with_views([Some(values)], writes, |gpu, [values], [partials, means, variances]| {
            let Some(gpu) = gpu else {
                cpu::channel_norm::moments(
                    values.matrix(),
                    statistic,
                    means.into_matrix(),
                    variances.into_matrix(),
                );
                return Ok(());
            };
            let Slabs { each_segment, team, launch } = slabs;
            let each_moment =
                Launch::blocks(shape.dtype, (segments * width).div_ceil(BLOCK_THREADS));
            let is_length = statistic == ChannelStatistic::Length;
            let segment_rows = rows / segments;
            // SAFETY: the values are `rows` by `width`, and the others have their slabs or segments.
            unsafe {
                gpu.moment_partials(
                    launch,
                    &values,
                    &partials,
                    segment_rows,
                    width,
                    each_segment,
                    team,
                )?;
                gpu.finish_moments(
                    each_moment,
                    &values,
                    &partials,
                    &means,
                    &variances,
                    segments,
                    segment_rows,
                    width,
                    each_segment,
                    is_length,
                )
            }
        })?;
        Ok(Self { means, variances, statistic })
    }
}

/// What follows a [`ChannelNorm`].
#[derive(Debug, Clone, Copy)]
pub enum Nonlinearity<'a> {
    /// Nothing.
    Identity,
    /// GELU with the error function.
    Gelu,
    /// PReLU, with this slope for each channel.
    Prelu(&'a Parameter),
}

/// `nonlinearity(weight * normalised + bias + residual)`. Nothing is saved: the backward pass takes the
/// same values, and works the rest out again.
#[derive(Debug, Clone, Copy)]
pub struct ChannelNorm<'a> {
    /// A value for each channel, in any shape.
    pub weight: &'a Parameter,
    /// Likewise.
    pub bias: Option<&'a Parameter>,
    /// What the values are normalised by.
    pub moments: &'a Moments,
    /// Of the values' shape.
    pub residual: Option<&'a Tensor>,
    /// The last step.
    pub nonlinearity: Nonlinearity<'a>,
}

/// The results of [`ChannelNorm::backward`].
#[derive(Debug)]
pub struct ChannelNormGradients {
    /// That of the values.
    pub values: Tensor,
    /// That of the residual, if there is one.
    pub residual: Option<Tensor>,
}

/// The values, the means, the variances, the weight, the bias, the slopes and the residual.
type Inputs<T> = [T; 7];

impl<'a> ChannelNorm<'a> {
    fn activation(&self) -> (ChannelActivation, Option<&'a Parameter>) {
        match self.nonlinearity {
            Nonlinearity::Identity => (ChannelActivation::Identity, None),
            Nonlinearity::Gelu => (ChannelActivation::Gelu, None),
            Nonlinearity::Prelu(slopes) => (ChannelActivation::Prelu, Some(slopes)),
        }
    }

    fn checked_inputs(&self, values: &Tensor) -> Result<Inputs<Option<Tensor>>> {
        let MatrixShape { dtype, rows, width } = matrix_shape("a channel norm's input", values)?;
        let Moments { means, variances, .. } = self.moments;
        let segments = means.dim(0)?;
        if !rows.is_multiple_of(segments) {
            bail!("{rows} rows do not fall into {segments} equal segments")
        }
        expect("the means", means, DType::F32, &[segments, width])?;
        expect("the variances", variances, DType::F32, &[segments, width])?;
        expect("a residual", self.residual, dtype, &[rows, width])?;
        let vector = |parameter: Option<&Parameter>| {
            let flat = parameter.map(|parameter| parameter.value().flatten_all()).transpose()?;
            expect("a channel norm's weight", flat.as_ref(), DType::F32, &[width]).map(|()| flat)
        };
        Ok([
            Some(values.clone()),
            Some(means.clone()),
            Some(variances.clone()),
            vector(Some(self.weight))?,
            vector(self.bias)?,
            vector(self.activation().1)?,
            self.residual.cloned(),
        ])
    }

    fn for_cpu<'v>(&self, views: Inputs<View<'v>>) -> cpu::channel_norm::ChannelNorm<'v> {
        let [values, means, variances, weight, bias, slopes, residual] = views;
        cpu::channel_norm::ChannelNorm {
            values: values.matrix(),
            means: means.matrix(),
            variances: variances.matrix(),
            statistic: self.moments.statistic,
            weight: weight.matrix().row(0),
            bias: bias.vector(),
            residual: residual.optional(),
            activation: self.activation().0,
            slopes: slopes.vector(),
        }
    }

    fn for_gpu(&self, views: Inputs<View<'_>>) -> ChannelNormArgument {
        let [values, means, variances, weight, bias, slopes, residual] = views;
        ChannelNormArgument {
            values: values.address,
            residual: residual.address,
            means: means.address,
            variances: variances.address,
            weight: weight.address,
            bias: bias.address,
            slopes: slopes.address,
            rows: values.rows as u32,
            segment_rows: (values.rows / means.rows) as u32,
            width: values.columns as u32,
            activation: self.activation().0 as u32,
            epsilon: self.moments.statistic.epsilon(),
        }
    }

    /// The result, in a new tensor.
    pub fn forward(&self, values: &Tensor) -> Result<Tensor> {
        let inputs = self.checked_inputs(values)?;
        // SAFETY: both kernels store every element of it and read none.
        let output = unsafe { uninit_like(values)? };
        with_views(
            inputs.each_ref().map(Option::as_ref),
            [Some(&output)],
            |gpu, inputs, [output]| {
                let Some(gpu) = gpu else {
                    self.for_cpu(inputs).forward(output.into_matrix());
                    return Ok(());
                };
                let launch = Launch::groups(output.dtype, output.rows, output.columns);
                // SAFETY: the inputs have been checked, and the output is like the values.
                unsafe { gpu.channel_norm(launch, &self.for_gpu(inputs), &output) }
            },
        )?;
        Ok(output)
    }

    /// Adds to the parameters' gradients, given the output's.
    pub fn backward(
        &self,
        values: &Tensor,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<ChannelNormGradients> {
        let inputs = self.checked_inputs(values)?;
        let shape = matrix_shape("a channel norm's input", values)?;
        let MatrixShape { dtype, rows, width } = shape;
        expect("a channel norm's gradient", &gradient, dtype, &[rows, width])?;
        let segments = self.moments.means.dim(0)?;
        let slabs = Slabs::new(&shape, segments);
        // SAFETY: each block writes all three sums of its columns, and then every total is written.
        // Given an output, both kernels store every element of it and read none.
        let (partials, totals, output) = unsafe {
            (
                uninit_partials(values, slabs.launch.blocks[0], 3 * width)?,
                uninit(segments, 3 * width, DType::F32, values.device())?,
                if self.residual.is_some() { Some(uninit_like(values)?) } else { None },
            )
        };
        let writes = [Some(&gradient), output.as_ref(), partials.as_ref(), Some(&totals)];
        let reads = inputs.each_ref().map(Option::as_ref);
        with_views(reads, writes, |gpu, inputs, [gradient, output, partials, totals]| {
            let Some(gpu) = gpu else {
                self.for_cpu(inputs).backward(
                    gradient.into_matrix(),
                    output.into_optional(),
                    totals.into_matrix(),
                );
                return Ok(());
            };
            let norm = &self.for_gpu(inputs);
            let Slabs { each_segment, team, launch } = slabs;
            let each_total = Launch::blocks(dtype, (segments * 3 * width).div_ceil(BLOCK_THREADS));
            let [shift_share, projection_share] = self.moments.statistic.shares(rows / segments);
            // SAFETY: the inputs have been checked, the gradients are like the values, and the sums
            // have their slabs or segments.
            unsafe {
                gpu.channel_norm_partials(launch, norm, &gradient, &partials, each_segment, team)?;
                gpu.sum_slabs(each_total, &partials, &totals, segments, 3 * width, each_segment)?;
                let launch = Launch::groups(dtype, rows, width);
                gpu.channel_norm_backward(
                    launch,
                    norm,
                    &totals,
                    &gradient,
                    &output,
                    shift_share,
                    projection_share,
                )
            }
        })?;
        for (index, parameter) in
            [self.bias, Some(self.weight), self.activation().1].into_iter().enumerate()
        {
            if let Some(total) = parameter.map(Parameter::wanted_gradient).transpose()?.flatten() {
                sums.add_partials(totals.narrow(1, index * width, width)?, &total.flatten_all()?)?;
            }
        }
        Ok(match output {
            Some(values) => ChannelNormGradients { values, residual: Some(gradient) },
            None => ChannelNormGradients { values: gradient, residual: None },
        })
    }
}
