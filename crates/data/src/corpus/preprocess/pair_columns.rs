//! Which columns of a table hold the sentence pairs.

use std::path::Path;

use super::headings::{FILLERS, Match, ROLES, language_in, matching, parts};
use crate::io::table::Row;
use crate::{InputError, Result, Sides};

/// Anything may stand above the header in these first rows. Further down, only single cells may.
const ANYWHERE_WITHIN: usize = 5;
/// The rows among which a header is looked for.
pub(super) const HEADER_WITHIN: usize = 50;

const FLAGS_HELP: &str = "name them with --source-column and --target-column";

/// Where a table's sentences are.
pub(super) struct Columns {
    /// The index of the header among the rows.
    pub(super) header: Option<usize>,
    pub(super) indices: Sides<usize>,
}

/// What is wanted of a table.
pub(super) struct Wanted<'a> {
    pub(super) path: &'a Path,
    pub(super) languages: Sides<&'a str>,
    /// The headings that flags give, or the columns' numbers from 1.
    pub(super) named: Sides<Option<&'a str>>,
}

impl Wanted<'_> {
    pub(super) fn both_languages(&self) -> String {
        format!("{} and {}", self.languages.source, self.languages.target)
    }

    fn fault(&self, row: &Row, cause: String, help: &str) -> InputError {
        InputError::new(format!("{}, line {}: {cause}", self.path.display(), row.line), help)
    }

    fn numbers(&self) -> Sides<Option<usize>> {
        self.named.map(|name| name?.parse::<usize>().ok()?.checked_sub(1))
    }

    /// For each side, the columns of `row` whose headings name it best, and how well they do.
    fn best_matches(&self, row: &Row, roles: Sides<&[&str]>) -> Sides<(Option<Match>, Vec<usize>)> {
        self.languages.zip(roles).zip(self.named).map(|((language, roles), named)| {
            let of_cell = |cell: &String| match named {
                Some(name) if name.parse::<usize>().is_err() => {
                    (cell.to_lowercase() == name.to_lowercase()).then_some(Match::Exact)
                }
                _ => matching(cell, language, roles),
            };
            let matches: Vec<_> = row.cells.iter().map(of_cell).collect();
            let best = matches.iter().max().copied().flatten();
            (
                best,
                (0..matches.len())
                    .filter(|&column| best.is_some() && matches[column] == best)
                    .collect(),
            )
        })
    }

    /// `source` may also say where a pair is from, so unless both sides have such a role, languages win.
    fn candidates(&self, row: &Row) -> Sides<Vec<usize>> {
        let with_roles = self.best_matches(row, ROLES);
        let without = self.best_matches(row, Sides { source: &[], target: &[] });
        let are_roles =
            [&with_roles.source, &with_roles.target].map(|side| side.0 == Some(Match::Role));
        let has_languages = without.source.0.and(without.target.0).is_some();
        (if has_languages && are_roles != [true; 2] { without } else { with_roles })
            .map(|side| side.1)
    }

    /// Fails if `source` has only single words, as if it said where each pair is from, and another column has text.
    fn refuse_tags(&self, header: &Row, rows: &[Row], indices: Sides<usize>) -> Result<()> {
        let has_spaces = |column: usize| rows.iter().any(|row| row.cell(column).contains(' '));
        let is_doubtful = self.named.source.is_none()
            && header.cell(indices.source).eq_ignore_ascii_case("source")
            && !header.cell(indices.target).eq_ignore_ascii_case("target")
            && !has_spaces(indices.source);
        if !is_doubtful {
            return Ok(());
        }
        let is_text = |&column: &usize| {
            parts(header.cell(column)).iter().any(|part| FILLERS.contains(&&**part))
                || has_spaces(column) && has_spaces(indices.target)
        };
        let mut left_over =
            (0..header.width()).filter(|column| ![indices.source, indices.target].contains(column));
        let Some(other) = left_over.find(is_text) else { return Ok(()) };
        let cause = format!(
            "either source or {} may be the column for {}",
            header.cell(other),
            self.languages.source
        );
        Err(self.fault(header, cause, FLAGS_HELP))
    }

    /// The columns that `row` gives, if it is the header. Only a row that `is_first` may have a vague heading.
    fn as_header(&self, row: &Row, is_first: bool) -> Result<Option<Sides<usize>>> {
        let Sides { mut source, mut target } = self.candidates(row);
        // The target's column may be called `translation.de` and the source's `translation.en`.
        if source.len() == 1 {
            target.retain(|column| !source.contains(column));
        } else if target.len() == 1 {
            source.retain(|column| !target.contains(column));
        }
        // Beside one heading that is known, `text` can only be the other side.
        let general: Vec<_> = (0..row.width())
            .filter(|column| !source.contains(column) && !target.contains(column))
            .filter(|&column| is_first && FILLERS.contains(&&*row.cells[column].to_lowercase()))
            .collect();
        match (source.is_empty(), target.is_empty()) {
            (true, false) if self.named.source.is_none() => source = general,
            (false, true) if self.named.target.is_none() => target = general,
            _ => {}
        }
        let numbers = self.numbers();
        let is_header = if numbers.source.or(numbers.target).is_some() {
            let is_known =
                |found: &[usize], number: Option<usize>| !found.is_empty() || number.is_some();
            !(source.is_empty() && target.is_empty())
                && is_known(&source, numbers.source)
                && is_known(&target, numbers.target)
        } else {
            !source.is_empty() && !target.is_empty()
        };
        if !is_header {
            return Ok(None);
        }
        let choose = |found: &[usize], number: Option<usize>, language: &str| match (number, found)
        {
            (Some(column), _) | (None, &[column]) => Ok(column),
            (None, several) => {
                let headings: Vec<_> = several.iter().map(|&column| &*row.cells[column]).collect();
                let cause =
                    format!("any of {} may be the column for {language}", headings.join(" and "));
                Err(self.fault(row, cause, FLAGS_HELP))
            }
        };
        Ok(Some(Sides {
            source: choose(&source, numbers.source, self.languages.source)?,
            target: choose(&target, numbers.target, self.languages.target)?,
        }))
    }

    /// Looks among a table's `first_rows`. Without a header, the source is the first of two columns.
    pub(super) fn find(&self, first_rows: &[Row]) -> Result<Columns> {
        let columns = self.look(first_rows)?;
        if columns.indices.source == columns.indices.target {
            return Err(InputError::settings(
                format!(
                    "{}: column {} is named for both sides",
                    self.path.display(),
                    columns.indices.source + 1
                ),
                FLAGS_HELP,
            ));
        }
        Ok(columns)
    }

    /// A row with one language's very code, or its name over the other side, is no pair.
    fn refuse_half_a_header(&self, row: &Row) -> Result<()> {
        let misleads = |&(column, cell): &(usize, &String)| {
            let other = if column == 0 { self.languages.target } else { self.languages.source };
            self.languages.into_iter().any(|language| cell == language)
                || cell.len() > 3 && matching(cell, other, &[]) >= Some(Match::LanguageInPhrase)
        };
        match row.cells.iter().enumerate().find(misleads) {
            Some((_, code)) => {
                let cause =
                    format!("the header names {code}, but not both {}", self.both_languages());
                Err(self.fault(row, cause, FLAGS_HELP))
            }
            None => Ok(()),
        }
    }

    fn look(&self, first_rows: &[Row]) -> Result<Columns> {
        let titles = first_rows.iter().take_while(|row| row.width() == 1).count();
        for (index, row) in first_rows.iter().enumerate().take(ANYWHERE_WITHIN.max(titles + 1)) {
            let Some(indices) = self.as_header(row, index <= titles)? else { continue };
            // Columns that name each pair's languages have them in every row.
            let repeats = |other: &Row| {
                other.cells != row.cells
                    && indices
                        .into_iter()
                        .all(|column| other.cells.get(column) == row.cells.get(column))
            };
            if first_rows[index.saturating_sub(1)..].iter().take(3).any(repeats) {
                continue;
            }
            self.refuse_tags(row, &first_rows[index + 1..], indices)?;
            if row.width() > 2 {
                let Sides { source, target } = indices.map(|column| row.cell(column));
                log::info!(
                    "{}: the pairs are in the columns {source} and {target}",
                    self.path.display()
                );
            }
            if index > 0 {
                log::warn!(
                    "{}: line {} is taken for the header, and what is above it is left out",
                    self.path.display(),
                    row.line
                );
            }
            return Ok(Columns { header: Some(index), indices });
        }
        let mut indices = Sides { source: 0, target: 1 };
        let Some(row) = first_rows.get(titles).or(first_rows.first()) else {
            return Ok(Columns { header: None, indices });
        };
        let cells = &row.cells[..row.width()];
        match self.numbers() {
            Sides { source: Some(source), target: Some(target) } => {
                indices = Sides { source, target }
            }
            _ if self.named != Sides::default() => {
                let named: Vec<_> = self.named.into_iter().flatten().collect();
                let cause = format!(
                    "no header has {}; this row has {}",
                    named.join(" and "),
                    cells.join(", ")
                );
                return Err(self.fault(
                    row,
                    cause,
                    "give both columns' headings, or both their numbers from 1",
                ));
            }
            _ if cells.len() > 1
                && cells.iter().all(|cell| language_in(cell).is_some())
                && language_in(&cells[0]) != language_in(&cells[1]) =>
            {
                let cause = format!(
                    "the header names {}, not {}",
                    cells.join(" and "),
                    self.both_languages()
                );
                return Err(self.fault(row, cause, "check --source-lang and --target-lang"));
            }
            _ => self.refuse_half_a_header(row)?,
        }
        log::info!(
            "{} has no header that names {}, so its first pair is {cells:?}",
            self.path.display(),
            self.both_languages()
        );
        Ok(Columns { header: None, indices })
    }
}
