//! Songs' labels, from a CSV or TSV file.

use std::path::Path;

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::Song;
use super::file_table::{Header, normalized, read_text, tails};
use crate::io::table::Row;
use crate::{InputError, Result};

/// A table with a header, and a row for each MIDI file.
#[derive(Debug)]
pub struct LabelTable {
    header: Header,
    rows: Vec<Row>,
    /// The row of each file's name.
    by_name: HashMap<String, usize>,
}

impl LabelTable {
    /// Reads a table whose cells are separated by tabs, semicolons or commas.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let header = Header::find(path, &text, "file,label")?;
        let mut rows = Vec::new();
        header.read_rows(&text, |row| {
            rows.push(row);
            Ok(())
        })?;
        let mut table = Self { header, rows, by_name: HashMap::default() };
        table.index_names()?;
        Ok(table)
    }

    fn index_names(&mut self) -> Result<()> {
        for row in 0..self.rows.len() {
            let name = normalized(self.cell(row, self.header.file_column)?);
            if let Some(earlier) = self.by_name.insert(name, row)
                && self.rows[earlier].cells != self.rows[row].cells
            {
                return Err(self.fault(
                    row,
                    format!(
                        "line {} has the same file, but says otherwise",
                        self.rows[earlier].line
                    ),
                    "keep one of the two; if each row is a note, add --task note_prediction",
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
        self.header.column(name, &[], flag)
    }

    /// The same for a `name` that may list several, separated by commas.
    pub fn columns(&self, name: Option<&str>, flag: &str) -> Result<Vec<usize>> {
        match name {
            Some(names) if self.header.find_column(names).is_none() => {
                names.split(',').map(|name| self.column(Some(name.trim()), flag)).collect()
            }
            _ => Ok(vec![self.column(name, flag)?]),
        }
    }

    /// A column's name.
    pub fn heading(&self, column: usize) -> &str {
        self.header.heading(column)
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
            let example = self.cell(0, self.header.file_column)?;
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
                self.header.path.display()
            );
        }
        Ok(rows)
    }

    /// The table's path and a row's line, for a message.
    pub fn place(&self, row: usize) -> String {
        self.header.place(self.rows[row].line)
    }

    fn fault(&self, row: usize, cause: String, help: &str) -> InputError {
        self.header.fault(self.rows[row].line, cause, help)
    }

    /// A cell's text, which must not be empty.
    pub fn cell(&self, row: usize, column: usize) -> Result<&str> {
        self.header.cell(&self.rows[row], column)
    }

    /// A cell's number.
    pub fn number(&self, row: usize, column: usize) -> Result<f32> {
        let number = self.header.number(&self.rows[row], column)?;
        // Its square must be an f32 too.
        if number.abs() > 1e18 {
            let cause = format!("its {} is beyond the limit of 1e18", self.heading(column));
            return Err(self.fault(row, cause, "use a larger unit"));
        }
        Ok(number as f32)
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
                self.header.path.display(),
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
        let cells = (self.rows.iter())
            .map(|row| self.header.optional_cell(row, column))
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
