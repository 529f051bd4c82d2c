//! Where each sentence lies among the rows of a batch.

use std::ops::Range;

use candle_core::{Device, Result, Tensor, bail};

use super::upload::{Table, Tables, upload};

/// Sentences laid end to end, without padding.
#[derive(Debug, Clone)]
pub struct Sequences {
    /// The first row and the length of each sentence.
    spans: Vec<[u32; 2]>,
    /// For each row, its position in its sentence and the sentence's id.
    row_positions: Vec<[u32; 2]>,
    span_table: Tensor,
    position_table: Tensor,
}

impl Sequences {
    /// Takes the id and the length of each sentence. The id, usually its index in the dataset,
    /// picks the sentence's dropout masks, which are therefore the same in any batch.
    pub fn new(sentences: impl IntoIterator<Item = (u32, usize)>, device: &Device) -> Result<Self> {
        let (mut spans, mut row_positions) = (Vec::new(), Vec::new());
        for (id, length) in sentences {
            if length == 0 || row_positions.len() + length > i32::MAX as usize {
                bail!("a batch cannot take a sentence of {length} tokens")
            }
            spans.push([row_positions.len() as u32, length as u32]);
            row_positions.extend((0..length as u32).map(|position| [position, id]));
        }
        let [span_table, position_table] =
            upload([spans.as_flattened(), row_positions.as_flattened()], device)?;
        Ok(Self { spans, row_positions, span_table, position_table })
    }

    /// The same rows, of which only each sentence's first `lengths` count. As attention's keys, the
    /// others are never seen.
    pub fn shortened(&self, lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut spans = self.spans.clone();
        for (span, length) in spans.iter_mut().zip(lengths) {
            span[1] = length.clamp(1, span[1] as usize) as u32;
        }
        let [span_table] = upload([spans.as_flattened()], self.span_table.device())?;
        Ok(Self { spans, span_table, ..self.clone() })
    }

    /// Whether every row belongs to a sentence.
    pub(crate) fn is_whole(&self) -> bool {
        self.spans.iter().map(|span| span[1] as usize).sum::<usize>() == self.tokens()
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
        self.spans.iter().map(|span| span[1] as usize).max().unwrap_or(0)
    }

    /// The id of one sentence.
    pub fn id(&self, sentence: usize) -> u32 {
        self.row_positions[self.rows(sentence).start][1]
    }

    /// The rows of one sentence.
    pub fn rows(&self, sentence: usize) -> Range<usize> {
        let [start, length] = self.spans[sentence];
        start as usize..(start + length) as usize
    }

    /// Each row's position in its sentence, from 0.
    pub fn positions(&self) -> impl Iterator<Item = u32> {
        self.row_positions.iter().map(|place| place[0])
    }

    pub(crate) fn row_positions(&self) -> &[[u32; 2]] {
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
