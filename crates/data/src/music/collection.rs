//! Many songs, read on all cores, with an account of every file that could not be used.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::entries::{Content, Entry, Search};
use super::octuple::Note;
use super::quantize::{Reach, notes_of};
use super::song::Song;
use super::splits::SplitBy;
use crate::{ErrorKind, InputError, Result};

/// Files are read this many at a time for each thread, since those of a tar wait in memory.
const FILES_PER_THREAD: usize = 32;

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

#[derive(Debug, Clone)]
pub(super) struct SkippedFile {
    pub(super) path: String,
    pub(super) fault: Fault,
    /// The fault in full.
    pub(super) cause: String,
}

/// A file that has been read, but not yet compared with the others.
type ReadFile = (Entry, std::result::Result<Vec<Note>, String>);

/// The MIDI files of `inputs`, in an order that depends only on their names, and the count of other files.
fn read_files(inputs: &[PathBuf], reach: Reach, by: SplitBy) -> Result<(Vec<ReadFile>, usize)> {
    let read = |(entry, content): (Entry, Content)| {
        let notes = content.read().and_then(|bytes| notes_of(&bytes, reach, &entry.path));
        (entry, notes)
    };
    let mut files = Vec::new();
    let mut waiting = Vec::new();
    let receive = &mut |entry, content| {
        waiting.push((entry, content));
        if waiting.len() >= FILES_PER_THREAD * rayon::current_num_threads() {
            files.par_extend(waiting.par_drain(..).map(read));
        }
    };
    let mut search = Search { receive, merges_bytes: by == SplitBy::Order, others: 0 };
    search.through(inputs)?;
    let others = search.others;
    files.par_extend(waiting.into_par_iter().map(read));
    files.sort_by(|a: &ReadFile, b| a.0.order.cmp(&b.0.order));
    Ok((files, others))
}

/// The usable songs among some files, and what was wrong with the rest.
#[derive(Debug)]
pub struct Collection {
    /// In the order of their paths.
    pub songs: Vec<Song>,
    /// Less the songs' copies.
    unusable: Vec<SkippedFile>,
    /// The files that are neither MIDI nor archives.
    others: usize,
}

impl Collection {
    /// Reads MIDI files, folders and archives. It fails if no song is usable.
    pub fn read(inputs: &[PathBuf], reach: Reach, duplicates: Duplicates) -> Result<Self> {
        Self::read_for(inputs, reach, duplicates, SplitBy::Content)
    }

    /// The same for songs that will be split `by` that. A split by order must have release 0.1's songs.
    #[doc(hidden)]
    pub fn read_for(
        inputs: &[PathBuf],
        reach: Reach,
        duplicates: Duplicates,
        by: SplitBy,
    ) -> Result<Self> {
        let (files, others) = read_files(inputs, reach, by)?;
        let is_plain_only = by == SplitBy::Order && files.iter().any(|(entry, _)| entry.is_plain);
        let mut collection = Self { songs: Vec::new(), unusable: Vec::new(), others };
        for (Entry { path, name, is_plain, .. }, notes) in files {
            match notes {
                _ if is_plain_only && !is_plain => {
                    let cause =
                        "a split by order has only .mid and .midi files, on disk or in a zip";
                    collection.skip(path, Fault::Unreadable, cause.to_owned());
                }
                Err(cause) => collection.skip(path, Fault::Unreadable, cause),
                Ok(notes) if notes.is_empty() => {
                    collection.skip(path, Fault::Blank, "it has no notes".to_owned());
                }
                Ok(notes) => collection.songs.push(Song { path, name, notes, copies: Vec::new() }),
            }
        }
        if collection.songs.is_empty() {
            let places: Vec<_> = inputs.iter().map(|input| input.to_string_lossy()).collect();
            let first = collection.unusable.first();
            let example =
                first.map_or(String::new(), |file| format!("; {}: {}", file.path, file.cause));
            return Err(InputError::new(
                format!(
                    "there is no usable MIDI file in {} ({}{example})",
                    places.join(", "),
                    collection.summary()
                ),
                "name MIDI files, or folders, zips or tars with files that end in .mid, .midi, .kar or .rmi",
            )
            .with_kind(if first.is_none() { ErrorKind::NotFound } else { ErrorKind::BadInput }));
        }
        collection.gather_copies(duplicates);
        Ok(collection)
    }

