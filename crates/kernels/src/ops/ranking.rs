//! From logits to the few tokens that a search looks at, without leaving the device.

use candle_core::{DType, Result, Tensor, bail};

use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::gpu::Launch;
use crate::memory::uninit;
use crate::{Lookup, cpu};

/// The logarithm of the mean of the softmaxes of `logits / temperature`, in f32.
pub fn log_probabilities(ensemble: Vec<Tensor>, temperature: f32) -> Result<Tensor> {
    let Some(first) = ensemble.first() else { bail!("an ensemble needs a model") };
    let (rows, classes) = first.dims2()?;
    let device = first.device().clone();
    // Dividing each softmax by the number of models makes their sum the mean.
    let scale = 1.0 / temperature;
    let shift = -(ensemble.len() as f32).ln();
    let mut mixture: Option<Tensor> = None;
    for logits in ensemble {
        let dtype = logits.dtype();
        if logits.dims() != [rows, classes] {
            bail!("the logits should be [{rows}, {classes}], not {:?}", logits.dims())
        }
        // A GPU's kernel takes padded rows as they are.
        let has_rows =
            !device.is_cpu() && matches!(logits.stride(), &[stride, 1] if stride >= classes);
        let logits = if has_rows { logits } else { logits.contiguous()? };
        let mix = mixture.is_some();
        // The CPU works in place; a GPU's logits may be f16 or bf16, which are too coarse for that.
        let input;
        let output;
        if device.is_cpu() {
            input = mixture;
            output = logits;
        } else {
            input = Some(logits);
            output = match mixture {
                Some(earlier) => earlier,
                // SAFETY: `mix` is false, so the kernel stores every element and reads none.
                None => unsafe { uninit(rows, classes, DType::F32, &device)? },
            };
        }
        with_views([input.as_ref()], [Some(&output)], |gpu, [input], [output]| {
            let Some(gpu) = gpu else {
                cpu::ranking::log_softmax(output.into_matrix(), scale, shift, input.optional());
                return Ok(());
            };
            // SAFETY: each block has a row of `classes` elements in both matrices.
            unsafe {
                gpu.log_softmax(
                    Launch::blocks(dtype, rows),
                    &input,
                    input.stride,
                    &output,
                    classes,
                    scale,
                    shift,
                    mix,
                )
            }
        })?;
        mixture = Some(output);
    }
    Ok(mixture.expect("the ensemble is not empty"))
}

/// The result of [`rank`], on the host.
#[derive(Debug)]
pub struct Ranking {
    count: usize,
    best: Vec<(f32, u32)>,
    wanted_count: usize,
    wanted: Vec<f32>,
}

impl Ranking {
    /// A row's highest scores with their columns, highest first, then lowest column first. If it
    /// has too few that are neither NaN nor minus infinity, the rest are minus infinity.
    pub fn best(&self, row: usize) -> &[(f32, u32)] {
        &self.best[row * self.count..][..self.count]
    }

    /// A row's scores in the columns that were asked for.
    pub fn wanted(&self, row: usize) -> &[f32] {
        &self.wanted[row * self.wanted_count..][..self.wanted_count]
    }
}

/// The scores and columns in the pairs of words that a kernel has written.
pub(super) fn choices_of(words: &[u32]) -> impl Iterator<Item = (f32, u32)> {
    words.as_chunks().0.iter().map(|&[bits, column]| (f32::from_bits(bits), column))
}

/// Finds the `count` highest f32 `scores` of each row, and those in the row's `wanted` columns.
pub fn rank<const N: usize>(scores: &Tensor, count: usize, wanted: &[[u32; N]]) -> Result<Ranking> {
    rank_with(scores, None, count, wanted)
}

/// [`rank`] of the [`log_probabilities`]. For one model on the CPU, those are never written.
pub fn rank_logits<const N: usize>(
    ensemble: Vec<Tensor>,
    temperature: f32,
    count: usize,
    wanted: &[[u32; N]],
) -> Result<Ranking> {
    match &ensemble[..] {
        [logits] if logits.device().is_cpu() => {
            rank_with(&logits.contiguous()?, Some(1.0 / temperature), count, wanted)
        }
        _ => rank(&log_probabilities(ensemble, temperature)?, count, wanted),
    }
}

/// Only the CPU takes a `softmax_scale`.
fn rank_with<const N: usize>(
    scores: &Tensor,
    softmax_scale: Option<f32>,
    count: usize,
    wanted: &[[u32; N]],
) -> Result<Ranking> {
    let MatrixShape { rows, width: classes, .. } = matrix_shape("the scores", scores)?;
    expect("the scores", scores, DType::F32, &[wanted.len(), classes])?;
    let count = count.clamp(1, classes);
    let device = scores.device();
    let columns = Lookup::new(wanted.as_flattened().to_vec(), device)?;
    let columns = columns.checked(rows * N, classes)?;
    if device.is_cpu() {
        return with_views([Some(scores)], [], |_, [scores], []| {
            let (best, wanted) = cpu::ranking::rank(scores.matrix(), count, wanted, softmax_scale);
            Ok(Ranking { count, best, wanted_count: N, wanted })
        });
    }

    // To need only one copy, a row holds pairs of a score's bits and a column, then the wanted
    // scores' bits. SAFETY: each row's block stores `count` pairs, however few scores qualify, and
    // `N` scores.
    let found = unsafe { uninit(rows, 2 * count + N, DType::U32, device)? };
    with_views(
        [Some(scores), Some(columns)],
        [Some(&found)],
        |gpu, [scores, columns], [found]| {
            let Some(gpu) = gpu else { bail!("there are no kernels for {device:?}") };
            // SAFETY: each block has a row of scores, `N` columns within it, and room for its
            // results.
            unsafe {
                gpu.rank(
                    Launch::blocks(DType::F32, rows),
                    &scores,
                    &columns,
                    &found,
                    classes,
                    count,
                    N,
                )
            }
        },
    )?;
    let mut ranking = Ranking { count, best: Vec::new(), wanted_count: N, wanted: Vec::new() };
    for row in found.flatten_all()?.to_vec1::<u32>()?.chunks_exact(2 * count + N) {
        let (best, wanted) = row.split_at(2 * count);
        ranking.best.extend(choices_of(best));
        ranking.wanted.extend(wanted.iter().copied().map(f32::from_bits));
    }
    Ok(ranking)
}
