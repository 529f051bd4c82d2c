//! Mapping files, making folders, and naming paths.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::{InputError, Result};

/// Maps a whole file for reading.
pub fn map_file(path: &Path) -> Result<Mmap> {
    Ok(open_and_map(path)?.1)
}

pub(super) fn open_and_map(path: &Path) -> Result<(File, Mmap)> {
    let map = || {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let file = File::open(path)?;
        // SAFETY: the map is only read. ferroseq replaces files by renaming, which leaves a
        // mapped file's bytes alone; as with any map, other programs must not rewrite it in place.
        let bytes = unsafe { Mmap::map(&file) }?;
        Ok((file, bytes))
    };
    map().map_err(|cause: io::Error| InputError::io("read", path, &cause))
}

/// Creates a folder and its parents, unless they exist.
pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| InputError::io("create the folder", path, &cause))
}

/// Undoes the splitting of a list of paths at `separator`, wherever that has cut one that `exists`.
pub fn rejoin_paths(
    parts: &[PathBuf],
    separator: &str,
    exists: impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    const MOST_PARTS: usize = 16;
    let joined = |parts: &[PathBuf]| {
        let parts: Vec<_> = parts.iter().map(|part| part.as_os_str()).collect();
        PathBuf::from(parts.join(separator.as_ref()))
    };
    let mut paths = Vec::new();
    let mut rest = parts;
    while !rest.is_empty() {
        let mut counts = (2..=rest.len().min(MOST_PARTS)).rev();
        let count = counts.find(|&count| exists(&joined(&rest[..count]))).unwrap_or(1);
        paths.push(joined(&rest[..count]));
        rest = &rest[count..];
    }
    paths
}

/// `path` with `.extension` added after whatever it ends in.
pub(crate) fn with_suffix(path: &Path, extension: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".");
    name.push(extension);
    name.into()
}
