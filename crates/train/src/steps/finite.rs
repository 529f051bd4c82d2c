//! Finding what is no longer finite.

use candle_core::{DType, Tensor};
use ferroseq_kernels::add_sum_of_squares;
use ferroseq_model::Weight;

use crate::Result;

/// The sum of the squares of the flat buffer `weights`.
pub(crate) fn squared_weights(weights: &Tensor) -> Result<f32> {
    let sum = Tensor::zeros(1, DType::F32, weights.device())?;
    add_sum_of_squares(weights, &sum)?;
    Ok(sum.to_vec1()?[0])
}

/// The name of the first of the `weights` whose part of `buffer` is not all finite.
pub(crate) fn first_not_finite<'a>(
    weights: impl IntoIterator<Item = &'a Weight>,
    buffer: &Tensor,
) -> Result<Option<&'a str>> {
    for weight in weights {
        let values = weight.view(buffer)?.flatten_all()?.force_contiguous()?.to_vec1::<f32>()?;
        if values.iter().any(|value| !value.is_finite()) {
            return Ok(Some(weight.name()));
        }
    }
    Ok(None)
}
