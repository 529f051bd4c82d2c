//! Labelled music: the original's `input0/` and `label/`, or MIDI files with folders or a table.

use std::collections::BTreeSet;
use std::path::Path;

use ferroseq_data::music::{
    Collection, LabelTable, OctupleLines, Song, Split, SplitBy, split_of_folder, splits_of_folders,
};
use ferroseq_data::{Dataset, Dictionary, EOS, Lines, words};
use ferroseq_model::Resolver;

use super::classes::FIRST_CLASS;
use super::midi_corpus::{into_songs, read_songs, read_split_by, read_split_rule, record_songs};
use crate::{Error, Result};

/// Songs, each with its labels and its split.
#[derive(Default)]
pub(super) struct LabelledSongs {
    pub(super) songs: Vec<Song>,
    pub(super) labels: Vec<Vec<String>>,
    pub(super) splits: Vec<Split>,
    unlabelled: usize,
}

impl LabelledSongs {
    pub(super) fn read(
        path: &Path,
        table: Option<&Path>,
        is_multilabel: bool,
        reader: &mut Resolver,
    ) -> Result<Self> {
        let table = table.map(LabelTable::read).transpose()?;
        let collection = read_songs(path, reader)?;
        // A split by order must have the songs of release 0.1, which dropped copies whatever their labels.
        let by = read_split_by(reader)?;
        let mut labelled = match table {
            Some(table) => Self::from_table(collection, &table, by, is_multilabel, reader)?,
            None => Self::from_folders(collection, path, by, is_multilabel)?,
        };
        if labelled.unlabelled > 0 {
            log::warn!("skipping {} songs that have no label", labelled.unlabelled);
        }
        if !is_multilabel {
            labelled.keep_first_labels();
        }
        record_songs(&labelled.songs, reader);
        if labelled.splits.is_empty() {
            let first_label = |song: usize| labelled.labels[song].first();
            labelled.splits = read_split_rule(reader, 10.0)?.assign(&labelled.songs, first_label);
        }
        Ok(labelled)
    }

    fn from_folders(
        mut collection: Collection,
        path: &Path,
        by: SplitBy,
        is_multilabel: bool,
    ) -> Result<Self> {
        let has_splits = by == SplitBy::Content && splits_of_folders(&collection.songs).is_some();
        if by == SplitBy::Content {
            collection.separate_by(
                |file| folder_label(&file.name, has_splits).map(str::to_owned),
                is_multilabel,
            );
        }
        let mut labelled = Self::default();
        for song in into_songs(collection) {
            let folders =
                distinct(song.files().filter_map(|(_, name)| folder_label(name, has_splits)));
            if folders.is_empty() {
                labelled.unlabelled += 1;
            } else {
                labelled.labels.push(folders);
                labelled.songs.push(song);
            }
        }
        if labelled.labels.iter().all(|label| *label == labelled.labels[0]) {
            return Err(Error::input(
                format!(
                    "the songs in {} are not in two or more folders, so they have no labels",
                    path.display()
                ),
                "put each class in a folder of its own, or name a table with --labels",
            ));
        }
        Ok(labelled)
    }

