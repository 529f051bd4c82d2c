//! A stack's input, without padding.

use candle_core::Device;
use ferroseq_kernels::{Sequences, Table, Tables};

use super::{Context, Memory, Sentences};
use crate::Result;

/// Sentences laid end to end. They are made on the CPU, and then uploaded.
#[derive(Debug)]
pub(crate) struct Packed {
    pub(crate) sentences: Sentences,
    pub(crate) rows: Sequences,
}

impl Packed {
    pub(crate) fn context<'a>(&'a self, memory: Option<Memory<'a>>) -> Context<'a> {
        Context { rows: &self.rows, visible: &self.rows, memory }
    }

    pub(crate) fn new(
        ids: impl Iterator<Item = u32>,
        sentences: &[impl AsRef<[u32]>],
    ) -> Result<Self> {
        let rows = Sequences::new(
            ids.zip(sentences.iter().map(|sentence| sentence.as_ref().len())),
            &Device::Cpu,
        )?;
        let tokens = sentences.iter().flat_map(AsRef::as_ref).copied().collect();
        Ok(Self { sentences: Sentences::new(tokens, rows.positions())?, rows })
    }
}

impl Tables for Packed {
    fn tables(&mut self) -> Vec<Table<'_>> {
        self.sentences.tables().into_iter().chain(self.rows.tables()).collect()
    }
}
