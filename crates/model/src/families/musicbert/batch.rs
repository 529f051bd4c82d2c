//! Lines of octuples on a device, and the tokens among them that are asked about.

use std::ops::Range;

use candle_core::Device;
use ferroseq_data::music::{FIELDS, Field};
use ferroseq_data::{EOS, PAD};
use ferroseq_kernels::{ClassRanges, Lookup, Sequences, send_together};

use crate::Result;
use crate::layers::FIRST_POSITION;

/// Lines laid end to end, an octuple to a row.
///
/// An octuple that starts with `<pad>`, as the original's random tokens can make one, is zeroed and
/// takes no position; nothing attends to it, but it still attends. Such rows go last in their line.
#[derive(Debug)]
pub struct OctupleBatch {
    pub(super) tokens: Lookup,
    pub(super) positions: Lookup,
    pub(super) rows: Sequences,
    pub(super) visible: Sequences,
    /// The row of each octuple, line after line.
    pub(super) row_of: Vec<u32>,
}

impl OctupleBatch {
    /// Takes each line's index in its dataset, and its ids, which are whole octuples.
    pub fn new(ids: &[u32], lines: &[impl AsRef<[u32]>], device: &Device) -> Result<Self> {
        let mut tokens = Vec::new();
        let mut row_of = Vec::new();
        let mut lengths = Vec::new();
        let mut visible = Vec::new();
        for line in lines {
            let (octuples, []) = line.as_ref().as_chunks::<FIELDS>() else {
                return Err(candle_core::Error::msg("a line is not whole octuples").into());
            };
            let (shown, padding): (Vec<usize>, Vec<usize>) =
                (0..octuples.len()).partition(|&index| octuples[index][0] != PAD);
            let first = row_of.len();
            row_of.resize(first + octuples.len(), 0);
            for (row, &index) in (first..).zip(shown.iter().chain(&padding)) {
                row_of[first + index] = row as u32;
                tokens.extend(octuples[index]);
            }
            lengths.push(octuples.len());
            visible.push(shown.len());
        }
        let mut rows = Sequences::new(ids.iter().copied().zip(lengths), &Device::Cpu)?;
        let mut tokens = Lookup::new(tokens, &Device::Cpu)?.with_padding_index(PAD);
        let mut visible = rows.shortened(visible)?;
        let mut positions = Lookup::new(
            rows.positions().map(|position| position + FIRST_POSITION).collect(),
            &Device::Cpu,
        )?;
        if !device.is_cpu() {
            tokens.prepare_backward()?;
            positions.prepare_backward()?;
            send_together(&mut [&mut tokens, &mut positions, &mut rows, &mut visible], device)?;
        }
        Ok(Self { tokens, positions, rows, visible, row_of })
    }

    /// The number of tokens.
    pub fn tokens(&self) -> usize {
        self.tokens.ids().len()
    }

    /// The rows of a line's notes, which are the octuples that do not start with `<s>`, `<pad>` or `</s>`.
    pub(super) fn note_rows(&self, line: usize) -> impl Iterator<Item = usize> {
        self.rows.rows(line).filter(|row| self.tokens.ids()[FIELDS * row] > EOS)
    }

    /// The rows of the octuples that start with `<pad>`.
    pub(super) fn padding(&self) -> impl Iterator<Item = Range<usize>> {
        let of_line = |line| self.visible.rows(line).end..self.rows.rows(line).end;
        (0..self.rows.count()).map(of_line).filter(|rows| !rows.is_empty())
    }
}

/// Some tokens of a batch, grouped by field, since each field has its own part of the upsampling.
#[derive(Debug)]
pub struct Targets {
    /// The row of each one's octuple.
    pub(super) rows: Lookup,
    /// For each field, where its tokens lie in that order.
    pub(super) fields: [Range<usize>; FIELDS],
    /// Each one's true id.
    pub(super) ids: Lookup,
    /// The ids of each one's field.
    pub(super) field_ids: ClassRanges,
    /// Each one's place among the tokens as they were given.
    pub(super) given_order: Vec<usize>,
}

impl Targets {
    /// Takes, for each line, the index and the true id of each token. `None` if there are none.
    pub fn new(
        batch: &OctupleBatch,
        lines: &[impl AsRef<[(u32, u32)]>],
        device: &Device,
    ) -> Result<Option<Self>> {
        let mut tokens = Vec::new();
        for (line, targets) in lines.iter().enumerate() {
            let rows = &batch.row_of[batch.rows.rows(line)];
            for &(index, id) in targets.as_ref() {
                tokens.push((
                    index as usize % FIELDS,
                    tokens.len(),
                    rows[index as usize / FIELDS],
                    id,
                ));
            }
        }
        if tokens.is_empty() {
            return Ok(None);
        }
        tokens.sort_unstable();
        let start = |field| tokens.partition_point(|token| token.0 < field);
        let mut rows = Lookup::new(tokens.iter().map(|token| token.2).collect(), &Device::Cpu)?;
        let mut ids = Lookup::new(tokens.iter().map(|token| token.3).collect(), &Device::Cpu)?;
        let field_ids = tokens.iter().map(|token| Field::ALL[token.0].ids()).collect();
        let mut field_ids = ClassRanges::new(field_ids, &Device::Cpu)?;
        if !device.is_cpu() {
            rows.prepare_backward()?;
            send_together(&mut [&mut rows, &mut ids, &mut field_ids], device)?;
        }
        Ok(Some(Self {
            rows,
            fields: std::array::from_fn(|field| start(field)..start(field + 1)),
            ids,
            field_ids,
            given_order: tokens.iter().map(|token| token.1).collect(),
        }))
    }

    /// The fields that have tokens, and where those lie.
    pub(super) fn groups(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.fields.iter().cloned().enumerate().filter(|(_, rows)| !rows.is_empty())
    }
}
