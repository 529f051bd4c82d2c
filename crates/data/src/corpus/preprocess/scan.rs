//! The first pass over the text: it checks the files and counts their lines and words.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::{InputError, Lines, Result, words};

pub(super) type WordCounts = HashMap<Box<str>, i64>;

/// A text file that has been read to its end and found sound.
pub(super) struct ScannedFile {
    pub(super) path: PathBuf,
    lines: usize,
    /// Lines up to the last one that has a word.
    lines_with_text: usize,
}

impl ScannedFile {
    /// Reads the file, adding its words to `counts` if there are any to keep.
    pub(super) fn read(path: &Path, mut counts: Option<&mut WordCounts>) -> Result<Self> {
        let path = crate::text::find(path);
        if path.exists() && !path.is_file() {
            return Err(InputError::new(
                format!("{} is not a regular file", path.display()),
                "the text is read twice, so save it to a file first",
            ));
        }
        let mut lines = 0;
        let mut lines_with_text = 0;
        let counting = counts.is_some();
        let scan = |text: &str, _| scan_block(text, counting);
        Lines::open(&path)?.for_each_block(scan, |block| {
            if block.lines_with_text > 0 {
                lines_with_text = lines + block.lines_with_text;
            }
            lines += block.lines;
            if let Some(counts) = &mut counts {
                for (word, count) in block.words {
                    *counts.entry(word).or_default() += count;
                }
            }
            Ok(())
        })?;
        Ok(Self { path, lines, lines_with_text })
    }
}

struct ScannedBlock {
    words: Vec<(Box<str>, i64)>,
    lines: usize,
    lines_with_text: usize,
}

fn scan_block(text: &str, counting: bool) -> ScannedBlock {
    let mut counts: HashMap<&str, i64> = HashMap::default();
    if counting {
        for word in words(text) {
            *counts.entry(word).or_default() += 1;
        }
    }
    let lines = memchr::memchr_iter(b'\n', text.as_bytes()).count();
    let blank_at_end =
        text.split_terminator('\n').rev().take_while(|line| words(line).next().is_none()).count();
    ScannedBlock {
        words: counts.into_iter().map(|(word, count)| (word.into(), count)).collect(),
        lines,
        lines_with_text: lines - blank_at_end,
    }
}

/// The number of lines that the sides of a corpus share. Only blank lines may lie beyond it.
pub(super) fn common_lines(sides: &[ScannedFile]) -> Result<usize> {
    let shortest = sides.iter().min_by_key(|side| side.lines).expect("a corpus has a side");
    if let Some(longer) = sides.iter().find(|side| side.lines_with_text > shortest.lines) {
        return Err(InputError::new(
            format!(
                "{} has {} lines but {} has {}",
                longer.path.display(),
                longer.lines,
                shortest.path.display(),
                shortest.lines
            ),
            "line N of one file must translate line N of the other",
        ));
    }
    if shortest.lines == 0 {
        return Err(InputError::new(
            format!("{} is empty", shortest.path.display()),
            "it should hold one sentence a line",
        ));
    }
    Ok(shortest.lines)
}
