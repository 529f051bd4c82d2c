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

/// `path` with `.extension` added after whatever it ends in.
pub(crate) fn with_suffix(path: &Path, extension: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".");
    name.push(extension);
    name.into()
}
