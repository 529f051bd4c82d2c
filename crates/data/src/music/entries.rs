//! A file that a search for songs comes upon: its kind, its names and its bytes.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::ZipArchive;

/// Many times the size of a long symphony.
const MAX_MIDI_BYTES: u64 = 16 << 20;

/// What a file is, by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Midi,
    Zip,
    Tar,
    OtherArchive,
    /// macOS leaves a `._NAME` beside each file that it packs or copies.
    Litter,
    Other,
}

impl Kind {
    pub(super) fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let has = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        match () {
            () if name.starts_with("._") || name == ".ds_store" => Self::Litter,
            () if has(&[".mid", ".midi", ".kar", ".rmi"]) => Self::Midi,
            () if has(&[".zip"]) => Self::Zip,
            () if has(&[".tar", ".tar.gz", ".tgz"]) => Self::Tar,
            () if has(&[".7z", ".rar", ".tar.bz2", ".tar.xz", ".tar.zst"]) => Self::OtherArchive,
            () => Self::Other,
        }
    }

    pub(super) fn may_hold_songs(self) -> bool {
        matches!(self, Self::Midi | Self::Zip | Self::Tar)
    }
}

/// A file's names.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    /// Its path, through its archives.
    pub(super) path: String,
    /// That path from the folder or archive that was named.
    pub(super) name: String,
    /// The start of the names of its members, if it has any.
    pub(super) folder: String,
    /// Its file's number, and its name within that. Songs are sorted by it.
    pub(super) order: (usize, PathBuf),
    /// Whether release 0.1 found it: a `.mid` or `.midi` on disk, or in a zip there.
    pub(super) is_plain: bool,
}

pub(super) enum Content {
    File(PathBuf),
    Member(Zip, usize),
    /// Its bytes, or why they cannot be had.
    Read(std::result::Result<Vec<u8>, String>),
}

impl Content {
    pub(super) fn read(self) -> std::result::Result<Vec<u8>, String> {
        let bytes = match self {
            Self::File(path) => File::open(path).and_then(read_limited),
            Self::Member(mut zip, index) => {
                zip.by_index(index).map_err(io::Error::from).and_then(read_limited)
            }
            Self::Read(bytes) => return bytes,
        };
        bytes.map_err(|cause| cause.to_string())
    }
}

pub(super) fn read_limited(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(MAX_MIDI_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_MIDI_BYTES {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} MiB",
            MAX_MIDI_BYTES >> 20
        )));
    }
    Ok(bytes)
}

#[derive(Clone)]
pub(super) struct SharedBytes(pub(super) Arc<dyn AsRef<[u8]> + Send + Sync>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

type Zip = ZipArchive<Cursor<SharedBytes>>;

pub(super) fn has_plain_ending(name: &str) -> bool {
    [".mid", ".midi", ".zip"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

/// A search, which hands each MIDI file on as it is found.
pub(super) struct Search<'a> {
    pub(super) receive: &'a mut dyn FnMut(Entry, Content),
    /// Whether all bytes that are not UTF-8 become U+FFFD in names, as they did in release 0.1.
    pub(super) merges_bytes: bool,
    /// The count of the files that are neither MIDI nor archives.
    pub(super) others: usize,
}

impl Search<'_> {
    pub(super) fn text(&self, name: &[u8]) -> String {
        if self.merges_bytes { String::from_utf8_lossy(name).into_owned() } else { spelt(name) }
    }

    pub(super) fn member(&self, archive: &Entry, name: &[u8], is_in_plain_zip: bool) -> Entry {
        // Where a zip has real slashes, a backslash is the second byte of a character in Shift JIS or GBK.
        let is_separator =
            self.merges_bytes || !name.contains(&b'/') || str::from_utf8(name).is_ok();
        let name = self.text(name).replace('\\', if is_separator { "/" } else { "%5C" });
        let full_name = format!("{}{name}", archive.folder);
        Entry {
            path: format!("{}/{name}", archive.path),
            folder: folder_of(&full_name),
            order: (archive.order.0, archive.order.1.join(name.trim_start_matches('/'))),
            is_plain: is_in_plain_zip && has_plain_ending(&name),
            name: full_name,
        }
    }

    pub(super) fn found(&mut self, entry: Entry, content: Content) {
        (self.receive)(entry, content);
    }

    pub(super) fn pass_over(&mut self, entry: Entry, kind: Kind) {
        if kind == Kind::OtherArchive {
            let cause = "only zip, tar and tar.gz are read, so unpack it first".to_owned();
            self.found(entry, Content::Read(Err(cause)));
        }
        self.others += usize::from(kind == Kind::Other);
    }
}

/// All of `name` up to its last slash.
pub(super) fn folder_of(name: &str) -> String {
    name[..name.rfind('/').map_or(0, |slash| slash + 1)].to_owned()
}

/// A name as text. A byte that is not UTF-8 becomes `%XX`, so that names that differ stay different.
pub(super) fn spelt(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text
}
