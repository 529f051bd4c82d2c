//! Dropout whose mask is a function, so that it is never stored.

use candle_core::{Result, Tensor, bail};

use crate::access::{View, matrix_shape, with_views};
use crate::gpu::{Launch, MaskArgument};
use crate::{Sequences, cpu};

/// One call of Philox decides this many adjacent elements, with 16 bits each.
pub(crate) const GROUP: usize = 8;

/// What makes one update's masks differ from another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DropoutSeed {
    /// The run's seed.
    pub seed: u32,
    /// The number of updates done.
    pub update: u32,
}

/// Dropout at one site in a model. Whether an element is kept depends only on the seed, the site,
/// its sentence's id, its position and its column: not on the device, the type or the batch.
#[derive(Debug, Clone, Copy)]
pub struct Dropout<'a> {
    rate: f32,
    seed: DropoutSeed,
    site: u16,
    pub(crate) sequences: &'a Sequences,
}

/// Everything that decides a mask except the rows' positions.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct MaskKey {
    pub(crate) seed: u32,
    pub(crate) update: u32,
    /// The site, and the attention head above its 16 bits.
    pub(crate) site: u32,
    /// A 16-bit draw below this drops its element.
    pub(crate) threshold: u32,
    pub(crate) scale: f32,
}

impl MaskKey {
    pub(crate) fn for_head(self, head: usize) -> Self {
        Self { site: self.site | (head as u32) << 16, ..self }
    }
}

impl<'a> Dropout<'a> {
    /// Dropout of the rows of `sequences`, or `None` if `rate` is 0. Each dropout in a model should
    /// have its own `site`.
    pub fn new(rate: f32, seed: DropoutSeed, site: u16, sequences: &'a Sequences) -> Option<Self> {
        (rate > 0.0).then_some(Self { rate, seed, site, sequences })
    }

    pub(crate) fn key(&self) -> MaskKey {
        MaskKey {
            seed: self.seed.seed,
            update: self.seed.update,
            site: self.site.into(),
            threshold: (self.rate * 65536.0).round() as u32,
            scale: if self.rate < 1.0 { 1.0 / (1.0 - self.rate) } else { 0.0 },
        }
    }
}

/// The table that a kernel reads to mask `rows` rows.
pub(crate) fn row_positions<'a>(
    dropout: Option<&Dropout<'a>>,
    rows: usize,
) -> Result<Option<&'a Tensor>> {
    let Some(sequences) = dropout.map(|dropout| dropout.sequences) else { return Ok(None) };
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
    let (dtype, rows, width) = matrix_shape("dropout's input", &values)?;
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
