//! The output projection, its loss and their gradients, in chunks of rows, so that the whole of
//! `[tokens, vocabulary]` never exists.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::linear::{Addend, Rhs, add_parameter_gradients};
use crate::access::{MatrixShape, matrix_shape, with_views};
use crate::descriptors::Smoothing;
use crate::gpu::Launch;
use crate::memory::{uninit, uninit_like};
use crate::{Lookup, Parameter, cpu};

/// Each target gets its smoothed loss and its negative log-likelihood, both in nats, and then 1
/// if it was the likeliest class, else 0.
pub const LOSS_COLUMNS: usize = 3;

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

impl OutputLoss<'_> {
    /// The `[rows, LOSS_COLUMNS]` losses of `hidden`, in f32.
    pub fn forward(&self, hidden: &Tensor) -> Result<Tensor> {
        self.for_each_chunk(hidden, None, |_, _| Ok(()))
    }

    /// The losses, and the gradient of `scale` times their sum with respect to `hidden`. The
    /// parameters' gradients are added to.
    pub fn forward_backward(&self, hidden: &Tensor, scale: f32) -> Result<(Tensor, Tensor)> {
        // SAFETY: the chunks cover every row, and a GEMM with beta 0 overwrites each chunk's rows.
        let gradient = unsafe { uninit_like(hidden)? };
        let backward = Rhs::backward(self.weight)?;
        let losses = self.for_each_chunk(hidden, Some(scale), |rows, logit_gradient| {
            let part = |whole: &Tensor| whole.narrow(0, rows.start, rows.len());
            backward.gemm(logit_gradient, false, Addend::Nothing, &part(&gradient)?)?;
            add_parameter_gradients(&part(hidden)?, self.weight, self.bias, logit_gradient)
        })?;
        Ok((losses, gradient))
    }

    fn for_each_chunk(
        &self,
        hidden: &Tensor,
        gradient_scale: Option<f32>,
        mut use_gradient: impl FnMut(Range<usize>, &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let MatrixShape { dtype, rows, .. } = matrix_shape("the hidden states", hidden)?;
        let classes = self.weight.value().dim(0)?;
        let device = hidden.device();
        let targets = self.targets.checked(rows, classes)?;
        let on_each = f64::from(self.label_smoothing) / (classes.max(2) - 1) as f64;
        let on_target = 1.0 - f64::from(self.label_smoothing) - on_each;
        let smoothing = Smoothing { on_target: on_target as f32, on_each: on_each as f32 };

        // On the CPU a chunk should stay in the last cache; on a GPU it should fill the card.
        let chunk_elements = if device.is_cpu() { 1 << 21 } else { 1 << 27 };
        let chunk_rows = (chunk_elements / classes / 192).max(1) * 192;
        // Tensor cores want rows that start at multiples of 16 bytes.
        let stride = classes.next_multiple_of(8);
        // SAFETY: each chunk's GEMM overwrites the rows that the chunk then reads. The padding
        // columns are never written, but are in no view, and the buffer goes only to kernels.
        let padded = unsafe { uninit(chunk_rows.min(rows), stride, dtype, device)? };
        let buffer = padded.narrow(1, 0, classes)?;
        // SAFETY: the chunks cover every row, and both kernels store a row's three columns.
        let losses = unsafe { uninit(rows, LOSS_COLUMNS, DType::F32, device)? };
        let forward = Rhs::forward(self.weight)?;
        for start in (0..rows).step_by(chunk_rows) {
            let chunk = start..rows.min(start + chunk_rows);
            let part = |whole: &Tensor| whole.narrow(0, start, chunk.len());
            let logits = buffer.narrow(0, 0, chunk.len())?;
            forward.gemm(&part(hidden)?, false, Addend::bias(self.bias), &logits)?;
            with_views(
                [Some(&part(targets)?)],
                [Some(&logits), Some(&part(&losses)?)],
                |gpu, [targets], [logits, losses]| {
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
                    let Smoothing { on_target, on_each } = smoothing;
                    let differentiate = gradient_scale.is_some();
                    let scale = gradient_scale.unwrap_or(0.0);
                    // SAFETY: each block has a row of `classes` logits, a target among them and its
                    // losses.
                    unsafe {
                        gpu.cross_entropy(
                            Launch::blocks(dtype, chunk.len()),
                            &logits,
                            &targets,
                            &losses,
                            classes,
                            logits.stride,
                            on_target,
                            on_each,
                            differentiate,
                            scale,
                        )
                    }
                },
            )?;
            use_gradient(chunk, &logits)?;
        }
        Ok(losses)
    }
}
