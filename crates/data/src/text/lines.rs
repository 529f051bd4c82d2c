//! Lines of text, read from files as people save them.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::encoding;
use crate::io::with_suffix;
use crate::{InputError, Result, check_cancelled};

const BLOCK_BYTES: u64 = 1 << 20;

/// `path`, or `path` with `.gz` if only that exists.
pub(crate) fn find(path: &Path) -> PathBuf {
    let gzipped = with_suffix(path, "gz");
    if !path.exists() && gzipped.exists() { gzipped } else { path.to_owned() }
}

/// The lines of a file or of standard input, without their endings.
pub struct Lines {
    reader: Box<dyn BufRead>,
    path: PathBuf,
    lines_read: usize,
}

impl Lines {
    /// Opens `path`, which may be gzipped or UTF-16. `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new(Box::new(io::stdin()), Path::new("standard input"));
        }
        let file =
            std::fs::File::open(path).map_err(|cause| InputError::io("read", path, &cause))?;
        Self::new(Box::new(file), path)
    }

    fn new(source: Box<dyn Read>, path: &Path) -> Result<Self> {
        let decoded =
            encoding::to_utf8(source).map_err(|cause| InputError::io("read", path, &cause))?;
        Ok(Self {
            reader: Box::new(BufReader::with_capacity(1 << 16, decoded)),
            path: path.to_owned(),
            lines_read: 0,
        })
    }

    /// The rest of the lines, with `\n` between them.
    pub fn read_all(self) -> Result<String> {
        Ok(self.collect::<Result<Vec<_>>>()?.join("\n"))
    }

    /// The same, unless the rest has more than this many `bytes`.
    #[doc(hidden)]
    pub fn read_all_within(mut self, bytes: u64) -> Result<Option<String>> {
        let mut start = Vec::new();
        (self.reader.take(bytes + 1).read_to_end(&mut start))
            .map_err(|cause| InputError::io("read", &self.path, &cause))?;
        if start.len() as u64 > bytes {
            return Ok(None);
        }
        self.reader = Box::new(io::Cursor::new(start));
        self.read_all().map(Some)
    }

    /// The next `count` lines or as many as are left, unless none is.
    #[doc(hidden)]
    pub fn next_few(&mut self, count: usize) -> Result<Option<Vec<String>>> {
        let lines = self.take(count).collect::<Result<Vec<_>>>()?;
        Ok(if lines.is_empty() { None } else { Some(lines) })
    }

    /// The rest, as bytes that have not yet been checked to be UTF-8.
    #[doc(hidden)]
    pub fn into_bytes(self) -> impl Read {
        self.reader
    }

    /// Reads at least `bytes` bytes and on to the end of a line. The result is empty at the end.
    fn read_block(&mut self, bytes: u64) -> Result<Vec<u8>> {
        check_cancelled()?;
        let mut block = Vec::with_capacity(bytes as usize + 256);
        (&mut self.reader)
            .take(bytes)
            .read_to_end(&mut block)
            .and_then(|_| self.reader.read_until(b'\n', &mut block))
            .map_err(|cause| InputError::io("read", &self.path, &cause))?;
        if block.last().is_some_and(|&last| last != b'\n') {
            block.push(b'\n');
        }
        Ok(block)
    }

    /// Passes blocks of whole lines, each ending in `\n`, to `work` on all cores, and the results
    /// to `consume` in the file's order. `work` also gets the number of lines before its block.
    pub(crate) fn for_each_block<T: Send>(
        mut self,
        work: impl Fn(&str, usize) -> T + Sync,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        loop {
            let mut blocks = Vec::new();
            while blocks.len() < 4 * rayon::current_num_threads() {
                let block = self.read_block(BLOCK_BYTES)?;
                if block.is_empty() {
                    break;
                }
                let lines_before = self.lines_read;
                self.lines_read += memchr::memchr_iter(b'\n', &block).count();
                blocks.push((block, lines_before));
            }
            if blocks.is_empty() {
                return Ok(());
            }
            let path = &self.path;
            let results: Vec<Result<T>> = blocks
                .par_iter()
                .map(|(block, before)| Ok(work(as_text(block, path, *before)?, *before)))
                .collect();
            for result in results {
                consume(result?)?;
            }
        }
    }
}

impl Iterator for Lines {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = match self.read_block(0) {
            Ok(line) if line.is_empty() => return None,
            Ok(line) => line,
            Err(error) => return Some(Err(error)),
        };
        self.lines_read += 1;
        Some(as_text(&line, &self.path, self.lines_read - 1).map(without_line_ends))
    }
}

/// A line less its ending. A carriage return inside it becomes a space.
pub fn without_line_ends(line: &str) -> String {
    line.trim_end_matches(['\n', '\r']).replace('\r', " ")
}

fn as_text<'a>(block: &'a [u8], path: &Path, lines_before: usize) -> Result<&'a str> {
    std::str::from_utf8(block).map_err(|cause| {
        let valid = &block[..cause.valid_up_to()];
        let line = lines_before + memchr::memchr_iter(b'\n', valid).count() + 1;
        let column = valid.len() - memchr::memrchr(b'\n', valid).map_or(0, |end| end + 1) + 1;
        InputError::new(
            format!(
                "{}, line {line}: byte {column} (0x{:02X}) is not valid UTF-8",
                path.display(),
                block[valid.len()]
            ),
            "convert the file to UTF-8, for example with `iconv -f latin1 -t utf-8`",
        )
    })
}
