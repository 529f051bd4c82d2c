//! The table of sinusoidal positions.

use std::sync::{Mutex, PoisonError};

use candle_core::{Device, Tensor};

use crate::Result;
use crate::config::{PositionStyle, marian_sinusoids};

/// fairseq's positions start after the id of `<pad>`.
pub(crate) const FIRST_POSITION: u32 = ferroseq_data::PAD + 1;

/// A table that grows to the longest sentence seen, since the limit may be far beyond that.
#[derive(Debug)]
pub(crate) struct Sinusoids {
    width: usize,
    style: PositionStyle,
    table: Mutex<Option<Tensor>>,
}

impl Sinusoids {
    pub(crate) fn new(width: usize, style: PositionStyle) -> Self {
        Self { width, style, table: Mutex::new(None) }
    }

    /// A table of at least `rows` rows.
    pub(super) fn table(&self, rows: usize, device: &Device) -> Result<Tensor> {
        let mut kept = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) =
            kept.as_ref().filter(|t| t.dims()[0] >= rows && t.device().same_device(device))
        {
            return Ok(table.clone());
        }
        let rows = rows.next_power_of_two().max(128);
        let table = Tensor::from_vec(self.values(rows), (rows, self.width), device)?;
        Ok(kept.insert(table).clone())
    }

    pub(crate) fn values(&self, rows: usize) -> Vec<f32> {
        if self.style == PositionStyle::Marian {
            let unused = FIRST_POSITION as usize;
            return [vec![0.0; unused * self.width], marian_sinusoids(rows - unused, self.width)]
                .concat();
        }
        let half = self.width / 2;
        let decay = -(10_000f64.ln() / (half.max(2) - 1) as f64) as f32;
        let mut values = vec![0.0; rows * self.width];
        for (position, row) in values.chunks_exact_mut(self.width).enumerate() {
            for index in 0..half {
                (row[index], row[half + index]) =
                    (position as f32 * (index as f32 * decay).exp()).sin_cos();
            }
        }
        values
    }
}
