//! Writing a dataset byte for byte as fairseq does.

use std::path::Path;

use super::element::Element;
use super::index::{LEGACY_MAGIC, MMAP_MAGIC};
use crate::io::with_suffix;
use crate::{AtomicFile, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Mmap,
    Legacy,
}

/// How ids become the bytes of a `.bin`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Encoding {
    layout: Layout,
    element: Element,
}

impl Encoding {
    pub(crate) fn new(layout: Layout, dictionary_size: usize) -> Self {
        let element = match layout {
            Layout::Legacy => Element::I32,
            // fairseq's threshold, a little short of what 16 bits hold.
            Layout::Mmap if dictionary_size < 65500 => Element::U16,
            Layout::Mmap => Element::U32,
        };
        Self { layout, element }
    }

    #[inline]
    pub(crate) fn push(self, id: u32, bytes: &mut Vec<u8>) {
        match (self.layout, self.element) {
            (Layout::Legacy, _) => bytes.extend((id + 1).to_le_bytes()),
            (Layout::Mmap, Element::U16) => bytes.extend((id as u16).to_le_bytes()),
            (Layout::Mmap, _) => bytes.extend(id.to_le_bytes()),
        }
    }
}

pub(crate) struct DatasetWriter {
    encoding: Encoding,
    bin: AtomicFile,
    index: AtomicFile,
    lengths: Vec<u32>,
}

impl DatasetWriter {
    pub(crate) fn create(prefix: &Path, encoding: Encoding) -> Result<Self> {
        Ok(Self {
            encoding,
            bin: AtomicFile::create(&with_suffix(prefix, "bin"))?,
            index: AtomicFile::create(&with_suffix(prefix, "idx"))?,
            lengths: Vec::new(),
        })
    }

    /// Adds sentences of these lengths, whose ids are already encoded.
    pub(crate) fn append(&mut self, bytes: &[u8], lengths: &[u32]) -> Result<()> {
        self.lengths.extend(lengths);
        self.bin.write(bytes)
    }

    /// Writes the index, and returns both files for the caller to commit.
    pub(crate) fn finish(self) -> Result<[AtomicFile; 2]> {
        let Self { encoding: Encoding { layout, element }, bin, mut index, lengths } = self;
        let (count, size) = (lengths.len() as u64, element.size() as u64);
        let wide_lengths = lengths.iter().copied().map(u64::from);
        let offsets = [0].into_iter().chain(wide_lengths.clone().scan(0, |end, length| {
            *end += length;
            Some(*end)
        }));
        match layout {
            Layout::Mmap => {
                index.write(MMAP_MAGIC)?;
                write_numbers(&mut index, [1])?;
                index.write(&[element as u8])?;
                write_numbers(&mut index, [count])?;
                lengths.iter().try_for_each(|length| index.write(&length.to_le_bytes()))?;
                write_numbers(&mut index, offsets.take(lengths.len()).map(|ids| ids * size))?;
            }
            Layout::Legacy => {
                index.write(LEGACY_MAGIC)?;
                write_numbers(&mut index, [1, element as u64, size, count, count])?;
                write_numbers(&mut index, (0..=count).chain(offsets).chain(wide_lengths))?;
            }
        }
        Ok([bin, index])
    }
}

fn write_numbers(file: &mut AtomicFile, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    numbers.into_iter().try_for_each(|number| file.write(&number.to_le_bytes()))
}
