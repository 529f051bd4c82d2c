//! The classes that each row of a loss chooses among.

use std::ops::Range;

use candle_core::{Device, Result, Tensor, bail};

use super::lookup::Lookup;
use super::upload::{Table, Tables, upload};

/// For each row, a run of adjacent classes.
#[derive(Debug)]
pub struct ClassRanges {
    ranges: Vec<Range<u32>>,
    /// Each one's start and length, as `Classes` in cuda/loss.cuh reads them.
    table: Tensor,
}

impl ClassRanges {
    /// Sends `ranges` to the device.
    pub fn new(ranges: Vec<Range<u32>>, device: &Device) -> Result<Self> {
        let flat: Vec<u32> =
            ranges.iter().flat_map(|range| [range.start, range.len() as u32]).collect();
        let [table] = upload([&flat], device)?;
        Ok(Self { ranges, table })
    }

    /// The `[rows, 2]` table, after checking that each range has its target and ends by `limit`.
    pub(crate) fn checked(&self, targets: &Lookup, limit: usize) -> Result<Tensor> {
        for (range, id) in self.ranges.iter().zip(targets.ids()) {
            if !range.contains(id) || range.end as usize > limit {
                bail!("id {id} is not among the classes {range:?} of {limit}")
            }
        }
        self.table.reshape((targets.ids().len(), 2))
    }
}

impl Tables for ClassRanges {
    fn tables(&mut self) -> Vec<Table<'_>> {
        vec![Table(&mut self.table)]
    }
}
