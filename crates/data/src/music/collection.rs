//! Many songs, read on all cores, with an account of every file that could not be used.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;

use rayon::prelude::*;

use super::octuple::{Field, Note};
use super::quantize::{Reach, notes_of};
use super::sources;
use crate::{ErrorKind, InputError, Result, shuffle};

/// A song that has notes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Song {
    /// Its file's path, through its zip if it is in one.
    pub path: String,
    /// That path from the folder or zip that was named.
    pub name: String,
    /// Sorted.
    pub notes: Vec<Note>,
    /// The files that were left out for repeating it.
    copies: Vec<CopiedFile>,
}

#[derive(Debug, Clone)]
struct CopiedFile {
    path: String,
    name: String,
}

impl Song {
    /// The path and name of its own file, and then of its copies.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let copies = self.copies.iter().map(|copy| (&*copy.path, &*copy.name));
        std::iter::once((&*self.path, &*self.name)).chain(copies)
    }
}

/// Which songs count as copies of an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Duplicates {
    /// None.
    Keep,
    /// Those with the same instruments and pitches in the same order, as in the original.
    SamePitches,
    /// Those too that differ only in key.
    SameIntervals,
}

/// One of the parts that songs are split into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// To train on.
    Train,
    /// To choose a checkpoint by.
    Valid,
    /// To report on.
    Test,
}

impl Split {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Train, Self::Valid, Self::Test];

    /// `train`, `valid` or `test`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Valid => "valid",
            Self::Test => "test",
        }
    }

    /// A split for each of `count` songs. Valid and test each get `percent` of them, and unless
    /// that is 0, at least one while one is left to train on.
    pub fn assign(count: usize, percent: f64, seed: u32) -> Vec<Self> {
        let share =
            ((count as f64 * percent / 100.0).round() as usize).max(usize::from(percent > 0.0));
        let valid = share.min(count.saturating_sub(1));
        let test = share.min(count.saturating_sub(valid + 1));
        let mut splits = [
            vec![Self::Train; count - valid - test],
            vec![Self::Valid; valid],
            vec![Self::Test; test],
        ]
        .concat();
        shuffle(&mut splits, seed);
        splits
    }

    /// The earlier name of [`assign`](Self::assign).
    #[deprecated(note = "renamed to `Split::assign`")]
    pub fn deal(count: usize, percent: f64, seed: u32) -> Vec<Self> {
        Self::assign(count, percent, seed)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Unreadable,
    Blank,
    Duplicate,
}

impl Fault {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Blank => "blank",
            Self::Duplicate => "duplicate",
        }
    }
}

#[derive(Debug)]
pub(super) struct SkippedFile {
    pub(super) path: String,
    pub(super) fault: Fault,
    /// The fault in full.
    pub(super) cause: String,
}

/// A file that has been read, but not yet compared with the others.
struct ReadFile {
    path: String,
    name: String,
    notes: std::result::Result<Vec<Note>, String>,
    fingerprint: Option<Fingerprint>,
}

/// What a song has in common with its duplicates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fingerprint {
    notes: usize,
    /// Of the notes' instruments and pitches.
    hash: u64,
}

/// The usable songs among some files, and what was wrong with the rest.
#[derive(Debug)]
pub struct Collection {
    /// In the order of their paths.
    pub songs: Vec<Song>,
    pub(super) skipped: Vec<SkippedFile>,
}

