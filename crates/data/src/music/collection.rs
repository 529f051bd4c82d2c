//! Many songs in memory, less the copies among them.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::account::{Account, Fault, SkippedFile, read_files};
use super::entries::Entry;
use super::octuple::Note;
use super::origins::{Origins, traced_notes_of};
use super::quantize::{Reach, notes_of};
use super::song::Song;
use super::splits::SplitBy;
use crate::Result;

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

/// The usable songs among some files, and what was wrong with the rest.
#[derive(Debug)]
pub struct Collection {
    /// In the order of their paths.
    pub songs: Vec<Song>,
    /// Less the songs' copies.
    account: Account,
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
        Self::read_with(inputs, duplicates, by, |bytes, name| {
            Ok((notes_of(bytes, reach, name)?, Origins::default()))
        })
    }

    /// The same for whole songs, with the origins of their notes.
    #[doc(hidden)]
    pub fn read_traced(inputs: &[PathBuf], duplicates: Duplicates, by: SplitBy) -> Result<Self> {
        Self::read_with(inputs, duplicates, by, traced_notes_of)
    }

    fn read_with(
        inputs: &[PathBuf],
        duplicates: Duplicates,
        by: SplitBy,
        parse: impl Fn(&[u8], &str) -> std::result::Result<(Vec<Note>, Origins), String> + Sync,
    ) -> Result<Self> {
        let (files, account) = read_files(inputs, by, |bytes, entry| {
            Ok(Some(parse(bytes, &entry.path)?).filter(|(notes, _)| !notes.is_empty()))
        })?;
        let song = |(Entry { path, name, .. }, (notes, origins))| Song {
            path,
            name,
            notes,
            origins,
            copies: Vec::new(),
        };
        let mut collection = Self { songs: files.into_iter().map(song).collect(), account };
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
            copy.origins = Origins::default();
        }
        self.songs
    }

    /// What became of every file. Those that are not used are in the order of their paths.
    pub(super) fn account(&self) -> Account {
        let mut account = self.account.clone();
        account.used = self.songs.len();
        for song in &self.songs {
            account.skipped.extend(song.copies.iter().map(|copy| SkippedFile {
                path: copy.path.clone(),
                fault: Fault::Duplicate,
                cause: format!("it repeats {}", song.path),
            }));
        }
        account.skipped.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
        account
    }

    /// Logs the count of every kind of file, and the causes of the first `shown` that were skipped.
    pub fn log_account(&self, shown: usize) {
        self.account().log(shown);
    }
}
