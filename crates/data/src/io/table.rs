//! Reading CSV and TSV files as spreadsheets and people write them, and writing their cells.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::{InputError, Result};

/// A longer cell with delimiters in it is taken for rows behind an unclosed quote.
const MOST_LINES_IN_A_CELL: usize = 2;

const FORMULA_SIGNS: [char; 4] = ['=', '+', '-', '@'];

/// `text` as a cell of a TSV file. It stays on its line, no reader takes its quotes for the table's, and no
/// spreadsheet takes it for a formula.
pub fn table_cell(text: &str) -> Cow<'_, str> {
    let mut cell = Cow::Borrowed(text);
    if text.contains(char::is_control) {
        let escaped = |character: char| {
            if character.is_control() {
                character.escape_default().to_string()
            } else {
                character.into()
            }
        };
        cell = text.chars().map(escaped).collect();
    }
    if text.trim_start().starts_with(FORMULA_SIGNS) && text.parse::<f64>().is_err() {
        cell = format!("'{cell}").into();
    }
    if cell.contains('"') {
        cell = format!("\"{}\"", cell.replace('"', "\"\"")).into();
    }
    cell
}

/// A cell without the `'` that [`table_cell`] puts before what looks like a formula.
pub(crate) fn without_guard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| text.starts_with(FORMULA_SIGNS)).unwrap_or(cell)
}

#[derive(Debug)]
pub(crate) struct Row {
    /// The line of the file on which it starts, from 1.
    pub(crate) line: u64,
    /// Trimmed.
    pub(crate) cells: Vec<String>,
}

impl Row {
    /// A cell beyond the row's end is empty.
    pub(crate) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// The cells up to the last that has anything in it.
    pub(crate) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// Watches the rows of a table for a stray quote, which makes one cell of several lines.
pub(crate) struct QuoteWatch<'a> {
    path: &'a Path,
    delimiter: u8,
    /// The lines on which the rows of several lines start.
    long_rows: Vec<u64>,
}

impl<'a> QuoteWatch<'a> {
    pub(crate) fn new(path: &'a Path, delimiter: u8) -> Self {
        Self { path, delimiter, long_rows: Vec::new() }
    }

    /// Fails if a cell's further lines look like rows. In prose, a space follows a comma or a semicolon.
    pub(crate) fn check(&mut self, row: &Row) -> Result<()> {
        let delimiter = char::from(self.delimiter);
        let swallows_rows = |cell: &String| {
            let afters = || cell.lines().skip(1).flat_map(|line| line.split(delimiter).skip(1));
            afters().any(|after| !after.is_empty() && !after.starts_with(' '))
                || afters().next().is_some() && cell.lines().count() > MOST_LINES_IN_A_CELL
        };
        if row.cells.iter().any(swallows_rows) {
            return Err(InputError::new(
                format!(
                    "{}, line {}: a quote opens here and swallows the rows below",
                    self.path.display(),
                    row.line
                ),
                "close it, and double each quote inside the cell",
            ));
        }
        // Two rows that have become one leave a delimiter in the cell.
        if row.cells.iter().any(|cell| cell.contains('\n') && cell.contains(delimiter)) {
            self.long_rows.push(row.line);
        }
        Ok(())
    }

    /// Warns of the rows that may or may not have been meant as one.
    pub(crate) fn finish(self) {
        if let Some(first) = self.long_rows.first() {
            log::warn!(
                "{}, line {first}: a quote opens here and closes on a later line, so those lines are one row ({} such rows); if they are several, double the quote",
                self.path.display(),
                self.long_rows.len()
            );
        }
    }
}

