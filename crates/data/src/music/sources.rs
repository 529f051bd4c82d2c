//! Finding MIDI files among files, folders and zips.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;
use zip::ZipArchive;

use crate::{InputError, Result, map_file};

/// Many times the size of a long symphony.
const MAX_MIDI_BYTES: u64 = 16 << 20;
/// Several times the largest public collection.
const MAX_ZIP_MEMBERS: usize = 10_000_000;

#[derive(Clone)]
struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

enum Location {
    File(PathBuf),
    Member(ZipArchive<Cursor<SharedMap>>, usize),
    /// A zip that cannot be opened, and why.
    Damaged(String),
}

/// A MIDI file that has not been read yet.
pub(super) struct MidiSource {
    /// Its path, through its zip if it is in one.
    pub(super) path: String,
    /// That path from the folder or zip that was named.
    pub(super) name: String,
    location: Location,
}

impl MidiSource {
    pub(super) fn read(&self) -> io::Result<Vec<u8>> {
        match &self.location {
            Location::File(path) => read_limited(File::open(path)?),
            Location::Member(archive, index) => read_limited(archive.clone().by_index(*index)?),
            Location::Damaged(cause) => Err(io::Error::other(cause.clone())),
        }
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

fn has_extension(path: &Path, wanted: &[&str]) -> bool {
    path.extension()
        .is_some_and(|extension| wanted.iter().any(|wanted| extension.eq_ignore_ascii_case(wanted)))
}

/// macOS leaves a `._NAME` beside each file that it zips or copies.
fn is_midi(path: &Path) -> bool {
    has_extension(path, &["mid", "midi"])
        && !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"))
}

fn is_zip(path: &Path) -> bool {
    has_extension(path, &["zip"])
}

/// Whether `path` is a MIDI file, a zip, or a folder with such files that `preprocess` did not write.
pub fn holds_midi(path: &Path) -> bool {
    if !path.is_dir() {
        return is_midi(path) || is_zip(path);
    }
    let is_binarized = path.join("input0").is_dir() || crate::DataFolder::has_any_dictionary(path);
    !is_binarized && files_under(path).is_ok_and(|files| !files.is_empty())
}

/// The MIDI files and zips below `folder`, sorted.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut folders = vec![folder.to_owned()];
    let mut seen = HashSet::new();
    while let Some(folder) = folders.pop() {
        // A link may lead back up.
        if !seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())) {
            continue;
        }
        let entries = folder
            .read_dir()
            .map_err(|cause| InputError::io("read the folder", &folder, &cause))?;
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        let (inner, plain): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.is_dir());
        folders.extend(inner);
        files.extend(plain.into_iter().filter(|path| is_midi(path) || is_zip(path)));
    }
    files.sort();
    Ok(files)
}

/// The MIDI files of `inputs`, in an order that depends only on their names.
pub(super) fn find(inputs: &[PathBuf]) -> Result<Vec<MidiSource>> {
    let mut sources = Vec::new();
    for input in inputs {
        let is_folder =
            input.metadata().map_err(|cause| InputError::io("read", input, &cause))?.is_dir();
        for file in if is_folder { files_under(input)? } else { vec![input.clone()] } {
            let name = if is_folder { file.strip_prefix(input).unwrap_or(&file) } else { &file };
            let name = name.to_string_lossy().replace('\\', "/");
            let path = file.to_string_lossy().into_owned();
            if !is_zip(&file) {
                sources.push(MidiSource { path, name, location: Location::File(file) });
                continue;
            }
            let folder = match name.rfind('/') {
                Some(slash) if is_folder => &name[..=slash],
                _ => "",
            };
            match members(&file, folder) {
                Ok(members) => sources.extend(members),
                Err(error) if is_folder => sources.push(MidiSource {
                    path,
                    name,
                    location: Location::Damaged(error.to_string()),
                }),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(sources)
}

/// The MIDI files of a zip, named as if it were unpacked in `folder`.
fn members(path: &Path, folder: &str) -> Result<Vec<MidiSource>> {
    let unreadable = |cause: zip::result::ZipError| {
        InputError::new(
            format!("{} is not a whole zip archive: {cause}", path.display()),
            "copy it again, or unpack it and name the folder",
        )
    };
    let mut archive =
        ZipArchive::new(Cursor::new(SharedMap(Arc::new(map_file(path)?)))).map_err(unreadable)?;
    if archive.len() > MAX_ZIP_MEMBERS {
        return Err(InputError::new(
            format!(
                "{} has {} members, beyond the limit of {MAX_ZIP_MEMBERS}",
                path.display(),
                archive.len()
            ),
            "split it into several",
        ));
    }
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let name =
            String::from_utf8_lossy(archive.by_index_raw(index).map_err(unreadable)?.name_raw())
                .replace('\\', "/");
        if is_midi(Path::new(&name)) && !name.ends_with('/') {
            members.push(MidiSource {
                path: format!("{}/{name}", path.display()),
                name: format!("{folder}{name}"),
                location: Location::Member(archive.clone(), index),
            });
        }
    }
    members.sort_by(|a, b| Path::new(&a.name).cmp(Path::new(&b.name)));
    Ok(members)
}
