//! Songs' labels, from a CSV or TSV file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::Song;
use super::entries::Kind;
use crate::io::table::{self, QuoteWatch, Row, has_regular_quotes, unquoted};
use crate::{Dictionary, InputError, Lines, Result};

const FILE_COLUMNS: [&str; 5] = ["file", "filename", "path", "midi", "name"];

/// A table with a header, and a row for each MIDI file.
#[derive(Debug)]
pub struct LabelTable {
    path: PathBuf,
    header: Vec<String>,
    file_column: usize,
    rows: Vec<Row>,
    /// The row of each file's name.
    by_name: HashMap<String, usize>,
}

fn names_midi(cell: &str) -> bool {
    Kind::of(Path::new(cell)) == Kind::Midi
}

fn is_file_heading(cell: &str) -> bool {
    FILE_COLUMNS.contains(&cell.trim_start_matches('#').trim().to_lowercase().as_str())
}

/// The header and the rows below it. Titles and comments may stand above.
fn rows_from_header(text: &str, delimiter: u8) -> Vec<Row> {
    // In a TSV that no spreadsheet wrote, a quote is part of its cell.
    let quoting = delimiter != b'\t' || has_regular_quotes(text);
    let mut rows: Vec<_> = table::rows(text.as_bytes(), delimiter, quoting).flatten().collect();
    for cell in rows.iter_mut().flat_map(|row| &mut row.cells).filter(|_| !quoting) {
        *cell = unquoted(cell).unwrap_or_else(|| std::mem::take(cell));
    }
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
fn normalized(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").nfc().collect()
}

/// A path, then what is left of it as one folder after another is taken from its front.
fn tails(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.split_once('/')?.1))
}

impl LabelTable {
    /// Reads a table whose cells are separated by tabs, semicolons or commas.
    pub fn read(path: &Path) -> Result<Self> {
        let text = Lines::open(path)?.read_all()?.nfc().collect::<String>();
        let songs = |rows: &[Row]| {
            let is_song =
                |row: &&Row| row.width() > 1 && row.cells.iter().any(|cell| names_midi(cell));
            rows.iter().filter(is_song).count()
        };
        let best = [b',', b';', b'\t']
            .map(|delimiter| (delimiter, rows_from_header(&text, delimiter)))
            .into_iter()
            .filter(|(_, rows)| rows.len() > 1)
            .max_by_key(|(_, rows)| {
                (songs(rows), std::cmp::Reverse(rows[0].line), rows[0].cells.len())
            });
        let Some((delimiter, mut rows)) = best else {
            return Err(InputError::new(
                format!("{} is not a table of two or more columns with a header", path.display()),
                "its first line should name the columns, as in `file,label`",
            ));
        };
        let mut quotes = QuoteWatch::new(path, delimiter);
        rows.iter().try_for_each(|row| quotes.check(row))?;
        quotes.finish();
        let Row { line, cells: header } = rows.remove(0);
        // Files that have been joined repeat their header.
        rows.retain(|row| row.cells != header);
        if let Some(file) = header.iter().find(|cell| names_midi(cell)) {
            return Err(InputError::new(
                format!("{}, line {line}: {file} stands where a header belongs", path.display()),
                "add a first line that names the columns, as in `file,label`",
            ));
        }
        let named: Vec<_> = FILE_COLUMNS
            .into_iter()
            .filter_map(|name| header.iter().position(|column| column.eq_ignore_ascii_case(name)))
            .collect();
        let has_files = |&column: &usize| rows.iter().any(|row| names_midi(row.cell(column)));
        let file_column = named.iter().copied().chain(0..header.len()).find(has_files);
        let file_column = file_column.or(named.first().copied()).unwrap_or(0);
        let mut table =
            Self { path: path.to_owned(), header, file_column, rows, by_name: HashMap::default() };
        if table.rows.is_empty() {
            return Err(InputError::new(
                format!("{} has only a header", path.display()),
                "add a row for each file",
            ));
        }
        table.index_names()?;
        Ok(table)
    }

