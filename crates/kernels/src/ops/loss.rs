//! The output projection, its loss and their gradients, in chunks of rows, so that the whole of
//! `[tokens, vocabulary]` never exists.

use std::ops::Range;

use candle_core::{DType, Result, Tensor, bail};

use super::copy::add_into;
use super::linear::{Addend, Rhs, add_weight_gradient};
use super::logits::{CLASS_MULTIPLE, OutputLayer};
use super::sums::PendingSums;
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::descriptors::Smoothing;
use crate::gpu::{Launch, WARP};
use crate::memory::{uninit, uninit_like};
use crate::view::ViewMut;
use crate::{ClassRanges, Lookup, Parameter, cpu};

/// Each target gets its smoothed loss and its negative log-likelihood, both in nats, and then 1
/// if it was the likeliest class, else 0.
pub const LOSS_COLUMNS: usize = 3;

// These agree with cuda/loss.cuh.
const MOST_THREADS: usize = 1024;
const KEPT_BYTES: usize = 128;

/// A linear layer followed by cross-entropy with fairseq's label smoothing.
#[derive(Debug, Clone, Copy)]
pub struct OutputLoss<'a> {
    /// `[classes, width]`.
    pub weight: &'a Parameter,
    /// `[classes]`. One that is made for inference is a constant.
    pub bias: Option<&'a Parameter>,
    /// The right class of each row.
    pub targets: &'a Lookup,
    /// The probability that is spread over the other classes.
    pub label_smoothing: f32,
}

/// What R-Drop makes of two passes.
#[derive(Debug)]
pub struct RDropLosses {
    /// `[rows, LOSS_COLUMNS]`: the mean of the two passes'. The loss has half of alpha times the
    /// divergence added.
    pub losses: Tensor,
    /// `[rows, 1]`: the mean of the two KL divergences, in nats.
    pub divergences: Tensor,
    /// Those of each pass's hidden states.
    pub gradients: [Tensor; 2],
}

/// Some rows, with the logits that each pass gives them.
struct Chunk<'a, const PASSES: usize> {
    rows: Range<usize>,
    logits: [Tensor; PASSES],
    /// The elements from one row of logits to the next.
    stride: usize,
    classes: usize,
    ids: &'a [u32],
    targets: Tensor,
    ranges: Option<Tensor>,
    smoothing: Smoothing,
}

/// A chunk should stay in the last cache.
fn cpu_chunk_rows(rows: usize, classes: usize) -> usize {
    (((1 << 21) / classes / 192).max(1) * 192).min(rows)
}

/// A chunk should fill the card, the last one too.
fn gpu_chunk_rows(rows: usize, classes: usize) -> usize {
    let most = ((1 << 27) / classes / 64).max(3) * 64;
    rows.div_ceil(rows.div_ceil(most).max(1)).next_multiple_of(8).min(rows)
}

