//! Parts of the flat buffers, for one launch to work on them all.

use std::ops::Range;

use candle_core::{Device, Result, Tensor, bail};

use super::upload::upload;

/// Runs of elements, in order and apart.
#[derive(Debug)]
pub struct Spans {
    ranges: Vec<Range<usize>>,
    /// The low and the high word of each one's start, and its length, as `Span` in cuda/optimizer.cuh.
    pub(crate) table: Tensor,
}

impl Spans {
    /// The elements that a block of a GPU takes at once.
    pub(crate) const BLOCK: usize = 8 * crate::gpu::BLOCK_THREADS;

    /// The `ranges`, for an operation that takes each element by itself.
    pub fn of_elements(ranges: &[Range<usize>], device: &Device) -> Result<Self> {
        let longest = if device.is_cpu() { 8 * Self::BLOCK } else { Self::BLOCK };
        let cut = |range: &Range<usize>| {
            let end = range.end;
            range.clone().step_by(longest).map(move |start| start..end.min(start + longest))
        };
        Self::new(ranges.iter().flat_map(cut).collect(), device)
    }

    pub(crate) fn new(ranges: Vec<Range<usize>>, device: &Device) -> Result<Self> {
        if ranges.windows(2).any(|pair| pair[0].end > pair[1].start) {
            bail!("spans should be in order and apart")
        }
        let mut words = Vec::with_capacity(3 * ranges.len());
        for range in &ranges {
            let start = range.start as u64;
            words.extend([start as u32, (start >> 32) as u32, range.len().try_into()?]);
        }
        let [table] = upload([&words], device)?;
        Ok(Self { ranges, table })
    }

    pub(crate) fn count(&self) -> usize {
        self.ranges.len()
    }

    /// Fails unless all lie within a buffer of this `length`.
    pub(crate) fn check(&self, length: usize) -> Result<()> {
        match self.ranges.last() {
            Some(last) if last.end > length => bail!("{last:?} is beyond {length} elements"),
            _ => Ok(()),
        }
    }

    /// Each one's part of `buffer`.
    pub(crate) fn cut<'a>(&self, buffer: &'a mut [f32]) -> Vec<&'a mut [f32]> {
        let mut rest = buffer;
        let mut passed = 0;
        let mut parts = Vec::with_capacity(self.ranges.len());
        for range in &self.ranges {
            let (part, later) = rest[range.start - passed..].split_at_mut(range.len());
            parts.push(part);
            rest = later;
            passed = range.end;
        }
        parts
    }
}
