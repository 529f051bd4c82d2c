//! Checks of what changes the weights.

use candle_core::{DType, Tensor};
use ferroseq_kernels::{
    AdamBuffers, AdamStep, MuonBuffers, MuonMatrices, MuonStep, add_sum_of_squares, move_towards,
};

use super::inputs::{Inputs, Results};

pub(super) fn adam(inputs: &Inputs<'_>) -> Results {
    const LENGTH: usize = 5003;
    let weights = inputs.floats(LENGTH)?;
    let gradients = inputs.floats(LENGTH)?;
    let first_moment = inputs.floats(LENGTH)?;
    let second_moment = inputs.zeros(LENGTH)?;
    let squares = inputs.zeros(1)?;
    add_sum_of_squares(&gradients, &squares)?;
    let step = AdamStep {
        step: 2,
        learning_rate: 0.1,
        betas: [0.9, 0.5],
        epsilon: 0.5,
        weight_decay: 0.1,
        gradient_scale: 0.5,
    };
    step.apply(AdamBuffers {
        weights: &weights,
        half_weights: None,
        gradients: &gradients,
        first_moment: &first_moment,
        second_moment: &second_moment,
    })?;
    let average = inputs.floats(LENGTH)?;
    move_towards(&average, &weights, 0.25)?;
    Ok(vec![squares, weights, first_moment, second_moment, average])
}

pub(super) fn muon(inputs: &Inputs<'_>) -> Results {
    const SHAPE: [usize; 2] = [21, 101];
    let size = SHAPE[0] * SHAPE[1];
    // From zero, the weights are the update alone.
    let weights = inputs.zeros(2 * size)?;
    let has_halves = inputs.dtype != DType::F32;
    let half =
        has_halves.then(|| Tensor::zeros(2 * size, inputs.dtype, inputs.device)).transpose()?;
    let momentum = inputs.floats(2 * size)?;
    let buffers = MuonBuffers {
        weights: &weights,
        half_weights: half.as_ref(),
        gradients: &inputs.floats(2 * size)?,
        momentum: &momentum,
    };
    // More iterations would only multiply the roundings.
    let step = MuonStep {
        learning_rate: 1.0,
        momentum: 0.75,
        iterations: 1,
        weight_decay: 0.0,
        gradient_scale: 0.5,
    };
    step.apply(&MuonMatrices::new([(0, SHAPE), (size, SHAPE)], inputs.device)?, buffers)?;
    Ok(vec![weights, momentum])
}