impl Collection {
    /// Reads MIDI files, folders and zips. It fails if no song is usable.
    pub fn read(inputs: &[PathBuf], reach: Reach, duplicates: Duplicates) -> Result<Self> {
        let read = sources::find(inputs)?.into_par_iter().map(|source| {
            let notes = source
                .read()
                .map_err(|cause| cause.to_string())
                .and_then(|bytes| notes_of(&bytes, reach, &source.path));
            let fingerprint = notes.as_ref().ok().and_then(|notes| fingerprint(notes, duplicates));
            ReadFile { path: source.path, name: source.name, notes, fingerprint }
        });
        let mut collection = Self { songs: Vec::new(), skipped: Vec::new() };
        let mut originals: foldhash::HashMap<Fingerprint, usize> = Default::default();
        for ReadFile { path, name, notes, fingerprint } in read.collect::<Vec<_>>() {
            let original = fingerprint.and_then(|fingerprint| originals.get(&fingerprint).copied());
            match (notes, original) {
                (Err(cause), _) => collection.skip(path, Fault::Unreadable, cause),
                (Ok(notes), _) if notes.is_empty() => {
                    collection.skip(path, Fault::Blank, "it has no notes".to_owned())
                }
                (Ok(_), Some(original)) => {
                    let original = &mut collection.songs[original];
                    original.copies.push(CopiedFile { path: path.clone(), name });
                    let cause = format!("it repeats {}", original.path);
                    collection.skip(path, Fault::Duplicate, cause);
                }
                (Ok(notes), None) => {
                    if let Some(fingerprint) = fingerprint {
                        originals.insert(fingerprint, collection.songs.len());
                    }
                    collection.songs.push(Song { path, name, notes, copies: Vec::new() });
                }
            }
        }
        if collection.songs.is_empty() {
            let places: Vec<_> = inputs.iter().map(|input| input.to_string_lossy()).collect();
            let example = collection
                .skipped
                .first()
                .map_or(String::new(), |file| format!("; {}: {}", file.path, file.cause));
            let kind = if collection.skipped.is_empty() {
                ErrorKind::NotFound
            } else {
                ErrorKind::BadInput
            };
            return Err(InputError::new(
                format!(
                    "there is no usable MIDI file in {} ({}{example})",
                    places.join(", "),
                    collection.summary()
                ),
                "name MIDI files, or folders or zips with files that end in .mid or .midi",
            )
            .with_kind(kind));
        }
        Ok(collection)
    }

    fn skip(&mut self, path: String, fault: Fault, cause: String) {
        self.skipped.push(SkippedFile { path, fault, cause });
    }

    /// How many files were used, and how many had each fault.
    pub(super) fn summary(&self) -> String {
        let count = |wanted: Fault| {
            format!(
                "{} {}",
                self.skipped.iter().filter(|file| file.fault == wanted).count(),
                wanted.name()
            )
        };
        let faults = [Fault::Unreadable, Fault::Blank, Fault::Duplicate].map(count).join(", ");
        format!(
            "{} files: {} used, {faults}",
            self.songs.len() + self.skipped.len(),
            self.songs.len()
        )
    }

    /// Logs the count of every kind of file, and the causes of the first `shown` that were skipped.
    pub fn log_account(&self, shown: usize) {
        for SkippedFile { path, cause, .. } in self.skipped.iter().take(shown) {
            log::warn!("skipping {path}: {cause}");
        }
        if self.skipped.len() > shown {
            log::warn!(
                "skipping {} more; `midi encode` reports on them all",
                self.skipped.len() - shown
            );
        }
        log::info!("{}", self.summary());
    }
}

fn fingerprint(notes: &[Note], duplicates: Duplicates) -> Option<Fingerprint> {
    let key = match duplicates {
        Duplicates::Keep => return None,
        Duplicates::SamePitches => 0,
        Duplicates::SameIntervals => {
            notes.iter().find(|note| !note.is_drum()).map_or(0, |note| note.get(Field::Pitch))
        }
    };
    let mut hasher = DefaultHasher::new();
    for note in notes {
        let pitch = note.get(Field::Pitch).wrapping_sub(if note.is_drum() { 0 } else { key });
        hasher.write(&[note.get(Field::Instrument) as u8, pitch as u8]);
    }
    Some(Fingerprint { notes: notes.len(), hash: hasher.finish() })
}

#[test]
fn small_collections_still_get_a_validation_split() {
    let sizes = |count| {
        Split::ALL.map(|split| {
            Split::assign(count, 1.0, 1).into_iter().filter(|&assigned| assigned == split).count()
        })
    };
    assert_eq!([1, 2, 3, 800].map(sizes), [[1, 0, 0], [1, 1, 0], [1, 1, 1], [784, 8, 8]]);
    assert_eq!(Split::assign(3, 0.0, 1), [Split::Train; 3]);
}
