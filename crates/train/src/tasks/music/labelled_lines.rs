//! Labelled music in the original's layout: `input0/` and `label/`.

use std::path::{Path, PathBuf};

use ferroseq_data::music::{OctupleLines, check_dictionary};
use ferroseq_data::{Dataset, Dictionary, EOS, Lines, words};
use ferroseq_model::Resolver;

use super::classes::FIRST_CLASS;
use crate::{Error, Result, SplitPlan};

pub(super) struct LabelledLines {
    folder: PathBuf,
    pub(super) truncates: bool,
    skips_faults: bool,
    /// So many lines in a row are a group of candidates.
    pub(super) group_size: Option<usize>,
}

/// Fails unless the file of labels at `path` has a row for each line of the music, and no more.
fn check_count<T>(path: &Path, rows: &[Vec<T>], split: &str, lines: &OctupleLines) -> Result<()> {
    let count = lines.count_in_file();
    if rows.len() < count || rows[count..].iter().any(|row| !row.is_empty()) {
        return Err(Error::input(
            format!("{} has {} lines, but input0/{split} has {count}", path.display(), rows.len()),
            "line N of the labels must belong to line N of the music",
        ));
    }
    Ok(())
}

impl LabelledLines {
    pub(super) fn read(folder: &Path, can_rank: bool, reader: &mut Resolver) -> Result<Self> {
        check_dictionary(&folder.join("input0/dict.txt"))?;
        let group_size = if can_rank { reader.optional("group_size")? } else { None };
        if let Some(size @ 0..2) = group_size {
            return Err(Resolver::invalid(
                "group_size",
                size,
                "a group has two or more candidates",
            ));
        }
        Ok(Self {
            folder: folder.to_owned(),
            truncates: reader.choice(
                "shorten_method",
                "none",
                &[("none", false), ("truncate", true)],
            )?,
            skips_faults: reader.value("skip_invalid_lines", false)?,
            group_size,
        })
    }

    pub(super) fn open(&self, split: &str) -> Result<OctupleLines> {
        Ok(OctupleLines::open(&self.folder.join("input0").join(split), self.skips_faults)?)
    }

    /// The group of each sound line, if the split is scored in groups.
    pub(super) fn groups(&self, plan: &SplitPlan<'_>, lines: &OctupleLines) -> Result<Vec<u32>> {
        let Some(size) = self.group_size.filter(|_| !plan.is_training) else {
            return Ok(Vec::new());
        };
        if !lines.count_in_file().is_multiple_of(size) {
            return Err(Error::input(
                format!(
                    "{} has {} lines, which are not whole groups of {size}",
                    self.folder.join("input0").join(plan.name).display(),
                    lines.count_in_file()
                ),
                "check --group-size",
            ));
        }
        Ok((0..lines.count()).map(|line| (lines.index_in_file(line) / size) as u32).collect())
    }

    /// The `count` targets of each sound line.
    pub(super) fn numbers(
        &self,
        split: &str,
        lines: &OctupleLines,
        count: usize,
    ) -> Result<Vec<Vec<f32>>> {
        let path = self.folder.join(format!("label/{split}.label"));
        let rows = Lines::open(&path)?.map(|line| Ok(words(&line?).map(str::to_owned).collect()));
        let rows: Vec<Vec<String>> = rows.collect::<Result<_>>()?;
        check_count(&path, &rows, split, lines)?;
        let of_line = |line: usize| {
            let index = lines.index_in_file(line);
            let number =
                |word: &String| word.parse().ok().filter(|number: &f32| number.is_finite());
            let numbers = rows[index].iter().map(number).collect::<Option<Vec<_>>>();
            numbers.filter(|numbers| numbers.len() == count).ok_or_else(|| {
                Error::input(
                    format!(
                        "{}, line {}: expected {count} numbers, found {:?}",
                        path.display(),
                        index + 1,
                        rows[index].join(" ")
                    ),
                    "a line has as many as --num-classes says, written as in 1.25",
                )
            })
        };
        (0..lines.count()).map(of_line).collect()
    }

    /// The classes of each sound line.
    pub(super) fn classes(
        &self,
        split: &str,
        lines: &OctupleLines,
        (labels, classes): (&Dictionary, usize),
        is_multilabel: bool,
    ) -> Result<Vec<Vec<u32>>> {
        let (path, ids): (_, Vec<Vec<u32>>) = if is_multilabel {
            let path = self.folder.join(format!("label/{split}.label"));
            let ids = Lines::open(&path)?
                .map(|line| Ok(words(&line?).map(|label| labels.id(label)).collect()));
            (path, ids.collect::<Result<_>>()?)
        } else {
            let dataset = Dataset::open(&self.folder.join("label").join(split), labels)?;
            (
                dataset.path().to_owned(),
                (0..dataset.count()).map(|line| dataset.get(line)).collect(),
            )
        };
        check_count(&path, &ids, split, lines)?;
        let of_line = |line: usize| {
            let ids = &ids[lines.index_in_file(line)];
            // The original passes over unknown labels in a list.
            let known: Vec<u32> = ids.iter().filter_map(|id| id.checked_sub(FIRST_CLASS)).collect();
            let fault = match known.iter().find(|&&class| class as usize >= classes) {
                Some(class) => format!(
                    "{:?} is class {class}, and there are only {classes}",
                    labels.symbol(class + FIRST_CLASS)
                ),
                None if is_multilabel
                    || known.len() == 1 && ids.ends_with(&[EOS]) && ids.len() == 2 =>
                {
                    return Ok(known);
                }
                None => {
                    format!("expected one known label, found {:?}", labels.decode(ids, "<unk>"))
                }
            };
            Err(Error::input(
                format!("{}, line {}: {fault}", path.display(), lines.index_in_file(line) + 1),
                "check --num-classes and label/dict.txt; for several labels a line, use --task sentence_prediction_multilabel",
            ))
        };
        (0..lines.count()).map(of_line).collect()
    }
}