    fn from_table(
        mut collection: Collection,
        table: &LabelTable,
        by: SplitBy,
        is_multilabel: bool,
        reader: &mut Resolver,
    ) -> Result<Self> {
        let column = table
            .column(reader.optional::<String>("label_column")?.as_deref(), "--label-column")?;
        reader.value("label_column", table.heading(column).to_owned())?;
        let folds: [Option<String>; 2] =
            [reader.optional("valid_fold")?, reader.optional("test_fold")?];
        let fold_column =
            match folds {
                [None, None] => None,
                _ => Some(table.column(
                    Some(&reader.value("fold_column", "fold".to_owned())?),
                    "--fold-column",
                )?),
            };
        let lists = table.label_lists(column)?;
        if by == SplitBy::Content {
            collection
                .separate_by(|file| table.row_of(&file.path).map(|row| &lists[row]), is_multilabel);
        }
        let songs = into_songs(collection);
        let rows = table.find_rows(&songs)?;
        let held_out = fold_column.map(|column| (column, table.folds(column, &folds)));

        let mut labelled = Self::default();
        for (song, rows) in songs.into_iter().zip(rows) {
            let Some(&row) = rows.first() else {
                labelled.unlabelled += 1;
                continue;
            };
            let labels = rows.iter().map(|&row| {
                Ok(if is_multilabel { lists[row].clone() } else { vec![table.cell(row, column)?] })
            });
            labelled
                .labels
                .push(distinct(labels.collect::<Result<Vec<_>>>()?.into_iter().flatten()));
            labelled.songs.push(song);
            if let Some((column, is_held_out)) = &held_out {
                // An empty cell is refused.
                table.cell(row, *column)?;
                let held = is_held_out[row].iter().position(|&is_in_fold| is_in_fold);
                labelled.splits.push(held.map_or(Split::Train, |held| Split::ALL[held + 1]));
            }
        }
        for ((fold, split), key) in
            folds.iter().zip(&Split::ALL[1..]).zip(["valid_fold", "test_fold"])
        {
            if let Some(fold) = fold
                && !labelled.splits.contains(split)
            {
                return Err(Resolver::invalid(
                    key,
                    fold,
                    "no song is in that fold alone; see the table's column of folds",
                ));
            }
        }
        Ok(labelled)
    }

    fn keep_first_labels(&mut self) {
        let mut torn = self.songs.iter().zip(&self.labels).filter(|(_, labels)| labels.len() > 1);
        if let Some((song, labels)) = torn.next() {
            log::warn!(
                "copies of {} are labelled {}; it and {} more such songs keep their first label",
                song.path,
                labels.join(" and "),
                torn.count()
            );
        }
        for labels in &mut self.labels {
            labels.truncate(1);
        }
    }
}

/// The innermost folder in a file's `name`, passing over those of the splits if it `has_splits`.
fn folder_label(name: &str, has_splits: bool) -> Option<&str> {
    name.rsplit('/').skip(1).find(|folder| !has_splits || split_of_folder(folder).is_none())
}

/// A dictionary has a line for each label, so a line break in one is spelt out.
fn distinct<'a>(labels: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    labels.filter(|&label| seen.insert(label)).map(|label| label.replace('\n', "\\n")).collect()
}

/// The classes of each sound line of a split in the original's layout.
pub(super) fn read_line_classes(
    folder: &Path,
    split: &str,
    lines: &OctupleLines,
    (labels, classes): (&Dictionary, usize),
    is_multilabel: bool,
) -> Result<Vec<Vec<u32>>> {
    let (path, ids): (_, Vec<Vec<u32>>) = if is_multilabel {
        let path = folder.join(format!("label/{split}.label"));
        let ids = Lines::open(&path)?
            .map(|line| Ok(words(&line?).map(|label| labels.id(label)).collect()));
        (path, ids.collect::<Result<_>>()?)
    } else {
        let dataset = Dataset::open(&folder.join("label").join(split), labels)?;
        (dataset.path().to_owned(), (0..dataset.count()).map(|line| dataset.get(line)).collect())
    };
    if ids.len() < lines.count_in_file()
        || ids[lines.count_in_file()..].iter().any(|ids| !ids.is_empty())
    {
        return Err(Error::input(
            format!(
                "{} has {} lines, but input0/{split} has {}",
                path.display(),
                ids.len(),
                lines.count_in_file()
            ),
            "line N of the labels must belong to line N of the music",
        ));
    }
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
            None => format!("expected one known label, found {:?}", labels.decode(ids, "<unk>")),
        };
        Err(Error::input(
            format!("{}, line {}: {fault}", path.display(), lines.index_in_file(line) + 1),
            "check --num-classes and label/dict.txt; for several labels a line, use --task sentence_prediction_multilabel",
        ))
    };
    (0..lines.count()).map(of_line).collect()
}
