//! Binarised octuple text, every line of which is checked before any is used.

use std::ops::Range;
use std::path::Path;

use rayon::prelude::*;

use super::octuple::{CLOSING, FIELDS, Field, OPENING, dictionary};
use crate::{Dataset, ErrorKind, InputError, Result};

/// What is wrong with a line of ids, if anything is.
pub(super) fn fault(ids: &[u32]) -> Option<String> {
    let (octuples, rest) = ids.as_chunks::<FIELDS>();
    if !rest.is_empty() {
        return Some(format!(
            "its {} tokens are not whole octuples; the line is cut short or spliced",
            ids.len()
        ));
    }
    let [OPENING, notes @ .., CLOSING] = octuples else {
        let (end, symbol) =
            if octuples.first() == Some(&OPENING) { ("end", "</s>") } else { ("start", "<s>") };
        return Some(format!(
            "it does not {end} with an octuple of {symbol}; the line has lost its {end}"
        ));
    };
    let mut tokens = notes.as_flattened().iter().zip(Field::ALL.iter().cycle()).enumerate();
    let (index, (&id, field)) = tokens.find(|(_, (id, field))| !field.ids().contains(*id))?;
    Some(format!(
        "token {} is {} (id {id}), where a {} belongs",
        index + FIELDS + 1,
        dictionary().symbol(id),
        field.name()
    ))
}

/// The well-formed lines of one split.
pub struct OctupleLines {
    dataset: Dataset,
    well_formed: Vec<u32>,
}

impl OctupleLines {
    /// Opens the dataset at `prefix`. A faulty line is an error unless it is to be skipped.
    pub fn open(prefix: &Path, skip_faulty: bool) -> Result<Self> {
        if !Dataset::exists(prefix) {
            return Err(InputError::new(
                format!("there is no {}.idx", prefix.display()),
                "make it with `preprocess --only-source`, or name another split with --train-subset or --valid-subset",
            ).with_kind(ErrorKind::NotFound));
        }
        let dataset = Dataset::open(prefix, dictionary())?;
        let (well_formed, faulty): (Vec<u32>, Vec<u32>) = (0..dataset.count() as u32)
            .into_par_iter()
            .partition(|&line| fault(&dataset.get(line as usize)).is_none());
        if let Some(&first) = faulty.first() {
            let cause = fault(&dataset.get(first as usize)).unwrap_or_default();
            let fault = format!("{}, line {}: {cause}", dataset.path().display(), first + 1);
            let share = format!("{} of {} lines", faulty.len(), dataset.count());
            if !skip_faulty || well_formed.is_empty() {
                return Err(InputError::new(
                    format!("{fault} ({share} are faulty)"),
                    "the text was damaged before it was binarised: encode it again, or leave such lines out with --skip-invalid-lines",
                ));
            }
            log::warn!("skipping {share} as faulty; the first is {fault}");
        }
        Ok(Self { dataset, well_formed })
    }

    /// The number of well-formed lines.
    pub fn count(&self) -> usize {
        self.well_formed.len()
    }

    /// The number of all lines.
    pub fn count_in_file(&self) -> usize {
        self.dataset.count()
    }

    /// A well-formed line's index among all lines.
    pub fn index_in_file(&self, line: usize) -> usize {
        self.well_formed[line] as usize
    }

    /// The number of tokens in some well-formed lines.
    pub fn length(&self, lines: Range<usize>) -> usize {
        lines.map(|line| self.dataset.length(self.index_in_file(line))).sum()
    }

    /// The ids of some well-formed lines, end to end.
    pub fn ids(&self, lines: Range<usize>) -> Vec<u32> {
        lines.flat_map(|line| self.dataset.get(self.index_in_file(line))).collect()
    }

    /// Runs of lines with at most `tokens` between them. A longer line stands alone.
    pub fn blocks(&self, tokens: usize) -> Vec<Range<usize>> {
        let mut blocks: Vec<Range<usize>> = Vec::new();
        let mut filled = 0;
        for line in 0..self.count() {
            let length = self.length(line..line + 1);
            match blocks.last_mut() {
                Some(block) if filled + length <= tokens => {
                    block.end = line + 1;
                    filled += length;
                }
                _ => {
                    blocks.push(line..line + 1);
                    filled = length;
                }
            }
        }
        blocks
    }
}
