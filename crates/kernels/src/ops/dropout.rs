//! Dropout by itself, and the arguments of the kernels that fuse it.

use candle_core::{Result, Tensor, bail};

use crate::access::{MatrixShape, matrix_shape, with_views};
use crate::cpu;
use crate::gpu::{Launch, MaskArgument};
use crate::mask::Dropout;
use crate::mask_key::MaskKey;
use crate::view::View;

/// The table that a kernel reads to mask `rows` rows.
pub(crate) fn row_positions<'a>(
    dropout: Option<&Dropout<'a>>,
    rows: usize,
) -> Result<Option<&'a Tensor>> {
    let Some(dropout) = dropout else { return Ok(None) };
    let sequences = dropout.sequences;
    if sequences.tokens() != rows {
        bail!("dropout is for {} rows, not {rows}", sequences.tokens())
    }
    Ok(Some(sequences.position_table()))
}

pub(crate) fn mask_argument(
    dropout: Option<&Dropout<'_>>,
    row_positions: &View<'_>,
) -> MaskArgument {
    const KEEP_ALL: MaskKey = MaskKey { seed: 0, update: 0, site: 0, threshold: 0, scale: 1.0 };
    MaskArgument { positions: row_positions.address, key: dropout.map_or(KEEP_ALL, Dropout::key) }
}

/// Dropout by itself. Applied to a gradient, it is its own backward pass.
pub fn dropout(values: Tensor, dropout: Option<Dropout<'_>>) -> Result<Tensor> {
    let Some(dropout) = &dropout else { return Ok(values) };
    let MatrixShape { dtype, rows, width } = matrix_shape("dropout's input", &values)?;
    with_views(
        [row_positions(Some(dropout), rows)?],
        [Some(&values)],
        |gpu, [row_positions], [values]| {
            let Some(gpu) = gpu else {
                cpu::dropout::apply(values.into_matrix(), dropout);
                return Ok(());
            };
            let mask = mask_argument(Some(dropout), &row_positions);
            // SAFETY: `values` is `rows` by `width`, and each row has a position.
            unsafe { gpu.dropout(Launch::groups(dtype, rows, width), &values, rows, width, mask) }
        },
    )?;
    Ok(values)
}