    fn gather_copies(&mut self, duplicates: Duplicates) {
        let hash: fn(&Song) -> u64 = match duplicates {
            Duplicates::Keep => return,
            Duplicates::SamePitches => |song| song.hash_from(0),
            Duplicates::SameIntervals => Song::melody_hash,
        };
        let hashes: Vec<_> =
            self.songs.par_iter().map(|song| (song.notes.len(), hash(song))).collect();
        let mut originals: foldhash::HashMap<_, usize> = Default::default();
        for (song, hash) in std::mem::take(&mut self.songs).into_iter().zip(hashes) {
            let original = *originals.entry(hash).or_insert(self.songs.len());
            match self.songs.get_mut(original) {
                Some(original) => original.copies.push(song),
                None => self.songs.push(song),
            }
        }
    }

    /// Makes a song of its own of each copy that has another `label`, unless it has the very same notes and
    /// `songs_take_several` labels.
    #[doc(hidden)]
    pub fn separate_by<K: PartialEq>(
        &mut self,
        label: impl Fn(&Song) -> Option<K>,
        songs_take_several: bool,
    ) {
        let count = self.songs.len();
        for mut song in std::mem::take(&mut self.songs) {
            let copies = std::mem::take(&mut song.copies);
            let mut files: Vec<_> =
                [song].into_iter().chain(copies).map(|file| (label(&file), file)).collect();
            files.sort_by_key(|(label, _)| label.is_none());
            let mut kept: Vec<(Option<K>, Song)> = Vec::new();
            for (label, file) in files {
                let original = kept.iter_mut().find(|(other, song)| {
                    label.is_none()
                        || *other == label
                        || songs_take_several && song.notes == file.notes
                });
                match original {
                    Some((_, song)) => song.copies.push(file),
                    None => kept.push((label, file)),
                }
            }
            self.songs.extend(kept.into_iter().map(|(_, song)| song));
        }
        if self.songs.len() > count {
            log::warn!(
                "{} songs repeat another's pitches under another label, and are kept",
                self.songs.len() - count
            );
        }
    }

    /// The songs, whose copies are no more than names from here on.
    #[doc(hidden)]
    pub fn into_songs(mut self) -> Vec<Song> {
        for copy in self.songs.iter_mut().flat_map(|song| &mut song.copies) {
            copy.notes = Vec::new();
        }
        self.songs
    }

    /// The files that are not used, by their paths.
    pub(super) fn skipped(&self) -> Vec<SkippedFile> {
        let mut skipped = self.unusable.clone();
        for song in &self.songs {
            skipped.extend(song.copies.iter().map(|copy| SkippedFile {
                path: copy.path.clone(),
                fault: Fault::Duplicate,
                cause: format!("it repeats {}", song.path),
            }));
        }
        skipped.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
        skipped
    }

    fn skip(&mut self, path: String, fault: Fault, cause: String) {
        self.unusable.push(SkippedFile { path, fault, cause });
    }

    /// How many files were used, and how many had each fault.
    pub(super) fn summary(&self) -> String {
        let skipped = self.skipped();
        let count = |wanted: Fault| {
            format!(
                "{} {}",
                skipped.iter().filter(|file| file.fault == wanted).count(),
                wanted.name()
            )
        };
        let faults = [Fault::Unreadable, Fault::Blank, Fault::Duplicate].map(count).join(", ");
        let used = self.songs.len();
        format!("{} files: {used} used, {faults}", used + skipped.len())
    }

    pub(super) fn log_others(&self) {
        if self.others > 0 {
            log::info!(
                "skipping {} other files, whose names are not those of MIDI files",
                self.others
            );
        }
    }

    /// Logs the count of every kind of file, and the causes of the first `shown` that were skipped.
    pub fn log_account(&self, shown: usize) {
        let skipped = self.skipped();
        for SkippedFile { path, cause, .. } in skipped.iter().take(shown) {
            log::warn!("skipping {path}: {cause}");
        }
        if skipped.len() > shown {
            log::warn!(
                "skipping {} more; `midi encode` reports on them all",
                skipped.len() - shown
            );
        }
        self.log_others();
        log::info!("{}", self.summary());
    }
}
