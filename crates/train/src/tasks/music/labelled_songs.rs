//! MIDI files that are labelled whole, by their folders or by a table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ferroseq_data::Dictionary;
use ferroseq_data::music::{
    Collection, LabelSet, LabelTable, Song, Split, SplitBy, SplitRule, split_of_folder,
    splits_of_folders,
};
use ferroseq_model::{Resolver, TargetScale};

use super::classes::FIRST_CLASS;
use super::midi_corpus::{into_songs, read_songs, read_split_by, read_split_rule, record_songs};
use crate::{Error, Result};

/// What a song or a line is labelled with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LabelKind {
    OneClass,
    AnyClasses,
    Numbers,
}

/// Songs, each with its labels and its split.
#[derive(Default)]
pub(super) struct LabelledSongs {
    pub(super) songs: Vec<Song>,
    labels: Vec<Vec<String>>,
    /// Where each song's labels stand.
    places: Vec<String>,
    /// In regression, each song's targets in the place of labels, and their columns' names.
    pub(super) numbers: Vec<Vec<f32>>,
    target_names: Vec<String>,
    /// Each song's group of candidates, if there are any. It is the index of the group's first song.
    pub(super) groups: Vec<u32>,
    pub(super) splits: Vec<Split>,
    unlabelled: usize,
}

impl LabelledSongs {
    pub(super) fn read(
        path: &Path,
        table: Option<&Path>,
        kind: LabelKind,
        reader: &mut Resolver,
    ) -> Result<Self> {
        let table = table.map(LabelTable::read).transpose()?;
        if table.is_none() && kind == LabelKind::Numbers {
            return Err(Error::settings(
                "the targets of a regression are in a table",
                "name it with --labels",
            ));
        }
        let collection = read_songs(path, reader)?;
        // A split by order must have the songs of release 0.1, which dropped copies whatever their labels.
        let by = read_split_by(reader)?;
        let mut labelled = match table {
            Some(table) => Self::from_table(collection, &table, by, kind, reader)?,
            None => Self::from_folders(collection, path, by, kind == LabelKind::AnyClasses)?,
        };
        if labelled.unlabelled > 0 {
            log::warn!("skipping {} songs that have no label", labelled.unlabelled);
        }
        if kind == LabelKind::OneClass {
            labelled.keep_first_labels();
        }
        record_songs(&labelled.songs, reader);
        if labelled.splits.is_empty() {
            labelled.splits = labelled.assign_splits(read_split_rule(reader, 10.0)?);
        }
        labelled.check_groups()?;
        labelled.warn_of_shared_candidates();
        Ok(labelled)
    }

    /// Each label gets its share of every split. A group goes where its first song does.
    fn assign_splits(&self, rule: SplitRule) -> Vec<Split> {
        if self.groups.is_empty() {
            return rule.assign(&self.songs, |song| self.labels[song].first());
        }
        let firsts: Vec<_> = BTreeSet::from_iter(&self.groups).into_iter().collect();
        let songs: Vec<_> =
            firsts.iter().map(|&&first| self.songs[first as usize].clone()).collect();
        let of_groups = rule.assign(&songs, |_| ());
        let folders = splits_of_folders(&self.songs).filter(|_| rule.by == SplitBy::Content);
        let of_song = |song: usize| {
            let first = self.groups[song];
            match &folders {
                // Its own folder holds, so that a group which lies in two is found out.
                Some(folders) if folders[song] != folders[first as usize] => {
                    folders[song].unwrap_or(Split::Train)
                }
                _ => of_groups[firsts.partition_point(|&&other| other < first)],
            }
        };
        (0..self.songs.len()).map(of_song).collect()
    }

    fn check_groups(&self) -> Result<()> {
        let mut firsts = self.groups.iter().map(|&first| first as usize).enumerate();
        let Some((song, first)) =
            firsts.find(|&(song, first)| self.splits[song] != self.splits[first])
        else {
            return Ok(());
        };
        Err(Error::input(
            format!(
                "{}: its song is in {}, but {} of the same group is in {}",
                self.places[song],
                self.splits[song].name(),
                self.songs[first].path,
                self.splits[first].name()
            ),
            "give all the candidates of a group the same fold or folder",
        ))
    }

    /// Copies of a song follow their groups, and so may be parted.
    fn warn_of_shared_candidates(&self) {
        if self.groups.is_empty() {
            return;
        }
        let songs = |is_trained: bool| {
            let all = self.songs.iter().zip(&self.splits);
            all.filter(move |&(_, &split)| (split == Split::Train) == is_trained)
                .map(|(song, _)| song)
        };
        let trained: BTreeSet<_> = songs(true).map(|song| &song.notes).collect();
        let mut shared = songs(false).filter(|song| trained.contains(&song.notes));
        if let Some(song) = shared.next() {
            log::warn!(
                "{} and {} more held-out candidates have the same notes as one that is trained on",
                song.path,
                shared.count()
            );
        }
    }

    /// The labels of these `songs`, and for each song their numbers among those.
    fn label_set(&self, songs: impl Iterator<Item = usize>) -> (LabelSet, Vec<Vec<usize>>) {
        let mut set = LabelSet::default();
        let of_song = |song: usize| {
            self.labels[song]
                .iter()
                .map(|label| set.add(label, || self.places[song].clone()))
                .collect()
        };
        let numbers = songs.map(of_song).collect();
        (set, numbers)
    }