/// Whether every cell of a TSV that has quotes is wrapped in them, with the inner ones doubled, and spans
/// no rows.
pub(crate) fn has_regular_quotes(text: &str) -> bool {
    static REGULAR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(?:(?:"(?:[^"\t]|"")*"|"(?:[^"\n]|"")*"|[^"\t\n]*)(?:[\t\n]|$))*$"#)
            .expect("the pattern is valid")
    });
    REGULAR.is_match(text)
}

/// The number in a `cell`, or what is wrong with it. A spreadsheet that puts semicolons between cells
/// writes decimal commas; elsewhere, a comma before three digits may also mark thousands.
pub(crate) fn number(cell: &str, delimiter: u8) -> std::result::Result<f64, &'static str> {
    static THOUSANDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[-+]?[1-9]\d{0,2},\d{3}$").expect("the pattern is valid"));
    let number = match cell.parse::<f64>() {
        Ok(number) => Some(number),
        Err(_) => {
            let plain = cell.nfkc().collect::<String>().replace('−', "-");
            if delimiter != b';' && THOUSANDS.is_match(&plain) {
                return Err("has a comma that may mark thousands or decimals");
            }
            plain.replace(',', ".").parse().ok()
        }
    };
    number.filter(|number| number.is_finite()).ok_or("is not a number")
}

/// The text of a cell that is wrapped in quotes.
pub(crate) fn unquoted(cell: &str) -> Option<String> {
    Some(cell.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\""))
}

/// People put a space between a delimiter and a quote, which hides the quote from the reader.
fn tidied(cell: &str, quoting: bool) -> String {
    let trimmed = cell.trim();
    if quoting
        && cell.starts_with(' ')
        && let Some(inner) = unquoted(trimmed)
    {
        return inner;
    }
    trimmed.to_owned()
}

/// The rows of UTF-8 `text` that have anything in them. With `quoting`, a cell in quotes may hold
/// delimiters, doubled quotes and line breaks.
pub(crate) fn rows(
    text: impl Read,
    delimiter: u8,
    quoting: bool,
) -> impl Iterator<Item = io::Result<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(csv::Terminator::Any(b'\n'))
        .quoting(quoting)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.chain(&b"\n"[..]));
    let mut record = csv::StringRecord::new();
    let next = move || match reader.read_record(&mut record) {
        Ok(true) => {
            // A record's own position is before any blank lines, so this counts back from its end.
            let breaks = record.as_slice().matches('\n').count() as u64 + 1;
            let earliest = record.position().map_or(1, csv::Position::line);
            Some(Ok(Row {
                line: reader.position().line().saturating_sub(breaks).max(earliest),
                cells: record.iter().map(|cell| tidied(cell, quoting)).collect(),
            }))
        }
        Ok(false) => None,
        Err(cause) => Some(Err(cause.into())),
    };
    let is_blank = |row: &Row| row.cells.iter().all(String::is_empty);
    std::iter::from_fn(next).filter(move |row| !row.as_ref().is_ok_and(is_blank))
}

#[test]
fn rows_know_their_first_line() {
    let found: Vec<_> =
        rows(&b"a,b\r\n\r\n\n\"c\nd\",e\n,\nf,\"g\nh"[..], b',', true).flatten().collect();
    assert_eq!(found.iter().map(|row| row.line).collect::<Vec<_>>(), [1, 4, 7]);
    assert_eq!(found[1].cells, ["c\nd", "e"]);
}

#[test]
fn a_cell_stays_text() {
    let cells = ["a b", "a\tb\nc", "=1+2", "-1", "\"a", "@x\""].map(table_cell);
    assert_eq!(cells, ["a b", r"a\tb\nc", "'=1+2", "-1", r#""""a""#, r#""'@x""""#]);
}

#[test]
fn numbers_are_read_as_people_write_them_unless_they_are_ambiguous() {
    let read = |delimiter| {
        ["1.5e1", "−0,25", "１２", "1,250", "1.250,5", "nan"]
            .map(|cell| number(cell, delimiter).ok())
    };
    assert_eq!(read(b';'), [Some(15.0), Some(-0.25), Some(12.0), Some(1.25), None, None]);
    assert_eq!(read(b'\t')[3], None);
}
