//! The second pass over the text: it writes one side of one split.

use std::path::Path;

use super::options::DatasetFormat;
use crate::corpus::indexed::{DatasetWriter, Encoding, IndexFormat};
use crate::text::without_line_ends;
use crate::{AtomicFile, Dictionary, EOS, Lines, Result, UNK, words};

struct EncodedBlock {
    bytes: Vec<u8>,
    lengths: Vec<u32>,
    /// The words that became `<unk>`.
    unknown: u64,
}

/// Writes the first `lines` lines of `text` at `prefix`, and returns the files uncommitted.
pub(super) fn binarize(
    text: &Path,
    lines: usize,
    dictionary: &Dictionary,
    prefix: &Path,
    format: DatasetFormat,
) -> Result<Vec<AtomicFile>> {
    let index_format = match format {
        DatasetFormat::Mmap => IndexFormat::Mmap,
        DatasetFormat::Lazy | DatasetFormat::Cached => IndexFormat::Legacy,
        DatasetFormat::Raw => return copy_text(text, lines, prefix).map(|file| vec![file]),
    };
    let encoding = Encoding::new(index_format, dictionary.size());
    let encode_block = |block: &str, lines_before: usize| {
        let mut encoded = EncodedBlock {
            bytes: Vec::with_capacity(block.len()),
            lengths: Vec::new(),
            unknown: 0,
        };
        for line in block.split_terminator('\n').take(lines.saturating_sub(lines_before)) {
            let mut length = 1;
            for word in words(line) {
                let id = dictionary.id(word);
                encoded.unknown += u64::from(id == UNK && word != "<unk>");
                encoding.push(id, &mut encoded.bytes);
                length += 1;
            }
            encoding.push(EOS, &mut encoded.bytes);
            encoded.lengths.push(length);
        }
        encoded
    };
    let mut writer = DatasetWriter::create(prefix, encoding)?;
    let mut tokens = 0;
    let mut unknown = 0;
    Lines::open(text)?.for_each_block(encode_block, |block| {
        tokens += block.lengths.iter().copied().map(u64::from).sum::<u64>();
        unknown += block.unknown;
        writer.append(&block.bytes, &block.lengths)
    })?;
    log::info!(
        "{}: {lines} sentences, {tokens} tokens, {:.3}% replaced by <unk>",
        prefix.display(),
        100.0 * unknown as f64 / tokens as f64
    );
    Ok(writer.finish()?.into())
}

pub(super) fn copy_text(text: &Path, lines: usize, destination: &Path) -> Result<AtomicFile> {
    let mut file = AtomicFile::create(destination)?;
    let tidy_block = |block: &str, lines_before: usize| -> String {
        let kept = block.split_terminator('\n').take(lines.saturating_sub(lines_before));
        kept.map(|line| without_line_ends(line) + "\n").collect()
    };
    Lines::open(text)?.for_each_block(tidy_block, |block| file.write(block.as_bytes()))?;
    Ok(file)
}