impl OutputLoss<'_> {
    /// The `[rows, LOSS_COLUMNS]` losses of `hidden`, in f32.
    pub fn forward(&self, hidden: &Tensor) -> Result<Tensor> {
        self.forward_within(hidden, None)
    }

    /// The losses, and the gradient of `scale` times their sum with respect to `hidden`. The
    /// parameters' gradients are added to.
    pub fn forward_backward(&self, hidden: &Tensor, scale: f32) -> Result<(Tensor, Tensor)> {
        self.forward_backward_within(hidden, None, scale)
    }

    /// On a GPU and without smoothing, each row may have a softmax over only some of the classes.
    #[doc(hidden)]
    pub fn forward_within(&self, hidden: &Tensor, ranges: Option<&ClassRanges>) -> Result<Tensor> {
        let layer = OutputLayer::new(self.weight, self.bias, hidden)?;
        // SAFETY: the chunks cover every row, and the kernels store a row's three columns.
        let losses = unsafe { uninit(hidden.dim(0)?, LOSS_COLUMNS, DType::F32, hidden.device())? };
        self.for_each_chunk(&layer, [hidden], ranges, |chunk| chunk.cross_entropy(None, &losses))?;
        Ok(losses)
    }

    /// Likewise.
    #[doc(hidden)]
    pub fn forward_backward_within(
        &self,
        hidden: &Tensor,
        ranges: Option<&ClassRanges>,
        scale: f32,
    ) -> Result<(Tensor, Tensor)> {
        // SAFETY: the chunks cover every row, and the kernels store a row's three columns.
        let losses = unsafe { uninit(hidden.dim(0)?, LOSS_COLUMNS, DType::F32, hidden.device())? };
        let [gradient] = self
            .differentiate([hidden], ranges, |chunk| chunk.cross_entropy(Some(scale), &losses))?;
        Ok((losses, gradient))
    }

    /// The same for R-Drop (Liang et al., 2021): two passes over the same targets, which `alpha`
    /// draws towards each other.
    #[doc(hidden)]
    pub fn forward_backward_twice(
        &self,
        hidden: [&Tensor; 2],
        ranges: Option<&ClassRanges>,
        alpha: f32,
        scale: f32,
    ) -> Result<RDropLosses> {
        let rows = hidden[0].dim(0)?;
        let device = hidden[0].device();
        // SAFETY: the chunks cover every row, and the kernels store all of a row's columns in both.
        let (losses, divergences) = unsafe {
            (uninit(rows, LOSS_COLUMNS, DType::F32, device)?, uninit(rows, 1, DType::F32, device)?)
        };
        let gradients = self.differentiate(hidden, ranges, |chunk| {
            chunk.rdrop(alpha, scale, &losses, &divergences)
        })?;
        Ok(RDropLosses { losses, divergences, gradients })
    }

    /// Passes back the gradients that `loss` leaves in the place of each chunk's logits.
    fn differentiate<const PASSES: usize>(
        &self,
        hidden: [&Tensor; PASSES],
        ranges: Option<&ClassRanges>,
        loss: impl Fn(&Chunk<'_, PASSES>) -> Result<()>,
    ) -> Result<[Tensor; PASSES]> {
        let layer = OutputLayer::new(self.weight, self.bias, hidden[0])?;
        let backward = Rhs::for_rows(hidden[0].dim(0)?, &layer.weight, false)?;
        let total = self.weight.wanted_gradient()?;
        let classes = self.weight.value().dim(0)?;
        let padded_total = total
            .filter(|total| layer.weight.dims() != total.dims())
            .map(|total| Tensor::zeros(layer.weight.shape(), DType::F32, total.device()))
            .transpose()?;
        let bias = self.bias.filter(|bias| !bias.is_for_inference() && !bias.is_frozen());
        // SAFETY: the chunks cover every row, and a GEMM with beta 0 overwrites each chunk's rows.
        let gradients = try_each(|pass| unsafe { uninit_like(hidden[pass]) })?;
        PendingSums::scope(|sums| {
            self.for_each_chunk(&layer, hidden, ranges, |chunk| {
                loss(chunk)?;
                for (pass, logit_gradient) in chunk.logits.iter().enumerate() {
                    let gradient = chunk.part(&gradients[pass])?;
                    backward.gemm(logit_gradient, false, Addend::Nothing, &gradient)?;
                    if let Some(total) = padded_total.as_ref().or(total) {
                        add_weight_gradient(&chunk.part(hidden[pass])?, logit_gradient, total)?;
                    }
                    if let Some(bias) = bias {
                        sums.add_columns(&logit_gradient.narrow(1, 0, classes)?, bias.gradient()?)?;
                    }
                }
                Ok(())
            })
        })?;
        if let Some((padded, total)) = padded_total.zip(total) {
            add_into(&padded.narrow(0, 0, classes)?, total)?;
        }
        Ok(gradients)
    }

    fn for_each_chunk<const PASSES: usize>(
        &self,
        layer: &OutputLayer,
        hidden: [&Tensor; PASSES],
        ranges: Option<&ClassRanges>,
        mut use_chunk: impl FnMut(&Chunk<'_, PASSES>) -> Result<()>,
    ) -> Result<()> {
        let MatrixShape { dtype, rows, width } = matrix_shape("the hidden states", hidden[0])?;
        for states in hidden {
            expect("a pass's hidden states", states, dtype, &[rows, width])?;
        }
        let classes = self.weight.value().dim(0)?;
        let device = hidden[0].device();
        let targets = self.targets.checked(rows, classes)?;
        if ranges.is_some() && (device.is_cpu() || self.label_smoothing != 0.0) {
            bail!("only a GPU's loss without smoothing takes ranges of classes")
        }
        let ranges = ranges.map(|ranges| ranges.checked(self.targets, classes)).transpose()?;
        let on_each = f64::from(self.label_smoothing) / (classes.max(2) - 1) as f64;
        let on_target = 1.0 - f64::from(self.label_smoothing) - on_each;
        let smoothing = Smoothing { on_target: on_target as f32, on_each: on_each as f32 };

        let chunk_rows = if device.is_cpu() {
            cpu_chunk_rows(rows, PASSES * classes)
        } else {
            gpu_chunk_rows(rows, PASSES * classes)
        };
        let stride = classes.next_multiple_of(CLASS_MULTIPLE);
        let buffers: [Tensor; PASSES] = try_each(|_| {
            // SAFETY: each chunk's GEMM overwrites the rows that the chunk then reads. The CPU's padding
            // columns are never written, but are in no view, and the buffer goes only to kernels.
            let padded = unsafe { uninit(chunk_rows, stride, dtype, device)? };
            padded.narrow(1, 0, layer.weight.dim(0)?)
        })?;
        for start in (0..rows).step_by(chunk_rows.max(1)) {
            let rows = start..rows.min(start + chunk_rows);
            let part = |whole: &Tensor| whole.narrow(0, start, rows.len());
            let logits = try_each(|pass| {
                let logits = buffers[pass].narrow(0, 0, rows.len())?;
                layer.forward_into(&part(hidden[pass])?, &logits)?;
                Ok(logits)
            })?;
            use_chunk(&Chunk {
                logits,
                stride,
                classes,
                ids: &self.targets.ids()[rows.clone()],
                targets: part(targets)?,
                ranges: ranges.as_ref().map(part).transpose()?,
                smoothing,
                rows,
            })?;
        }
        Ok(())
    }
}

/// A tensor for each pass.
fn try_each<const PASSES: usize>(
    make: impl FnMut(usize) -> Result<Tensor>,
) -> Result<[Tensor; PASSES]> {
    let tensors = (0..PASSES).map(make).collect::<Result<Vec<_>>>()?;
    Ok(tensors.try_into().expect("there is one for each pass"))
}

impl<const PASSES: usize> Chunk<'_, PASSES> {
    fn part(&self, whole: &Tensor) -> Result<Tensor> {
        whole.narrow(0, self.rows.start, self.rows.len())
    }
}

