//! Sentence pairs from a TSV or CSV file.

use std::path::Path;

use super::pair_columns::{Columns, HEADER_WITHIN, Wanted};
use super::scan::ScannedFile;
use crate::io::table::{QuoteWatch, Row, has_regular_quotes, rows};
use crate::{AtomicFile, InputError, Lines, Result, Sides};

/// The delimiter and the style of quoting are told from this many lines.
const SAMPLE_LINES: usize = 50_000;

/// `tsv` or `csv`, if that is what the name of `path` says, gzipped or not.
fn kind(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    ["tsv", "csv"]
        .into_iter()
        .find(|kind| name.trim_end_matches(".gz").ends_with(&format!(".{kind}")))
}

pub(super) fn is_table(path: &Path) -> bool {
    kind(path).is_some()
}

/// Writes the text of each side, a line for each row.
pub(super) fn write_sides(wanted: &Wanted<'_>, files: &mut Sides<AtomicFile>) -> Result<()> {
    let path = wanted.path;
    // This finds bytes that are not UTF-8, with their line.
    ScannedFile::read(path, None)?;
    let sample = Lines::open(path)?.take(SAMPLE_LINES).collect::<Result<Vec<_>>>()?.join("\n");
    let is_tsv = kind(path) == Some("tsv");
    let delimiter = if is_tsv && sample.contains('\t') { b'\t' } else { delimiter(&sample) };
    let quoting = delimiter != b'\t' || is_quoted(&sample);
    let first_rows: Vec<_> =
        rows(sample.as_bytes(), delimiter, quoting).flatten().take(HEADER_WITHIN).collect();
    let Columns { header, indices } = wanted.find(&first_rows)?;
    // Excel reads a first line such as `sep=;`.
    let has_hint = first_rows.first().is_some_and(|row| row.cells[0].starts_with("sep="));
    let above = header.map_or(usize::from(has_hint), |index| index + 1);
    let header = header.map(|index| &first_rows[index]);
    let needed = indices.source.max(indices.target) + 1;
    let width = match header {
        Some(header) => header.width(),
        None if wanted.named == Sides::default() => needed,
        None => first_rows.get(above).map_or(0, |row| row.cells.len()),
    };
    let width = width.max(needed);

    let mut count = 0;
    let mut one_sided = 0;
    let mut quotes = QuoteWatch::new(path, delimiter);
    for row in rows(Lines::open(path)?.into_bytes(), delimiter, quoting).skip(above) {
        let row = row.map_err(|cause| InputError::io("read", path, &cause))?;
        quotes.check(&row)?;
        // Files that have been joined repeat their header.
        if header.is_some_and(|header| header.cells == row.cells) {
            continue;
        }
        let Row { line, cells } = &row;
        if row.width() > width || cells.len() < width {
            return Err(InputError::new(
                format!(
                    "{}, line {line}: expected {width} columns, found {}",
                    path.display(),
                    cells.len()
                ),
                format!(
                    "each row is a sentence and its translation; quote a cell that holds the separator, and for more columns add a header with {}, or give --source-column and --target-column",
                    wanted.both_languages()
                ),
            ));
        }
        let pair = indices.map(|column| &cells[column]);
        let one_line = |cell: &str| cell.lines().collect::<Vec<_>>().join(" ") + "\n";
        files.source.write(one_line(pair.source).as_bytes())?;
        files.target.write(one_line(pair.target).as_bytes())?;
        count += 1;
        one_sided += usize::from(pair.source.is_empty() || pair.target.is_empty());
    }
    quotes.finish();
    if one_sided == count {
        return Err(InputError::new(
            format!("{} has no sentence pairs", path.display()),
            "each row should hold a sentence and its translation",
        ));
    }
    if one_sided > 0 {
        log::warn!("{}: {one_sided} of {count} pairs have an empty side", path.display());
    }
    Ok(())
}

/// The delimiter that cuts most of the first rows into equally many cells. A tie goes to the comma.
fn delimiter(text: &str) -> u8 {
    let regularity = |&delimiter: &u8| {
        let widths: Vec<_> = rows(text.as_bytes(), delimiter, delimiter != b'\t')
            .flatten()
            .take(100)
            .map(|row| row.cells.len())
            .filter(|&width| width > 1)
            .collect();
        widths.iter().map(|width| widths.iter().filter(|other| *other == width).count()).max()
    };
    (*b"\t;,").into_iter().max_by_key(regularity).unwrap_or(b',')
}

/// Whether a TSV's quotes are a spreadsheet's, and not just those of the odd quoted sentence.
fn is_quoted(text: &str) -> bool {
    let mut cells = text.split(['\t', '\n']).filter(|cell| !cell.is_empty());
    text.contains('"')
        && has_regular_quotes(text)
        && (text.contains("\"\"")
            || cells.clone().all(|cell| cell.starts_with('"'))
            || cells.any(|cell| cell.matches('"').count() == 1))
}
