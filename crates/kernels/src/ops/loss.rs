//! The output projection, its loss and their gradients, in chunks of rows, so that the whole of
//! `[tokens, vocabulary]` never exists.

use std::ops::Range;

use candle_core::{DType, Result, Tensor, bail};

use super::copy::add_into;
use super::linear::{Addend, Rhs, add_weight_gradient};
use super::logits::{CLASS_MULTIPLE, OutputLayer};
use super::sums::PendingSums;
use crate::access::{MatrixShape, matrix_shape, with_views};
use crate::descriptors::Smoothing;
use crate::gpu::{Launch, WARP};
use crate::memory::{uninit, uninit_like};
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
    /// `[classes]`.
    pub bias: Option<&'a Parameter>,
    /// The right class of each row.
    pub targets: &'a Lookup,
    /// The probability that is spread over the other classes.
    pub label_smoothing: f32,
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
        let layer = OutputLayer::new(self.weight, self.bias, hidden.dtype())?;
        self.for_each_chunk(&layer, hidden, ranges, None, |_, _| Ok(()))
    }

    /// Likewise.
    #[doc(hidden)]
    pub fn forward_backward_within(
        &self,
        hidden: &Tensor,
        ranges: Option<&ClassRanges>,
        scale: f32,
    ) -> Result<(Tensor, Tensor)> {
        let layer = OutputLayer::new(self.weight, self.bias, hidden.dtype())?;
        let backward = Rhs::new(&layer.weight, false)?;
        let total = self.weight.gradient()?;
        let classes = total.dim(0)?;
        let padded_total = (layer.weight.dims() != total.dims())
            .then(|| Tensor::zeros(layer.weight.shape(), DType::F32, total.device()))
            .transpose()?;
        // SAFETY: the chunks cover every row, and a GEMM with beta 0 overwrites each chunk's rows.
        let gradient = unsafe { uninit_like(hidden)? };
        let losses = PendingSums::scope(|sums| {
            self.for_each_chunk(&layer, hidden, ranges, Some(scale), |rows, logit_gradient| {
                let part = |whole: &Tensor| whole.narrow(0, rows.start, rows.len());
                backward.gemm(logit_gradient, false, Addend::Nothing, &part(&gradient)?)?;
                let total = padded_total.as_ref().unwrap_or(total);
                add_weight_gradient(&part(hidden)?, logit_gradient, total)?;
                let Some(bias) = self.bias else { return Ok(()) };
                sums.add_columns(&logit_gradient.narrow(1, 0, classes)?, bias.gradient()?)
            })
        })?;
        if let Some(padded) = padded_total {
            add_into(&padded.narrow(0, 0, classes)?, total)?;
        }
        Ok((losses, gradient))
    }

    fn for_each_chunk(
        &self,
        layer: &OutputLayer,
        hidden: &Tensor,
        ranges: Option<&ClassRanges>,
        gradient_scale: Option<f32>,
        mut use_gradient: impl FnMut(Range<usize>, &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let MatrixShape { dtype, rows, .. } = matrix_shape("the hidden states", hidden)?;
        let classes = self.weight.value().dim(0)?;
        let device = hidden.device();
        let targets = self.targets.checked(rows, classes)?;
        if ranges.is_some() && (device.is_cpu() || self.label_smoothing != 0.0) {
            bail!("only a GPU's loss without smoothing takes ranges of classes")
        }
        let ranges = ranges.map(|ranges| ranges.checked(self.targets, classes)).transpose()?;
        let on_each = f64::from(self.label_smoothing) / (classes.max(2) - 1) as f64;
        let on_target = 1.0 - f64::from(self.label_smoothing) - on_each;
        let smoothing = Smoothing { on_target: on_target as f32, on_each: on_each as f32 };

        let chunk_rows = if device.is_cpu() {
            cpu_chunk_rows(rows, classes)
        } else {
            gpu_chunk_rows(rows, classes)
        };
        let stride = classes.next_multiple_of(CLASS_MULTIPLE);
        // SAFETY: each chunk's GEMM overwrites the rows that the chunk then reads. The CPU's padding
        // columns are never written, but are in no view, and the buffer goes only to kernels.
        let padded = unsafe { uninit(chunk_rows, stride, dtype, device)? };
        let buffer = padded.narrow(1, 0, layer.weight.dim(0)?)?;
        // SAFETY: the chunks cover every row, and both kernels store a row's three columns.
        let losses = unsafe { uninit(rows, LOSS_COLUMNS, DType::F32, device)? };
        for start in (0..rows).step_by(chunk_rows.max(1)) {
            let chunk = start..rows.min(start + chunk_rows);
            let part = |whole: &Tensor| whole.narrow(0, start, chunk.len());
            let logits = buffer.narrow(0, 0, chunk.len())?;
            layer.forward_into(&part(hidden)?, &logits)?;
            with_views(
                [Some(&part(targets)?), ranges.as_ref().map(part).transpose()?.as_ref()],
                [Some(&logits), Some(&part(&losses)?)],
                |gpu, [targets, ranges], [logits, losses]| {
                    let Some(gpu) = gpu else {
                        let targets = &self.targets.ids()[chunk.clone()];
                        cpu::loss::cross_entropy(
                            logits.into_matrix(),
                            targets,
                            smoothing,
                            gradient_scale,
                            losses.into_matrix(),
                        );
                        return Ok(());
                    };
                    // As few warps as can keep the row in their registers.
                    let threads = (stride * dtype.size_in_bytes()).div_ceil(KEPT_BYTES);
                    let threads = threads.next_multiple_of(WARP).min(MOST_THREADS);
                    // SAFETY: each block has an aligned row of `stride` logits, a target and any
                    // range among them, and its losses.
                    unsafe {
                        gpu.cross_entropy(
                            Launch { threads, ..Launch::blocks(dtype, chunk.len()) },
                            &logits,
                            stride,
                            &targets,
                            &ranges,
                            classes,
                            &losses,
                            smoothing.on_target,
                            smoothing.on_each,
                            gradient_scale.is_some(),
                            gradient_scale.unwrap_or(0.0),
                        )
                    }
                },
            )?;
            use_gradient(chunk, &logits)?;
        }
        Ok(losses)
    }
}

#[test]
fn chunks_for_a_card_are_about_equal() {
    let sizes = [4096, 4097, 25_000, 5].map(|rows| gpu_chunk_rows(rows, 32_768));
    assert_eq!(sizes, [4096, 2056, 3576, 5]);
}
