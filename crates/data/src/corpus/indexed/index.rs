//! Reading and checking an `.idx` file, in the mmap layout or the legacy one.

use std::ops::Range;
use std::path::Path;
use std::sync::Once;

use super::element::Element;
use crate::{InputError, Result, map_file};

pub(super) const MMAP_MAGIC: &[u8] = b"MMIDIDX\0\0";
pub(super) const LEGACY_MAGIC: &[u8] = b"TNTIDX\0\0";

/// Examples are numbered in 32 bits.
const MAX_SENTENCES: u64 = u32::MAX as u64;
/// One offset is kept for this many sentences; the lengths give the rest.
const SENTENCES_PER_OFFSET: usize = 16;

pub(super) struct Index {
    pub(super) element: Element,
    /// The legacy layout stores each id plus one.
    pub(super) added: i64,
    pub(super) lengths: Vec<u32>,
    offsets: Vec<u64>,
    total_ids: u64,
}

impl Index {
    pub(super) fn new(element: Element, added: i64, lengths: Vec<u32>) -> Self {
        let mut total_ids = 0;
        let offsets = lengths
            .chunks(SENTENCES_PER_OFFSET)
            .map(|group| {
                let start = total_ids;
                total_ids += sum(group);
                start
            })
            .collect();
        Self { element, added, lengths, offsets, total_ids }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = map_file(path)?;
        let parsed = if let Some(rest) = bytes.strip_prefix(MMAP_MAGIC) {
            Self::parse_mmap(Fields(rest), path)
        } else if let Some(rest) = bytes.strip_prefix(LEGACY_MAGIC) {
            Self::parse_legacy(Fields(rest))
        } else {
            Err("it does not start like an mmap or a lazy index".to_owned())
        };
        parsed.map_err(|cause| {
            InputError::new(
                format!("{} is damaged: {cause}", path.display()),
                "copy it again from its source, or run `preprocess` again",
            )
        })
    }

    fn parse_mmap(mut fields: Fields<'_>, path: &Path) -> Parsed<Self> {
        fields.version()?;
        let element = element(fields.array::<1>(1)?[0][0].into())?;
        let count = within_limit(fields.number()?)?;
        let lengths = lengths(fields.array(count)?.iter().map(|&n| i32::from_le_bytes(n).into()))?;
        let wrapped = check_offsets(fields.array(count)?, &lengths, element.size() as u64)?;
        fields.finish()?;
        static WARNED: Once = Once::new();
        if let Some(sentence) = wrapped {
            WARNED.call_once(|| log::warn!(
                "{}: the offsets overflowed 32 bits at sentence {sentence}, as fairseq writes \
                 them under NumPy 2; in this and any other such index they are recovered from the lengths",
                path.display()
            ));
        }
        Ok(Self::new(element, 0, lengths))
    }

    fn parse_legacy(mut fields: Fields<'_>) -> Parsed<Self> {
        fields.version()?;
        let element = element(fields.number()?)?;
        let _element_size = fields.number()?;
        let count = within_limit(fields.number()?)?;
        let dimensions = fields.number()?;
        if dimensions != count {
            return Err(format!("it has {dimensions} lengths for {count} sentences"));
        }
        fields.array::<8>(count + 1)?;
        let offsets = fields.array(count + 1)?;
        let lengths = lengths(fields.array(count)?.iter().map(|&n| i64::from_le_bytes(n)))?;
        check_offsets(offsets, &lengths, 1)?;
        fields.finish()?;
        Ok(Self::new(element, 1, lengths))
    }

    pub(super) fn total_bytes(&self) -> u64 {
        self.total_ids.saturating_mul(self.element.size() as u64)
    }

    pub(super) fn bytes_of(&self, sentence: usize) -> Range<usize> {
        let group = sentence / SENTENCES_PER_OFFSET;
        let start =
            self.offsets[group] + sum(&self.lengths[group * SENTENCES_PER_OFFSET..sentence]);
        let size = self.element.size();
        start as usize * size..(start as usize + self.lengths[sentence] as usize) * size
    }
}

type Parsed<T> = std::result::Result<T, String>;

fn within_limit(count: u64) -> Parsed<u64> {
    if count <= MAX_SENTENCES {
        Ok(count)
    } else {
        Err(format!("it claims {count} sentences, and the limit is {MAX_SENTENCES}"))
    }
}

fn sum(lengths: &[u32]) -> u64 {
    lengths.iter().copied().map(u64::from).sum()
}

fn element(code: u64) -> Parsed<Element> {
    Element::from_code(code).ok_or_else(|| format!("{code} is not the code of a number type"))
}

fn lengths(stored: impl ExactSizeIterator<Item = i64>) -> Parsed<Vec<u32>> {
    let mut lengths = Vec::with_capacity(stored.len());
    for (sentence, length) in (1u64..).zip(stored) {
        let checked = u32::try_from(length);
        lengths.push(checked.map_err(|_| format!("sentence {sentence} has length {length}"))?);
    }
    Ok(lengths)
}

/// Checks that each sentence starts where the last one ended. Returns the first sentence, from 1,
/// whose offset is right only in its low 32 bits.
fn check_offsets(offsets: &[[u8; 8]], lengths: &[u32], unit: u64) -> Parsed<Option<u64>> {
    let mut expected = 0u64;
    let mut wrapped = None;
    for (sentence, (&offset, &length)) in (1..).zip(offsets.iter().zip(lengths)) {
        let offset = i64::from_le_bytes(offset);
        if offset as u64 != expected {
            if offset as u32 != expected as u32 || expected < 1 << 31 {
                return Err(format!("sentence {sentence} is at offset {offset}, not {expected}"));
            }
            wrapped.get_or_insert(sentence);
        }
        expected = expected.saturating_add(u64::from(length) * unit);
    }
    Ok(wrapped)
}

/// The unread rest of an index.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self, count: u64) -> Parsed<&'a [[u8; N]]> {
        let needed = count.saturating_mul(N as u64);
        if needed > self.0.len() as u64 {
            return Err(format!("it ends at least {} bytes early", needed - self.0.len() as u64));
        }
        let (taken, rest) = self.0.split_at(needed as usize);
        self.0 = rest;
        Ok(taken.as_chunks().0)
    }

    fn number(&mut self) -> Parsed<u64> {
        Ok(u64::from_le_bytes(self.array(1)?[0]))
    }

    fn version(&mut self) -> Parsed<()> {
        match self.number()? {
            1 => Ok(()),
            other => Err(format!("its version is {other}, and only version 1 exists")),
        }
    }

    fn finish(self) -> Parsed<()> {
        match self.0.len() {
            0 => Ok(()),
            extra => Err(format!("{extra} bytes follow its last sentence")),
        }
    }
}
