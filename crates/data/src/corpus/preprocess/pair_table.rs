//! Sentence pairs from a TSV or CSV file.

use std::path::Path;

use super::scan::ScannedFile;
use crate::io::table::{Row, rows};
use crate::{AtomicFile, InputError, Lines, Result, Sides};

/// The names that a header may give the source's and the target's column, besides their languages.
const HEADINGS: Sides<&[&str]> = Sides { source: &["source", "src"], target: &["target", "tgt"] };
/// Each common language's code, and its other names.
const LANGUAGES: &str = "ar ara arabic, cs ces czech, de deu ger german deutsch, en eng english englisch, es spa spanish español, \
    fi fin finnish, fr fra fre french français, hi hin hindi, it ita italian, ja jpn japanese, ko kor korean, nl nld dutch, \
    pl pol polish, pt por portuguese, ro ron romanian, ru rus russian, sv swe swedish, th tha thai, tr tur turkish, \
    uk ukr ukrainian, vi vie vietnamese, zh zho chi chinese";
/// A title may stand above the header, but not more rows than this.
const HEADER_WITHIN: usize = 5;
/// The delimiter and the style of quoting are told from this many lines.
const SAMPLE_LINES: usize = 50_000;
/// A longer cell with delimiters in it is taken for rows behind an unclosed quote.
const MOST_LINES_IN_A_CELL: usize = 2;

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

/// The code of the language that a heading such as `German`, `deu`, `de_DE` or `de_text` names.
fn language_of(heading: &str) -> Option<&'static str> {
    let heading = heading.to_lowercase();
    let name = heading.split(['_', '-']).next()?;
    LANGUAGES
        .split(", ")
        .find(|names| names.split(' ').any(|known| known == name))?
        .split(' ')
        .next()
}

/// Where a table's sentences are.
struct Header {
    /// The rows up to and with the header.
    rows: usize,
    width: usize,
    columns: Sides<usize>,
}

/// The column whose heading is `language` or one of `headings`, or else another name of the language.
fn find_column(cells: &[String], language: &str, headings: &[&str]) -> Option<usize> {
    let is_exact = |cell: &String| {
        let cell = cell.to_lowercase();
        let name = cell.trim_end_matches("_text");
        name == language.to_lowercase() || headings.contains(&name)
    };
    let is_alike =
        |cell: &String| language_of(cell).is_some_and(|code| language_of(language) == Some(code));
    cells.iter().position(is_exact).or_else(|| cells.iter().position(is_alike))
}

/// `en and de`, for messages.
fn both(languages: Sides<&str>) -> String {
    format!("{} and {}", languages.source, languages.target)
}

fn find_header(path: &Path, first_rows: &[Row], languages: Sides<&str>) -> Result<Header> {
    for (index, Row { line, cells }) in first_rows.iter().enumerate() {
        if let Some(source) = find_column(cells, languages.source, HEADINGS.source)
            && let Some(target) = find_column(cells, languages.target, HEADINGS.target)
            && source != target
        {
            if index > 0 {
                log::warn!(
                    "{}: line {line} is taken for the header, and what is above it is left out",
                    path.display()
                );
            }
            return Ok(Header {
                rows: index + 1,
                width: filled(cells),
                columns: Sides { source, target },
            });
        }
    }
    // Excel reads a first line such as `sep=;`.
    let rows = usize::from(first_rows.first().is_some_and(|row| row.cells[0].starts_with("sep=")));
    if let Some(Row { line, cells }) = first_rows.get(rows) {
        if cells.len() > 1 && cells.iter().all(|cell| language_of(cell).is_some()) {
            return Err(InputError::new(
                format!(
                    "{}, line {line}: the header names {}, not {}",
                    path.display(),
                    cells.join(" and "),
                    both(languages)
                ),
                "check --source-lang and --target-lang",
            ));
        }
        log::info!(
            "{} has no header that names {}, so its first pair is {cells:?}",
            path.display(),
            both(languages)
        );
    }
    Ok(Header { rows, width: 2, columns: Sides { source: 0, target: 1 } })
}

/// The cells up to the last that has anything in it.
fn filled(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// Whether a cell's further lines look like rows. In prose, a space follows a comma or a semicolon.
fn swallows_rows(cell: &str, delimiter: u8) -> bool {
    let afters = || cell.lines().skip(1).flat_map(|line| line.split(char::from(delimiter)).skip(1));
    afters().any(|after| !after.is_empty() && !after.starts_with(' '))
        || afters().next().is_some() && cell.lines().count() > MOST_LINES_IN_A_CELL
}

/// Writes the text of each side, a line for each row. Without a header that names the languages, the
/// table must have two columns, the source first.
pub(super) fn write_sides(
    path: &Path,
    languages: Sides<&str>,
    files: &mut Sides<AtomicFile>,
) -> Result<()> {
    // This finds bytes that are not UTF-8, with their line.
    ScannedFile::read(path, None)?;
    let sample = Lines::open(path)?.take(SAMPLE_LINES).collect::<Result<Vec<_>>>()?.join("\n");
    let is_tsv = kind(path) == Some("tsv");
    let delimiter = if is_tsv && sample.contains('\t') { b'\t' } else { delimiter(&sample) };
    let quoting = delimiter != b'\t' || is_quoted(&sample);
    let first_rows: Vec<_> =
        rows(sample.as_bytes(), delimiter, quoting).flatten().take(HEADER_WITHIN).collect();
    let Header { rows: above, width, columns } = find_header(path, &first_rows, languages)?;

    let mut count = 0;
    let mut one_sided = 0;
    for row in rows(Lines::open(path)?.into_bytes(), delimiter, quoting).skip(above) {
        let Row { line, cells } = row.map_err(|cause| InputError::io("read", path, &cause))?;
        let refuse = |cause: String, help: String| {
            Err(InputError::new(format!("{}, line {line}: {cause}", path.display()), help))
        };
        if cells.iter().any(|cell| swallows_rows(cell, delimiter)) {
            return refuse(
                "a quote opens here and swallows the rows below".to_owned(),
                "close it, and double each quote inside the cell".to_owned(),
            );
        }
        if filled(&cells) > width || cells.len() < width {
            return refuse(
                format!("expected {width} columns, found {}", cells.len()),
                format!(
                    "each row is a sentence and its translation; quote a cell that holds the separator, and for more columns add a header with {}",
                    both(languages)
                ),
            );
        }
        let pair = columns.map(|column| &cells[column]);
        let one_line = |cell: &str| cell.lines().collect::<Vec<_>>().join(" ") + "\n";
        files.source.write(one_line(pair.source).as_bytes())?;
        files.target.write(one_line(pair.target).as_bytes())?;
        count += 1;
        one_sided += usize::from(pair.source.is_empty() || pair.target.is_empty());
    }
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

/// Whether a TSV's quotes are a spreadsheet's, and not the sentences' own: every cell that has any
/// is wrapped in them with the inner ones doubled, spans no rows, and that is not just the odd quoted sentence.
fn is_quoted(text: &str) -> bool {
    static WELL_FORMED: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r#"^(?:(?:"(?:[^"\t]|"")*"|"(?:[^"\n]|"")*"|[^"\t\n]*)(?:[\t\n]|$))*$"#)
            .expect("the pattern is valid")
    });
    let mut cells = text.split(['\t', '\n']).filter(|cell| !cell.is_empty());
    text.contains('"')
        && WELL_FORMED.is_match(text)
        && (text.contains("\"\"")
            || cells.clone().all(|cell| cell.starts_with('"'))
            || cells.any(|cell| cell.matches('"').count() == 1))
}
