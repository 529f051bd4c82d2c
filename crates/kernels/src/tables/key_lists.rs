//! The rows of a KV cache that each query attends to.

use bytemuck::cast_slice;
use candle_core::{Device, Result, Tensor, bail};

use super::sequences::Span;
use super::upload::{Table, Tables, upload};

/// For each query, the rows of a cache that it attends to.
#[derive(Debug)]
pub struct KeyLists {
    /// Where each query's list lies in `slots`.
    spans: Vec<Span>,
    slots: Vec<u32>,
    /// The fewest rows that a cache may have.
    pub(crate) rows_needed: usize,
    pub(crate) span_table: Tensor,
    pub(crate) slot_table: Tensor,
}

impl KeyLists {
    /// Takes one list for each query. None may be empty.
    pub fn new<List: IntoIterator<Item = u32>>(
        lists: impl IntoIterator<Item = List>,
        device: &Device,
    ) -> Result<Self> {
        let mut spans = Vec::new();
        let mut slots = Vec::new();
        for list in lists {
            let start = slots.len();
            slots.extend(list);
            if slots.len() == start {
                bail!("a query has no key to attend to")
            }
            let end = u32::try_from(slots.len())?;
            spans.push(Span { start: start as u32, length: end - start as u32 });
        }
        let rows_needed = slots.iter().max().map_or(0, |&last| last as usize + 1);
        let [span_table, slot_table] = upload([cast_slice(&spans), &slots], device)?;
        Ok(Self { spans, slots, rows_needed, span_table, slot_table })
    }

    pub(crate) fn queries(&self) -> usize {
        self.spans.len()
    }

    pub(crate) fn slots_of(&self, query: usize) -> &[u32] {
        let Span { start, length } = self.spans[query];
        &self.slots[start as usize..][..length as usize]
    }
}

impl Tables for KeyLists {
    fn tables(&mut self) -> Vec<Table<'_>> {
        vec![Table(&mut self.span_table), Table(&mut self.slot_table)]
    }
}