    pub(super) fn label_dictionary(&self) -> Result<Dictionary> {
        let help =
            "spell them alike, or if they are two classes, give them clearly different names";
        Ok(self.label_set(0..self.songs.len()).0.dictionary("songs", help)?)
    }

    /// The classes of each of these `songs`, among the first `count` of the `labels`.
    pub(super) fn classes(
        &self,
        songs: &[usize],
        labels: &Dictionary,
        count: usize,
    ) -> Result<Vec<Vec<u32>>> {
        let (set, numbers) = self.label_set(songs.iter().copied());
        let classes = set.classes(labels, count)?;
        Ok(numbers
            .iter()
            .map(|numbers| numbers.iter().map(|&number| classes[number]).collect())
            .collect())
    }

    /// The names of a regression's targets. Those that a trained model has `stored` must keep their places.
    pub(super) fn target_dictionary(&self, stored: Option<&Dictionary>) -> Result<Dictionary> {
        for (id, name) in (FIRST_CLASS..).zip(&self.target_names) {
            let own = stored.map(|stored| stored.id(name)).filter(|&own| own >= FIRST_CLASS);
            if let Some(own) = own.filter(|&own| own != id) {
                let help = format!("{name} is the model's target number {}", own - FIRST_CLASS + 1);
                return Err(Resolver::invalid("label_column", self.target_names.join(","), &help));
            }
        }
        let text: String = self.target_names.iter().map(|name| format!("{name} 1\n")).collect();
        Ok(Dictionary::parse(&text, "--label-column")?)
    }

    /// The mean and the deviation of each target, over the training songs.
    pub(super) fn target_scales(&self) -> Result<Vec<TargetScale>> {
        let of_target = |(target, name): (usize, &String)| {
            let songs =
                self.numbers.iter().zip(&self.splits).filter(|&(_, &split)| split == Split::Train);
            let values: Vec<f64> = songs.map(|(numbers, _)| numbers[target].into()).collect();
            let count = values.len() as f64;
            let mean = values.iter().sum::<f64>() / count;
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
            let scale = TargetScale { mean: mean as f32, deviation: variance.sqrt() as f32 };
            if scale.deviation.is_normal() {
                return Ok(scale);
            }
            Err(Error::input(
                format!("the {name} does not vary among the {} training songs", values.len()),
                "choose another column with --label-column",
            ))
        };
        self.target_names.iter().enumerate().map(of_target).collect()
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
                labelled.places.push(song.path.clone());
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
        kind: LabelKind,
        reader: &mut Resolver,
    ) -> Result<Self> {
        let name = reader.optional::<String>("label_column")?;
        let columns = match kind {
            LabelKind::Numbers => table.columns(name.as_deref(), "--label-column")?,
            _ => vec![table.column(name.as_deref(), "--label-column")?],
        };
        let headings: Vec<_> = columns.iter().map(|&column| table.heading(column)).collect();
        reader.value("label_column", headings.join(","))?;
        let group = if kind == LabelKind::OneClass {
            reader.optional::<String>("group_column")?
        } else {
            None
        };
        let group_column =
            group.map(|name| table.column(Some(&name), "--group-column")).transpose()?;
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
        // For each column of labels, and for that of groups, what each row has there.
        let lists = columns.iter().chain(&group_column).map(|&column| table.label_lists(column));
        let lists = lists.collect::<ferroseq_data::Result<Vec<_>>>()?;
        if by == SplitBy::Content {
            let cells = |row: usize| lists.iter().map(|list| &list[row]).collect::<Vec<_>>();
            collection.separate_by(
                |file| table.row_of(&file.path).map(cells),
                kind == LabelKind::AnyClasses,
            );
        }
        let songs = into_songs(collection);
        let rows = table.find_rows(&songs)?;
        let held_out = fold_column.map(|column| (column, table.folds(column, &folds)));

        let mut labelled = Self::default();
        let mut groups = BTreeMap::new();
        for (song, rows) in songs.into_iter().zip(rows) {
            let Some(&row) = rows.first() else {
                labelled.unlabelled += 1;
                continue;
            };
            let labels = rows.iter().map(|&row| {
                Ok(match kind {
                    LabelKind::OneClass => vec![table.cell(row, columns[0])?],
                    LabelKind::AnyClasses => lists[0][row].clone(),
                    LabelKind::Numbers => Vec::new(),
                })
            });
            labelled
                .labels
                .push(distinct(labels.collect::<Result<Vec<_>>>()?.into_iter().flatten()));
            if kind == LabelKind::Numbers {
                let numbers = columns.iter().map(|&column| table.number(row, column));
                labelled.numbers.push(numbers.collect::<ferroseq_data::Result<_>>()?);
            }
            if let Some(column) = group_column {
                let first = groups.entry(table.cell(row, column)?).or_insert(labelled.songs.len());
                labelled.groups.push(*first as u32);
            }
            labelled.places.push(table.place(row));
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
        if kind == LabelKind::Numbers {
            labelled.target_names = distinct(headings.iter().copied());
            if labelled.target_names.len() < headings.len() {
                return Err(Resolver::invalid(
                    "label_column",
                    headings.join(","),
                    "name each column once",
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
