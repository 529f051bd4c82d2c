//! The rows of a KV cache that each query attends to.

use candle_core::{Device, Result, Tensor, bail};

use super::upload::{Table, Tables, upload};

/// For each query, the rows of a cache that it attends to.
#[derive(Debug)]
pub struct KeyLists {
    /// Where each query's list starts in `slots`, and its length.
    spans: Vec<[u32; 2]>,
    slots: Vec<u32>,
    /// The fewest rows that a cache may have.
    pub(crate) rows_needed: usize,
    /// The spans and the slots on the device.
    pub(crate) tables: [Tensor; 2],
}

impl KeyLists {
    /// Takes one list for each query. None may be empty.
    pub fn new<List: IntoIterator<Item = u32>>(
        lists: impl IntoIterator<Item = List>,
        device: &Device,
    ) -> Result<Self> {
        let (mut spans, mut slots) = (Vec::new(), Vec::new());
        for list in lists {
            let start = slots.len();
            slots.extend(list);
            if slots.len() == start {
                bail!("a query has no key to attend to")
            }
            spans.push([start as u32, u32::try_from(slots.len())? - start as u32]);
        }
        let rows_needed = slots.iter().max().map_or(0, |&last| last as usize + 1);
        let tables = upload([spans.as_flattened(), &slots], device)?;
        Ok(Self { spans, slots, rows_needed, tables })
    }

    pub(crate) fn queries(&self) -> usize {
        self.spans.len()
    }

    pub(crate) fn slots_of(&self, query: usize) -> &[u32] {
        let [start, length] = self.spans[query];
        &self.slots[start as usize..][..length as usize]
    }
}

impl Tables for KeyLists {
    fn tables(&mut self) -> Vec<Table<'_>> {
        self.tables.iter_mut().map(Table).collect()
    }
}
