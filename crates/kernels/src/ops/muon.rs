//! Muon (Jordan et al., 2024): Nesterov momentum, orthogonalised by Newton-Schulz iterations.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Result, Tensor};

use crate::access::{expect, with_views};
use crate::descriptors::{LEAST_NORM, MuonCoefficients, NEWTON_SCHULZ};
use crate::gpu::{Batches, Gemm, Launch, Operand, WARP};
use crate::memory::{uninit, uninit_like};
use crate::view::Region;
use crate::{Spans, cpu};

/// A GPU takes so many values through the iterations at once, in batched GEMMs.
const BATCH_VALUES: usize = 1 << 24;
/// A grid is at most this high.
const BATCH_MATRICES: usize = u16::MAX as usize;

/// The matrices in the flat buffers, in batches of one shape.
#[derive(Debug)]
pub struct MuonMatrices(Vec<Batch>);

#[derive(Debug)]
struct Batch {
    shape: [usize; 2],
    spans: Spans,
}

impl MuonMatrices {
    /// Each is given by where it starts and by its shape, in the order of the buffers.
    pub fn new(
        matrices: impl IntoIterator<Item = (usize, [usize; 2])>,
        device: &Device,
    ) -> Result<Self> {
        let mut by_shape = BTreeMap::<_, Vec<_>>::new();
        for (start, [rows, columns]) in matrices {
            if rows * columns > 0 {
                by_shape.entry([rows, columns]).or_default().push(start..start + rows * columns);
            }
        }
        let mut batches = Vec::new();
        for (shape, ranges) in by_shape {
            let on_gpu = (BATCH_VALUES / (shape[0] * shape[1])).clamp(1, BATCH_MATRICES);
            for ranges in ranges.chunks(if device.is_cpu() { ranges.len() } else { on_gpu }) {
                batches.push(Batch { shape, spans: Spans::new(ranges.to_vec(), device)? });
            }
        }
        Ok(Self(batches))
    }
}

/// The flat vectors in which the matrices lie.
#[derive(Debug, Clone, Copy)]
pub struct MuonBuffers<'a> {
    /// The f32 weights.
    pub weights: &'a Tensor,
    /// A half-precision copy of them to keep up to date. The iterations run in its type.
    pub half_weights: Option<&'a Tensor>,
    /// The gradients, which are left zero.
    pub gradients: &'a Tensor,
    /// Their running mean.
    pub momentum: &'a Tensor,
}

/// One step of Muon, as `torch.optim.Muon` takes it with `adjust_lr_fn="match_rms_adamw"`.
#[derive(Debug, Clone, Copy)]
pub struct MuonStep {
    /// The learning rate.
    pub learning_rate: f64,
    /// How much of the running mean is kept.
    pub momentum: f64,
    /// The Newton-Schulz iterations.
    pub iterations: usize,
    /// The decoupled weight decay.
    pub weight_decay: f64,
    /// Multiplies the gradients first.
    pub gradient_scale: f64,
}

impl MuonStep {
    fn coefficients(&self, [rows, columns]: [usize; 2]) -> MuonCoefficients {
        // This gives an update about the size of Adam's, so that one rate serves both.
        let scale = 0.2 * (rows.max(columns) as f64).sqrt();
        MuonCoefficients {
            gradient_scale: self.gradient_scale as f32,
            pull: (1.0 - self.momentum) as f32,
            iterations: self.iterations,
            decay: (self.weight_decay * self.learning_rate) as f32,
            step_size: (self.learning_rate * scale) as f32,
        }
    }

    /// Updates the `matrices`, and nothing else in the buffers.
    pub fn apply(&self, matrices: &MuonMatrices, buffers: MuonBuffers<'_>) -> Result<()> {
        let MuonBuffers { weights, half_weights, gradients, momentum } = buffers;
        let length = weights.elem_count();
        for buffer in [weights, gradients, momentum] {
            expect("one of Muon's buffers", buffer, DType::F32, &[length])?;
        }
        let dtype = half_weights.map_or(DType::F32, Tensor::dtype);
        expect("the half weights", half_weights, dtype, &[length])?;
        for batch in &matrices.0 {
            batch.spans.check(length)?;
            let step = self.coefficients(batch.shape);
            if weights.device().is_cpu() {
                batch.step_on_cpu(step, buffers)?;
            } else {
                let directions = batch.directions(step, buffers, dtype)?;
                let updates = batch.orthogonalize(directions, step.iterations)?;
                batch.subtract(step, &updates, buffers)?;
            }
        }
        Ok(())
    }
}

impl Batch {
    fn step_on_cpu(&self, step: MuonCoefficients, buffers: MuonBuffers<'_>) -> Result<()> {
        let writes = [buffers.weights, buffers.gradients, buffers.momentum].map(Some);
        with_views([], writes, |_, [], buffers| {
            let [weights, gradients, momenta] =
                buffers.map(|buffer| self.spans.cut(buffer.into_matrix().into_row(0)));
            cpu::muon::step(step, self.shape, weights, gradients, momenta);
            Ok(())
        })
    }

