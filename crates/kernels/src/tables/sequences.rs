//! Where each sentence lies among the rows of a batch.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice};
use candle_core::{Device, Result, Tensor, bail};

use super::upload::{Table, Tables, upload};

/// A run of adjacent entries. The CUDA kernels read it as two `unsigned`s.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) length: u32,
}

/// Which token a row is. `Mask` in cuda/mask.cuh reads it as two `unsigned`s.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowPosition {
    pub(crate) position: u32,
    pub(crate) sentence_id: u32,
}

/// Sentences laid end to end, without padding.
#[derive(Debug, Clone)]
pub struct Sequences {
    /// The rows of each sentence.
    spans: Vec<Span>,
    row_positions: Vec<RowPosition>,
    span_table: Tensor,
    position_table: Tensor,
}

impl Sequences {
    /// Takes the id and the length of each sentence. The id, usually its index in the dataset,
    /// picks the sentence's dropout masks, which are therefore the same in any batch.
    pub fn new(sentences: impl IntoIterator<Item = (u32, usize)>, device: &Device) -> Result<Self> {
        let mut spans = Vec::new();
        let mut row_positions = Vec::new();
        for (id, length) in sentences {
            if length == 0 || row_positions.len() + length > i32::MAX as usize {
                bail!("a batch cannot take a sentence of {length} tokens")
            }
            spans.push(Span { start: row_positions.len() as u32, length: length as u32 });
            row_positions.extend(
                (0..length as u32).map(|position| RowPosition { position, sentence_id: id }),
            );
        }
        let [span_table, position_table] =
            upload([cast_slice(&spans), cast_slice(&row_positions)], device)?;
        Ok(Self { spans, row_positions, span_table, position_table })
    }

    /// The same rows, with each sentence cut to its entry in `lengths`. When these are attention's
    /// keys, the rows beyond the cuts are masked out.
    pub fn shortened(&self, lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut spans = self.spans.clone();
        for (span, length) in spans.iter_mut().zip(lengths) {
            span.length = length.clamp(1, span.length as usize) as u32;
        }
        let [span_table] = upload([cast_slice(&spans)], self.span_table.device())?;
        Ok(Self { spans, span_table, ..self.clone() })
    }

    /// Whether every row belongs to a sentence.
    pub(crate) fn is_whole(&self) -> bool {
        self.spans.iter().map(|span| span.length as usize).sum::<usize>() == self.tokens()
    }

    /// The number of sentences.
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// The number of rows.
    pub fn tokens(&self) -> usize {
        self.row_positions.len()
    }

    /// The length of the longest sentence.
    pub fn longest(&self) -> usize {
        self.spans.iter().map(|span| span.length as usize).max().unwrap_or(0)
    }

    /// The id of one sentence.
    pub fn id(&self, sentence: usize) -> u32 {
        self.row_positions[self.rows(sentence).start].sentence_id
    }

    /// The rows of one sentence.
    pub fn rows(&self, sentence: usize) -> Range<usize> {
        let Span { start, length } = self.spans[sentence];
        start as usize..(start + length) as usize
    }

    /// Each row's position in its sentence, from 0.
    pub fn positions(&self) -> impl Iterator<Item = u32> {
        self.row_positions.iter().map(|row| row.position)
    }

    pub(crate) fn row_positions(&self) -> &[RowPosition] {
        &self.row_positions
    }

    pub(crate) fn span_table(&self) -> &Tensor {
        &self.span_table
    }

    pub(crate) fn position_table(&self) -> &Tensor {
        &self.position_table
    }
}

impl Tables for Sequences {
    fn tables(&mut self) -> Vec<Table<'_>> {
        vec![Table(&mut self.span_table), Table(&mut self.position_table)]
    }
}
