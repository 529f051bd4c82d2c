//! Writing a dataset byte for byte as fairseq does.

use std::path::Path;

use super::element::Element;
use super::index::{LEGACY_MAGIC, MMAP_MAGIC};
use crate::io::with_suffix;
use crate::{AtomicFile, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IndexFormat {
    Mmap,
    Legacy,
}

/// How ids become the bytes of a `.bin`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Encoding {
    format: IndexFormat,
    element: Element,
}

impl Encoding {
    pub(crate) fn new(format: IndexFormat, dictionary_size: usize) -> Self {
        let element = match format {
            IndexFormat::Legacy => Element::I32,
            // fairseq's threshold, a little short of what 16 bits hold.
            IndexFormat::Mmap if dictionary_size < 65500 => Element::U16,
            IndexFormat::Mmap => Element::U32,
        };
        Self { format, element }
    }

    #[inline]
    pub(crate) fn push(self, id: u32, bytes: &mut Vec<u8>) {
        match (self.format, self.element) {
            (IndexFormat::Legacy, _) => bytes.extend((id + 1).to_le_bytes()),
            (IndexFormat::Mmap, Element::U16) => bytes.extend((id as u16).to_le_bytes()),
            (IndexFormat::Mmap, _) => bytes.extend(id.to_le_bytes()),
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
        let Self { encoding: Encoding { format, element }, bin, mut index, lengths } = self;
        let count = lengths.len() as u64;
        let size = element.size() as u64;
        let wide_lengths = lengths.iter().copied().map(u64::from);
        let offsets = [0].into_iter().chain(wide_lengths.clone().scan(0, |end, length| {
            *end += length;
            Some(*end)
        }));
        match format {
            IndexFormat::Mmap => {
                index.write(MMAP_MAGIC)?;
                write_numbers(&mut index, [1])?;
                index.write(&[element as u8])?;
                write_numbers(&mut index, [count])?;
                for length in &lengths {
                    index.write(&length.to_le_bytes())?;
                }
                write_numbers(&mut index, offsets.take(lengths.len()).map(|ids| ids * size))?;
            }
            IndexFormat::Legacy => {
                index.write(LEGACY_MAGIC)?;
                write_numbers(&mut index, [1, element as u64, size, count, count])?;
                write_numbers(&mut index, (0..=count).chain(offsets).chain(wide_lengths))?;
            }
        }
        Ok([bin, index])
    }
}

fn write_numbers(file: &mut AtomicFile, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    for number in numbers {
        file.write(&number.to_le_bytes())?;
    }
    Ok(())
}
