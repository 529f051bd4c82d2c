//! The first pass over the text: it checks the files and counts their lines and words.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::{InputError, Lines, Result, words};

pub(super) type WordCounts = HashMap<Box<str>, i64>;

/// A text file that has been read to its end and found sound.
pub(super) struct Survey {
    pub(super) path: PathBuf,
    lines: usize,
    /// Lines up to the last one that has a word.
    lines_with_text: usize,
}

impl Survey {
    /// Reads the file, adding its words to `counts` if there are any to keep.
    pub(super) fn of(path: &Path, mut counts: Option<&mut WordCounts>) -> Result<Self> {
        let path = crate::text::find(path);
        if path.exists() && !path.is_file() {
            return Err(InputError::new(
                format!("{} is not a regular file", path.display()),
                "the text is read twice, so save it to a file first",
            ));
        }
        let (mut lines, mut lines_with_text) = (0, 0);
        let counting = counts.is_some();
        let survey_block = |text: &str, lines_before: usize| {
            let mut found: HashMap<&str, i64> = HashMap::default();
            if counting {
                words(text).for_each(|word| *found.entry(word).or_default() += 1);
            }
            let found: Vec<(Box<str>, i64)> =
                found.into_iter().map(|(w, n)| (w.into(), n)).collect();
            let count = memchr::memchr_iter(b'\n', text.as_bytes()).count();
            let blank = text.split_terminator('\n').rev().take_while(|l| words(l).next().is_none());
            let with_text = Some(count - blank.count()).filter(|&lines| lines > 0);
            (found, lines_before + count, with_text.map(|lines| lines_before + lines))
        };
        Lines::open(&path)?.for_each_block(survey_block, |(found, end, end_of_text)| {
            lines = end;
            lines_with_text = end_of_text.unwrap_or(lines_with_text);
            if let Some(counts) = &mut counts {
                found.into_iter().for_each(|(word, n)| *counts.entry(word).or_default() += n);
            }
            Ok(())
        })?;
        Ok(Self { path, lines, lines_with_text })
    }
}

/// The number of lines that the sides of a corpus share. Only blank lines may lie beyond it.
pub(super) fn common_lines(sides: &[Survey]) -> Result<usize> {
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