impl Chunk<'_, 1> {
    /// Fills its rows of `losses`. Given a scale, it turns the logits into their gradient.
    fn cross_entropy(&self, gradient_scale: Option<f32>, losses: &Tensor) -> Result<()> {
        let reads = [Some(&self.targets), self.ranges.as_ref()];
        let writes = [Some(&self.logits[0]), Some(&self.part(losses)?)];
        with_views(reads, writes, |gpu, [targets, ranges], [logits, losses]| {
            let Some(gpu) = gpu else {
                let [logits, losses] = [logits, losses].map(ViewMut::into_matrix);
                cpu::loss::cross_entropy(logits, self.ids, self.smoothing, gradient_scale, losses);
                return Ok(());
            };
            // As few warps as can keep the row in their registers.
            let threads = (self.stride * logits.dtype.size_in_bytes()).div_ceil(KEPT_BYTES);
            let threads = threads.next_multiple_of(WARP).min(MOST_THREADS);
            // SAFETY: each block has an aligned row of `stride` logits, a target and any range among
            // them, and its losses.
            unsafe {
                gpu.cross_entropy(
                    Launch { threads, ..Launch::blocks(logits.dtype, self.rows.len()) },
                    &logits,
                    self.stride,
                    &targets,
                    &ranges,
                    self.classes,
                    &losses,
                    self.smoothing.on_target,
                    self.smoothing.on_each,
                    gradient_scale.is_some(),
                    gradient_scale.unwrap_or(0.0),
                )
            }
        })
    }
}

impl Chunk<'_, 2> {
    /// Fills its rows of `losses` and `divergences`, and turns the logits into their gradients.
    fn rdrop(&self, alpha: f32, scale: f32, losses: &Tensor, divergences: &Tensor) -> Result<()> {
        let reads = [Some(&self.targets), self.ranges.as_ref()];
        let [first, second] = &self.logits;
        let writes = [first, second, &self.part(losses)?, &self.part(divergences)?];
        with_views(reads, writes.map(Some), |gpu, [targets, ranges], writes| {
            let Some(gpu) = gpu else {
                let [first, second, losses, divergences] = writes.map(ViewMut::into_matrix);
                let outputs = (losses, divergences);
                cpu::loss::rdrop(
                    (first, second),
                    self.ids,
                    self.smoothing,
                    [alpha, scale],
                    outputs,
                );
                return Ok(());
            };
            let [first, second, losses, divergences] = &writes;
            // SAFETY: each block has two aligned rows of `stride` logits, a target and any range among
            // them, its losses and its divergence.
            unsafe {
                gpu.rdrop_loss(
                    Launch::blocks(first.dtype, self.rows.len()),
                    first,
                    second,
                    self.stride,
                    &targets,
                    &ranges,
                    self.classes,
                    losses,
                    divergences,
                    self.smoothing.on_target,
                    self.smoothing.on_each,
                    alpha,
                    scale,
                )
            }
        })
    }
}

#[test]
fn chunks_for_a_card_are_about_equal() {
    let sizes = [4096, 4097, 25_000, 5].map(|rows| gpu_chunk_rows(rows, 32_768));
    assert_eq!(sizes, [4096, 2056, 3576, 5]);
}