    fn index_names(&mut self) -> Result<()> {
        for row in 0..self.rows.len() {
            let name = normalized(self.cell(row, self.file_column)?);
            if let Some(earlier) = self.by_name.insert(name, row)
                && self.rows[earlier].cells != self.rows[row].cells
            {
                return Err(self.fault(
                    row,
                    format!(
                        "line {} has the same file, but says otherwise",
                        self.rows[earlier].line
                    ),
                    "keep one of the two",
                ));
            }
        }
        Ok(())
    }

    /// The row that names the file at `path`: by the whole path, or by its last folders and name.
    pub fn row_of(&self, path: &str) -> Option<usize> {
        tails(&normalized(path)).find_map(|tail| self.by_name.get(tail).copied())
    }

    /// The column called `name`. Without a name, it is `label`, or the only one beside the files'.
    pub fn column(&self, name: Option<&str>, flag: &str) -> Result<usize> {
        let others: Vec<_> = (0..self.header.len())
            .filter(|&index| index != self.file_column && !self.header[index].is_empty())
            .collect();
        let wanted = name.unwrap_or("label");
        if let Some(&index) =
            others.iter().find(|&&index| self.header[index].eq_ignore_ascii_case(wanted))
        {
            return Ok(index);
        }
        if name.is_none()
            && let [only] = others[..]
            && !self.header[only].eq_ignore_ascii_case("fold")
        {
            return Ok(only);
        }
        Err(InputError::settings(
            format!(
                "{} has no column named {wanted:?}, only {}",
                self.path.display(),
                self.header.join(", ")
            ),
            format!("choose one with {flag}"),
        ))
    }

    /// A column's name.
    pub fn heading(&self, column: usize) -> &str {
        &self.header[column]
    }

    /// For each song, the rows that name its files.
    pub fn find_rows(&self, songs: &[Song]) -> Result<Vec<Vec<usize>>> {
        let mut owners: HashMap<usize, (usize, &str)> = HashMap::default();
        let mut rows = vec![Vec::new(); songs.len()];
        for (index, song) in songs.iter().enumerate() {
            for (path, _) in song.files() {
                let Some(row) = self.row_of(path) else { continue };
                match owners.insert(row, (index, path)) {
                    Some((owner, other)) if owner != index => {
                        return Err(self.fault(
                            row,
                            format!("the name fits both {other} and {path}"),
                            "add the folder to it",
                        ));
                    }
                    _ => rows[index].push(row),
                }
            }
        }
        if owners.is_empty() {
            let example = self.cell(0, self.file_column)?;
            return Err(self.fault(
                0,
                format!("{example:?} is none of the MIDI files, and nor is any other row's"),
                "name each by its path within the folder or archive",
            ));
        }
        if owners.len() < self.by_name.len() {
            log::warn!(
                "{} rows of {} name no usable MIDI file",
                self.by_name.len() - owners.len(),
                self.path.display()
            );
        }
        Ok(rows)
    }

    fn fault(&self, row: usize, cause: String, help: &str) -> InputError {
        InputError::new(
            format!("{}, line {}: {cause}", self.path.display(), self.rows[row].line),
            help,
        )
    }

