//! What tables about MIDI files have in common: finding the header, the columns, and the files that
//! the rows name.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::entries::Kind;
use crate::io::table::{self, Row, has_regular_quotes, unquoted};
use crate::{InputError, Lines, Result};

const FILE_COLUMNS: [&str; 5] = ["file", "filename", "path", "midi", "name"];

fn names_midi(cell: &str) -> bool {
    Kind::of(Path::new(cell)) == Kind::Midi
}

fn is_file_heading(cell: &str) -> bool {
    FILE_COLUMNS.contains(&cell.trim_start_matches('#').trim().to_lowercase().as_str())
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    Ok(Lines::open(path)?.read_all()?.nfc().collect())
}

fn all_rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    // In a TSV that no spreadsheet wrote, a quote is part of its cell.
    let quoting = delimiter != b'\t' || has_regular_quotes(text);
    table::rows(text.as_bytes(), delimiter, quoting).flatten().map(move |mut row| {
        for cell in row.cells.iter_mut().filter(|_| !quoting) {
            *cell = unquoted(cell).unwrap_or_else(|| std::mem::take(cell));
        }
        row
    })
}

/// The header and the rows below it. Titles and comments may stand above.
fn rows_from_header(text: &str, delimiter: u8) -> Vec<Row> {
    let mut rows: Vec<_> = all_rows(text, delimiter).collect();
    let is_wide = |Row { cells, .. }: &Row| {
        let is_comment =
            cells[0].starts_with('#') && !cells.iter().any(|cell| is_file_heading(cell));
        cells.iter().filter(|cell| !cell.is_empty()).count() > 1 && !is_comment
    };
    let first_song =
        rows.iter().position(|row| is_wide(row) && row.cells.iter().any(|cell| names_midi(cell)));
    let above = &rows[..first_song.unwrap_or(0)];
    let names_files = |row: &Row| row.cells.iter().any(|cell| is_file_heading(cell));
    let header = (above.iter().rposition(|row| is_wide(row) && names_files(row)))
        .or_else(|| above.iter().rposition(is_wide))
        .or_else(|| rows.iter().position(is_wide));
    rows.split_off(header.unwrap_or(rows.len()))
}

/// macOS spells accents in file names as separate characters.
pub(super) fn normalized(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").nfc().collect()
}

/// A path, then what is left of it as one folder after another is taken from its front.
pub(super) fn tails(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.split_once('/')?.1))
}

/// The header of a table whose cells are separated by tabs, semicolons or commas.
#[derive(Debug)]
pub(super) struct Header {
    pub(super) path: PathBuf,
    pub(super) delimiter: u8,
    pub(super) row: Row,
    pub(super) file_column: usize,
}

impl Header {
    /// Finds it in the table's `text`, or in the start of that. `example` is a good header.
    pub(super) fn find(path: &Path, text: &str, example: &str) -> Result<Self> {
        let songs = |rows: &[Row]| {
            let is_song =
                |row: &&Row| row.width() > 1 && row.cells.iter().any(|cell| names_midi(cell));
            rows.iter().filter(is_song).count()
        };
        let best = [b',', b';', b'\t']
            .map(|delimiter| (delimiter, rows_from_header(text, delimiter)))
            .into_iter()
            .filter(|(_, rows)| rows.len() > 1)
            .max_by_key(|(_, rows)| {
                (songs(rows), std::cmp::Reverse(rows[0].line), rows[0].cells.len())
            });
        let Some((delimiter, mut rows)) = best else {
            return Err(InputError::new(
                format!("{} is not a table of two or more columns with a header", path.display()),
                format!("its first line should name the columns, as in `{example}`"),
            ));
        };
        let row = rows.remove(0);
        if let Some(file) = row.cells.iter().find(|cell| names_midi(cell)) {
            return Err(InputError::new(
                format!(
                    "{}, line {}: {file} stands where a header belongs",
                    path.display(),
                    row.line
                ),
                format!("add a first line that names the columns, as in `{example}`"),
            ));
        }
        let named: Vec<_> = FILE_COLUMNS
            .into_iter()
            .filter_map(|name| row.cells.iter().position(|cell| cell.eq_ignore_ascii_case(name)))
            .collect();
        let has_files = |&column: &usize| rows.iter().any(|row| names_midi(row.cell(column)));
        let file_column = named.iter().copied().chain(0..row.cells.len()).find(has_files);
        let file_column = file_column.or(named.first().copied()).unwrap_or(0);
        Ok(Self { path: path.to_owned(), delimiter, row, file_column })
    }

