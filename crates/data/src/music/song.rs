//! A song, and what tells it from others.

use super::octuple::{Field, Note};
use super::origins::Origins;

/// A song that has notes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Song {
    /// Its file's path, through its archive if it is in one.
    pub path: String,
    /// That path from the folder or archive that was named.
    pub name: String,
    /// Sorted.
    pub notes: Vec<Note>,
    /// Those of the sorted notes, if it was read with them.
    #[doc(hidden)]
    pub origins: Origins,
    /// The files that were left out for repeating it.
    pub(super) copies: Vec<Song>,
}

impl Song {
    /// The path and name of its own file, and then of its copies.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        std::iter::once(self).chain(&self.copies).map(|file| (&*file.path, &*file.name))
    }

    /// The notes of each bar that has any.
    #[doc(hidden)]
    pub fn bars(&self) -> impl Iterator<Item = &[Note]> {
        Note::bars(&self.notes)
    }

    /// The same in any key, and however it is played.
    pub(super) fn melody_hash(&self) -> u64 {
        let first = self.notes.iter().find(|note| !note.is_drum());
        self.hash_from(first.map_or(0, |note| note.get(Field::Pitch)))
    }

    /// FNV-1a of the instruments, and of the pitches as counted from `key`. Splits depend on it for ever.
    pub(super) fn hash_from(&self, key: u32) -> u64 {
        let bytes = self.notes.iter().flat_map(|note| {
            let pitch = note.get(Field::Pitch).wrapping_sub(if note.is_drum() { 0 } else { key });
            [note.get(Field::Instrument) as u8, pitch as u8]
        });
        bytes.fold(0xCBF2_9CE4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
        })
    }
}
