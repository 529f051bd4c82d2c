//! Replacing masked frames with a learned vector, and padding with zeros.

use candle_core::{Device, Tensor};
use ferroseq_kernels::{Lookup, Parameter, add_into, copy_into, gather_rows, gather_rows_backward};

use crate::Result;

/// A gather from the rows themselves, followed by the vector and by a row of zeros.
pub(super) struct RowMask(Lookup);

impl RowMask {
    /// For clips of so many `frames`, of which the first `real` ones are kept unless they are `masked`.
    /// It is `None` if all are kept.
    pub(super) fn new(
        frames: usize,
        real: &[usize],
        masked: &[Vec<u32>],
        device: &Device,
    ) -> Result<Option<Self>> {
        let rows = (real.len() * frames) as u32;
        let mut sources: Vec<u32> = (0..rows).collect();
        for (clip, own) in sources.chunks_mut(frames).enumerate() {
            for &frame in masked.get(clip).into_iter().flatten() {
                own[frame as usize] = rows;
            }
            own[real[clip]..].fill(rows + 1);
        }
        if sources.iter().all(|&source| source < rows) {
            return Ok(None);
        }
        Ok(Some(Self(Lookup::new(sources, device)?)))
    }

    pub(super) fn forward(&self, values: &Tensor, vector: Option<&Parameter>) -> Result<Tensor> {
        let (rows, width) = values.dims2()?;
        let table = Tensor::zeros((rows + 2, width), values.dtype(), values.device())?;
        copy_into(values, &table.narrow(0, 0, rows)?)?;
        if let Some(vector) = vector {
            copy_into(vector.value(), &table.get(rows)?)?;
        }
        Ok(gather_rows(&table, &self.0)?)
    }

    pub(super) fn backward(&self, gradient: &Tensor, vector: Option<&Parameter>) -> Result<Tensor> {
        let rows = gradient.dim(0)?;
        let table = gather_rows_backward(gradient, &self.0, rows + 2)?;
        if let Some(vector) = vector {
            add_into(&table.get(rows)?, vector.gradient()?)?;
        }
        Ok(table.narrow(0, 0, rows)?)
    }
}

/// The first frames of each clip, as rows end to end.
pub(super) struct FirstFrames {
    /// `None` if they are all.
    kept: Option<Lookup>,
    all_rows: usize,
}

impl FirstFrames {
    /// Of clips that have so many `frames`, those of each one's count.
    pub(super) fn new(frames: usize, counts: &[usize], device: &Device) -> Result<Self> {
        let of_clip = |(clip, &count): (usize, &usize)| {
            (clip * frames) as u32..(clip * frames + count) as u32
        };
        let rows: Vec<u32> = counts.iter().enumerate().flat_map(of_clip).collect();
        let all_rows = counts.len() * frames;
        let kept = (rows.len() < all_rows).then(|| Lookup::new(rows, device)).transpose()?;
        Ok(Self { kept, all_rows })
    }

    pub(super) fn forward(&self, values: Tensor) -> Result<Tensor> {
        Ok(self.kept.as_ref().map_or(Ok(values.clone()), |kept| gather_rows(&values, kept))?)
    }

    pub(super) fn backward(&self, gradient: Tensor) -> Result<Tensor> {
        let scatter = |kept| gather_rows_backward(&gradient, kept, self.all_rows);
        Ok(self.kept.as_ref().map_or(Ok(gradient.clone()), scatter)?)
    }
}