    /// Gives `receive` each row of the table's whole `text`. There must be one.
    pub(super) fn read_rows(
        &self,
        text: &str,
        mut receive: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut quotes = table::QuoteWatch::new(&self.path, self.delimiter);
        let mut is_empty = true;
        for row in all_rows(text, self.delimiter).skip_while(|row| row.line < self.row.line) {
            quotes.check(&row)?;
            // Files that have been joined repeat their header.
            if row.cells != self.row.cells {
                is_empty = false;
                receive(row)?;
            }
        }
        quotes.finish();
        if is_empty {
            return Err(InputError::new(
                format!("{} has only a header", self.path.display()),
                "add a row for each file",
            ));
        }
        Ok(())
    }

    pub(super) fn heading(&self, column: usize) -> &str {
        &self.row.cells[column]
    }

    /// The column called `name`, unless that is the files'.
    pub(super) fn find_column(&self, name: &str) -> Option<usize> {
        (0..self.row.cells.len()).find(|&column| {
            column != self.file_column && self.heading(column).eq_ignore_ascii_case(name)
        })
    }

    /// The column called `name`. Without a name, it is `label`, or the only one that is not `taken`.
    pub(super) fn column(&self, name: Option<&str>, taken: &[usize], flag: &str) -> Result<usize> {
        let wanted = name.unwrap_or("label");
        if let Some(column) = self.find_column(wanted).filter(|_| !wanted.is_empty()) {
            return Ok(column);
        }
        let is_free = |column: &usize| {
            *column != self.file_column
                && !taken.contains(column)
                && !self.heading(*column).is_empty()
        };
        let free: Vec<_> = (0..self.row.cells.len()).filter(is_free).collect();
        if name.is_none()
            && let [only] = free[..]
            && !self.heading(only).eq_ignore_ascii_case("fold")
        {
            return Ok(only);
        }
        Err(InputError::settings(self.lacks(wanted), format!("choose one with {flag}")))
    }

    /// The message for a column that is not there.
    pub(super) fn lacks(&self, name: &str) -> String {
        format!(
            "{} has no column named {name:?}, only {}",
            self.path.display(),
            self.row.cells.join(", ")
        )
    }

    pub(super) fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.path.display())
    }

    pub(super) fn fault(&self, line: u64, cause: String, help: &str) -> InputError {
        InputError::new(cause, help).within(self.place(line))
    }

    /// A cell's text, which may be empty.
    pub(super) fn optional_cell<'a>(&self, row: &'a Row, column: usize) -> Result<&'a str> {
        let width = self.row.cells.len();
        if row.width() > width {
            return Err(self.fault(
                row.line,
                format!("it has {} cells, and the header {width}", row.cells.len()),
                "put quotes around a cell that holds the separator",
            ));
        }
        Ok(row.cell(column))
    }

    /// A cell's text, which must not be empty.
    pub(super) fn cell<'a>(&self, row: &'a Row, column: usize) -> Result<&'a str> {
        let cell = self.optional_cell(row, column)?;
        if cell.is_empty() {
            return Err(self.fault(
                row.line,
                format!("its {} is missing", self.heading(column)),
                "fill it in, or remove the row",
            ));
        }
        Ok(cell)
    }

    /// A cell's number.
    pub(super) fn number(&self, row: &Row, column: usize) -> Result<f64> {
        let cell = self.cell(row, column)?;
        table::number(cell, self.delimiter).map_err(|cause| {
            self.fault(
                row.line,
                format!("its {} {cell:?} {cause}", self.heading(column)),
                "write it as in 1250 or 1.25, or remove the row",
            )
        })
    }
}
