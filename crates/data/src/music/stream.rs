//! Any number of songs, one at a time.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use tempfile::SpooledTempFile;

use super::account::read_files;
use super::origins::traced_notes_of;
use super::quantize::unusable;
use super::song::Song;
use super::splits::SplitBy;
use crate::{InputError, Result, advance_progress, start_progress};

/// So few files need no temporary folder.
const BYTES_IN_MEMORY: usize = 4 << 20;

/// A song that is still to be read.
#[derive(Debug)]
pub struct ListedSong {
    /// Its file's path, through its archive if it is in one.
    pub path: String,
    /// How many notes it has.
    pub notes: usize,
    /// How many of its bars have notes.
    pub bars: usize,
    name: String,
    start: u64,
    length: usize,
}

/// Songs that have been checked and counted. Their files wait in a temporary one, since a tar has
/// its own order and a pipe can be read only once.
#[derive(Debug)]
pub struct SongStream {
    listed: Vec<ListedSong>,
    spool: SpooledTempFile,
}

fn spool_failure(cause: &io::Error) -> InputError {
    InputError::io("keep the songs in", &std::env::temp_dir(), cause)
}

impl SongStream {
    /// Goes through MIDI files, folders and archives, and logs what cannot be used.
    pub fn open(inputs: &[PathBuf]) -> Result<Self> {
        let spool = Mutex::new(SpooledTempFile::new(BYTES_IN_MEMORY));
        let keep = |bytes: &[u8]| {
            let mut spool = spool.lock().unwrap_or_else(PoisonError::into_inner);
            let start = spool.stream_position()?;
            spool.write_all(bytes).map(|()| start)
        };
        let (files, account) = read_files(inputs, SplitBy::Content, |bytes, entry| {
            let song = Song::read(bytes, &entry.path)?;
            let listed = |start| ListedSong {
                path: entry.path.clone(),
                notes: song.notes.len(),
                bars: song.bars().count(),
                name: entry.name.clone(),
                start,
                length: bytes.len(),
            };
            Ok((!song.notes.is_empty()).then(|| keep(bytes).map(listed)))
        })?;
        account.log(usize::MAX);
        let listed: io::Result<_> = files.into_iter().map(|(_, listed)| listed).collect();
        Ok(Self {
            listed: listed.map_err(|cause| spool_failure(&cause))?,
            spool: spool.into_inner().unwrap_or_else(PoisonError::into_inner),
        })
    }

    /// In the order of their paths.
    pub fn listed(&self) -> &[ListedSong] {
        &self.listed
    }

    /// The same songs, whole and with their origins.
    pub fn songs(&mut self) -> impl Iterator<Item = Result<Song>> {
        start_progress(self.listed.len(), "song");
        self.listed.iter().map(|listed| {
            advance_progress(1);
            let mut bytes = vec![0; listed.length];
            (self.spool.seek(SeekFrom::Start(listed.start)))
                .and_then(|_| self.spool.read_exact(&mut bytes))
                .map_err(|cause| spool_failure(&cause))?;
            let song = Song::read(&bytes, &listed.path)
                .map_err(|cause| unusable(listed.path.as_ref(), &cause))?;
            Ok(Song { name: listed.name.clone(), ..song })
        })
    }
}

impl Song {
    fn read(bytes: &[u8], path: &str) -> std::result::Result<Self, String> {
        let (notes, origins) = traced_notes_of(bytes, path)?;
        Ok(Self { path: path.to_owned(), name: String::new(), notes, origins, copies: Vec::new() })
    }
}
