//! Checks of what follows the last layer: losses, heads and search.

use candle_core::{DType, Device, Result, Tensor, Var};
use ferroseq_kernels::{Draws, OutputLoss, Sampling, log_probabilities, rank};

use super::inputs::{Inputs, Results, with_gradients};

const ROWS: usize = 5;
const WIDTH: usize = 8;
/// Enough for several waves to share a row.
const CLASSES: usize = 4099;

/// The smoothed loss and the plain one. Whether the target wins could turn on a rounding.
fn without_accuracy(losses: &Tensor) -> Result<Tensor> {
    losses.to_device(&Device::Cpu)?.narrow(1, 0, 2)
}

pub(super) fn cross_entropy(inputs: &Inputs<'_>) -> Results {
    let weight = inputs.parameter(&[CLASSES, WIDTH])?;
    let targets = inputs.ids(ROWS, CLASSES)?;
    let loss = OutputLoss { weight: &weight, bias: None, targets: &targets, label_smoothing: 0.1 };
    // As a loss scale does, this keeps f16's gradients from vanishing.
    let (losses, gradient) = loss.forward_backward(&inputs.activations(ROWS, WIDTH)?, 128.0)?;
    with_gradients(vec![without_accuracy(&losses)?, gradient], &[&weight])
}

pub(super) fn rdrop(inputs: &Inputs<'_>) -> Results {
    let weight = inputs.parameter(&[CLASSES, WIDTH])?;
    let targets = inputs.ids(ROWS, CLASSES)?;
    let loss = OutputLoss { weight: &weight, bias: None, targets: &targets, label_smoothing: 0.1 };
    let passes = [&inputs.activations(ROWS, WIDTH)?, &inputs.activations(ROWS, WIDTH)?];
    let found = loss.forward_backward_twice(passes, None, 2.0, 128.0)?;
    let mut results = vec![without_accuracy(&found.losses)?, found.divergences];
    results.extend(found.gradients);
    with_gradients(results, &[&weight])
}

pub(super) fn log_softmax(inputs: &Inputs<'_>) -> Results {
    let ensemble = vec![inputs.activations(ROWS, CLASSES)?, inputs.activations(ROWS, CLASSES)?];
    Ok(vec![log_probabilities(ensemble, 0.25)?])
}

/// Each score, and each bit of its column, so that a neighbouring column is far off.
fn choices(found: &[(f32, u32)]) -> Result<Tensor> {
    let mut values = Vec::new();
    for &(score, column) in found {
        values.push(score);
        values.extend((0..u32::BITS).map(|bit| (column >> bit & 1) as f32));
    }
    Tensor::new(values, &Device::Cpu)
}

pub(super) fn ranking(inputs: &Inputs<'_>) -> Results {
    let ranking = rank(&inputs.floats((ROWS, CLASSES))?, 20, &[[0]; ROWS])?;
    (0..ROWS).map(|row| choices(ranking.best(row))).collect()
}

pub(super) fn sampling(inputs: &Inputs<'_>) -> Results {
    // Each eighth of the way down the sorted row lies well within a column of these equals.
    const EQUALS: usize = 601;
    let eighths = [1, 3, 6];
    if inputs.device.is_cpu() {
        return Ok(vec![choices(&eighths.map(|eighth| (-1.0, (eighth * EQUALS / 8) as u32)))?]);
    }
    let scores = Tensor::new(&[[-1f32; EQUALS]], inputs.device)?;
    let uniforms = eighths.map(|eighth| (eighth as u64) << 61).to_vec();
    let sampling = Sampling { penalized: 0, penalty: 0.0, nucleus: 0.0 };
    let drawn = sampling.draw(scores, &[Draws { forced: None, banned: Vec::new(), uniforms }])?;
    Ok(vec![choices(&drawn)?])
}

/// A head that autograd trains, which computes in f32.
pub(super) fn autograd_head(inputs: &Inputs<'_>) -> Results {
    let hidden = inputs.activations(ROWS, 70)?.to_dtype(DType::F32)?;
    let weight = Var::from_tensor(&inputs.floats((130, 70))?)?;
    let targets = Tensor::new(&[3u32, 129, 0, 64, 3], inputs.device)?;
    let logits = (hidden.matmul(&weight.t()?)? * 0.25)?.tanh()?;
    let is_positive = logits.gt(&logits.zeros_like()?)?;
    let logits =
        is_positive.where_cond(&logits, &(&logits * is_positive.to_dtype(DType::F32)?)?)?;
    let loss = candle_nn::loss::cross_entropy(&logits, &targets)?;
    let mut results =
        vec![Tensor::cat(&[&logits, &hidden], 1)?.to_dtype(inputs.dtype)?, loss.clone()];
    results.extend(loss.backward()?.get(&weight).cloned());
    Ok(results)
}