    fn size(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// A row of blocks for each matrix, few enough for a warp to add up their sums.
    fn launch(&self, dtype: DType) -> Launch {
        let blocks = [self.size().div_ceil(Spans::BLOCK).min(WARP), self.spans.count(), 1];
        Launch { blocks, ..Launch::blocks(dtype, 1) }
    }

    /// Updates the momentum, and returns a row for each matrix: its Nesterov direction, of norm 1.
    fn directions(
        &self,
        step: MuonCoefficients,
        buffers: MuonBuffers<'_>,
        dtype: DType,
    ) -> Result<Tensor> {
        let device = buffers.weights.device();
        let launch = self.launch(dtype);
        let count = self.spans.count();
        // SAFETY: each block of the first kernel writes its sum.
        let squares = unsafe { uninit(count, launch.blocks[0], DType::F32, device)? };
        // SAFETY: the second kernel writes every element.
        let directions = unsafe { uninit(count, self.size(), dtype, device)? };
        let writes = [buffers.gradients, buffers.momentum, &squares, &directions].map(Some);
        with_views([Some(&self.spans.table)], writes, |gpu, [spans], writes| {
            let gpu = gpu.expect("the CPU has its own step");
            let [gradients, momentum, squares, directions] = &writes;
            // SAFETY: the spans lie within the buffers, and each has a row of both outputs.
            unsafe {
                let MuonCoefficients { gradient_scale, pull, .. } = step;
                gpu.muon_momentum(
                    launch,
                    &spans,
                    gradients,
                    momentum,
                    squares,
                    gradient_scale,
                    pull,
                )?;
                gpu.muon_normalize(launch, &spans, gradients, squares, directions, LEAST_NORM)
            }
        })?;
        Ok(directions)
    }

    /// Each iteration is `X = (a + b G + c G²) X`, where `G` is the smaller Gram matrix of `X`.
    fn orthogonalize(&self, mut current: Tensor, iterations: usize) -> Result<Tensor> {
        let [rows, columns] = self.shape;
        let side = rows.min(columns);
        let count = self.spans.count();
        let dtype = current.dtype();
        // SAFETY: a GEMM with beta 0 overwrites each of these before it is read.
        let (mut next, gram, factor) = unsafe {
            let gram = uninit(count, side * side, dtype, current.device())?;
            (uninit_like(&current)?, uninit_like(&gram)?, gram)
        };
        for _ in 0..iterations {
            let writes = [&current, &next, &gram, &factor].map(Some);
            with_views([], writes, |gpu, [], [current, next, gram, factor]| {
                let gpu = gpu.expect("the CPU has its own step");
                let first_of = |all: &Region, [rows, columns]: [usize; 2]| Operand {
                    region: Region { rows, columns, stride: columns, ..*all },
                    transposed: false,
                };
                let product = |lhs: Operand, rhs: Operand, output: Operand| {
                    let step = |of: Operand| of.region.rows * of.region.columns;
                    let batches = Some(Batches {
                        count,
                        lhs_step: step(lhs),
                        rhs_step: step(rhs),
                        output_step: step(output),
                    });
                    Gemm { lhs, rhs, output: output.region, add: false, batches }
                };
                let [x, new_x] = [&current, &next].map(|all| first_of(all, self.shape));
                let [g, f] = [&gram, &factor].map(|all| first_of(all, [side, side]));
                let transposed = Operand { transposed: true, ..x };
                let (first, last) = if rows <= columns {
                    (product(x, transposed, g), product(f, x, new_x))
                } else {
                    (product(transposed, x, g), product(x, f, new_x))
                };
                let [a, b, c] = NEWTON_SCHULZ;
                let launch = Launch::groups(dtype, count, side * side);
                // SAFETY: each buffer holds `count` matrices of its shape, end to end.
                unsafe {
                    gpu.gemm(&first)?;
                    gpu.gemm(&product(g, g, f))?;
                    gpu.muon_polynomial(launch, &gram, &factor, count, side, a, b, c)?;
                    gpu.gemm(&last)
                }
            })?;
            std::mem::swap(&mut current, &mut next);
        }
        Ok(current)
    }

    fn subtract(
        &self,
        step: MuonCoefficients,
        updates: &Tensor,
        buffers: MuonBuffers<'_>,
    ) -> Result<()> {
        let launch = self.launch(updates.dtype());
        let reads = [Some(&self.spans.table), Some(updates)];
        let writes = [Some(buffers.weights), buffers.half_weights];
        with_views(reads, writes, |gpu, [spans, updates], [weights, half]| {
            let gpu = gpu.expect("the CPU has its own step");
            let MuonCoefficients { decay, step_size, .. } = step;
            // SAFETY: the spans lie within the buffers, and each has a row of the updates.
            unsafe {
                gpu.muon_subtract(launch, &spans, &updates, &weights, &half, decay, step_size)
            }
        })
    }
}
