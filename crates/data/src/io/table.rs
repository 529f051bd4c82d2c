//! Reading CSV and TSV files as spreadsheets and people write them.

use std::io::{self, Read};

#[derive(Debug)]
pub(crate) struct Row {
    /// The line of the file on which it starts, from 1.
    pub(crate) line: u64,
    /// Trimmed.
    pub(crate) cells: Vec<String>,
}

/// People put a space between a delimiter and a quote, which hides the quote from the reader.
fn tidied(cell: &str, quoting: bool) -> String {
    let trimmed = cell.trim();
    if quoting
        && cell.starts_with(' ')
        && let Some(inner) = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
    {
        return inner.replace("\"\"", "\"");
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
