//! The second pass over the text: it writes one side of one split.

use std::path::Path;

use super::options::DatasetFormat;
use crate::corpus::indexed::{DatasetWriter, Encoding, Layout};
use crate::text::without_line_ends;
use crate::{AtomicFile, Dictionary, EOS, Lines, Result, UNK, words};

/// Writes the first `lines` lines of `text` at `prefix`, and returns the files uncommitted.
pub(super) fn binarize(
    text: &Path,
    lines: usize,
    dictionary: &Dictionary,
    prefix: &Path,
    format: DatasetFormat,
) -> Result<Vec<AtomicFile>> {
    let layout = match format {
        DatasetFormat::Mmap => Layout::Mmap,
        DatasetFormat::Lazy | DatasetFormat::Cached => Layout::Legacy,
        DatasetFormat::Raw => return copy_text(text, lines, prefix).map(|file| vec![file]),
    };
    let encoding = Encoding::new(layout, dictionary.size());
    let encode_block = |block: &str, lines_before: usize| {
        let (mut bytes, mut lengths, mut unknown) = (Vec::with_capacity(block.len()), vec![], 0u64);
        for line in block.split_terminator('\n').take(lines.saturating_sub(lines_before)) {
            let mut length = 1;
            for word in words(line) {
                let id = dictionary.id(word);
                unknown += u64::from(id == UNK && word != "<unk>");
                encoding.push(id, &mut bytes);
                length += 1;
            }
            encoding.push(EOS, &mut bytes);
            lengths.push(length);
        }
        (bytes, lengths, unknown)
    };
    let mut writer = DatasetWriter::create(prefix, encoding)?;
    let (mut tokens, mut unknown) = (0u64, 0u64);
    Lines::open(text)?.for_each_block(encode_block, |(bytes, lengths, replaced)| {
        tokens += lengths.iter().copied().map(u64::from).sum::<u64>();
        unknown += replaced;
        writer.append(&bytes, &lengths)
    })?;
    log::info!(
        "{}: {lines} sentences, {tokens} tokens, {:.3}% replaced by <unk>",
        prefix.display(),
        100.0 * unknown as f64 / tokens as f64
    );
    Ok(writer.finish()?.into())
}

fn copy_text(text: &Path, lines: usize, destination: &Path) -> Result<AtomicFile> {
    let mut file = AtomicFile::create(destination)?;
    let tidy_block = |block: &str, lines_before: usize| -> String {
        let kept = block.split_terminator('\n').take(lines.saturating_sub(lines_before));
        kept.map(|line| without_line_ends(line) + "\n").collect()
    };
    Lines::open(text)?.for_each_block(tidy_block, |block| file.write(block.as_bytes()))?;
    Ok(file)
}