    /// A cell's text, which may be empty.
    fn optional_cell(&self, row: usize, column: usize) -> Result<&str> {
        let cells = &self.rows[row].cells;
        if cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
            return Err(self.fault(
                row,
                format!("it has {} cells, and the header {}", cells.len(), self.header.len()),
                "put quotes around a cell that holds the separator",
            ));
        }
        Ok(self.rows[row].cell(column))
    }

    /// A cell's text, which must not be empty.
    pub fn cell(&self, row: usize, column: usize) -> Result<&str> {
        let cell = self.optional_cell(row, column)?;
        if cell.is_empty() {
            return Err(self.fault(
                row,
                format!("its {} is missing", self.header[column]),
                "fill it in, or remove the row",
            ));
        }
        Ok(cell)
    }

    /// For each row, whether it is in each of the `wanted` folds of `column`.
    pub fn folds<const N: usize>(
        &self,
        column: usize,
        wanted: &[Option<String>; N],
    ) -> Vec<[bool; N]> {
        // A spreadsheet may write the fold 0 as 0.0, and a Japanese keyboard as ０.
        let number = |text: &str| {
            text.nfkc().collect::<String>().parse().ok().filter(|number: &f64| number.is_finite())
        };
        let folds = || self.rows.iter().map(|row| (row.line, row.cell(column)));
        let mut words = folds().filter(|(_, fold)| number(fold).is_none());
        if 2 * words.clone().count() < self.rows.len()
            && let Some((line, fold)) = words.next()
        {
            log::warn!(
                "{}, line {line}: its fold {fold:?} is not a number as the others are ({} such rows)",
                self.path.display(),
                1 + words.count()
            );
        }
        let is_same = |a: &str, b: &str| a == b || number(a).is_some_and(|a| number(b) == Some(a));
        folds()
            .map(|(_, fold)| {
                wanted
                    .each_ref()
                    .map(|wanted| wanted.as_ref().is_some_and(|wanted| is_same(wanted, fold)))
            })
            .collect()
    }

    /// For each row, the labels in `column`, of which it may have any number. They are separated by
    /// commas, semicolons or bars if the column has any, and else by spaces.
    pub fn label_lists(&self, column: usize) -> Result<Vec<Vec<&str>>> {
        const MARKS: [char; 3] = [',', ';', '|'];
        let cells = (0..self.rows.len())
            .map(|row| self.optional_cell(row, column))
            .collect::<Result<Vec<_>>>()?;
        let separators: &[char] =
            if cells.iter().any(|cell| cell.contains(MARKS)) { &MARKS } else { &[' '] };
        Ok(cells
            .into_iter()
            .map(|cell| {
                cell.split(separators).map(str::trim).filter(|label| !label.is_empty()).collect()
            })
            .collect())
    }
}

/// The distinct `labels` in alphabetical order, after the four special symbols. Two that look like
/// spellings of one are refused, since they would silently become two classes.
pub fn label_dictionary<'a>(labels: impl Iterator<Item = &'a str>) -> Result<Dictionary> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for label in labels {
        *counts.entry(label).or_default() += 1;
    }
    let mut spellings = HashMap::default();
    for &label in counts.keys() {
        // Case alone may carry meaning in a very short label, as in the chords CM7 and Cm7.
        let plain: String = label.trim_end_matches('.').nfkc().collect();
        let plain = if plain.chars().filter(|c| c.is_alphabetic()).count() > 2 {
            plain.to_lowercase()
        } else {
            plain
        };
        if let Some(other) = spellings.insert(plain, label) {
            return Err(InputError::new(
                format!(
                    "the labels {other:?} ({} songs) and {label:?} ({}) differ only in spelling",
                    counts[other], counts[label]
                ),
                "spell them alike, or if they are two classes, give them clearly different names",
            ));
        }
    }
    let shown: Vec<_> =
        counts.iter().take(20).map(|(label, count)| format!("{label} {count}")).collect();
    log::info!("{} labels: {}", counts.len(), shown.join(", "));
    let text: String = counts.iter().map(|(label, count)| format!("{label} {count}\n")).collect();
    Dictionary::parse(&text, "the labels")
}

#[test]
fn two_spellings_of_a_label_are_refused() {
    let accepted = |labels: [&str; 2]| label_dictionary(labels.into_iter()).is_ok();
    assert!(accepted(["jig", "reel"]) && accepted(["CM7", "Cm7"]));
    assert!(
        !accepted(["jig", "Jig"]) && !accepted(["jig", "jig."]) && !accepted(["é", "e\u{301}"])
    );
}
