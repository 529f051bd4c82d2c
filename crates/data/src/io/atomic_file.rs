//! Writing a file so that a crash leaves the old one or the new one, whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::{InputError, Result, check_cancelled, create_folder, map_file};

const PARTIAL_MARK: &str = ".partial-";

/// The folders that this process has cleared of abandoned files.
static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// The files that this process has begun. Two of its threads may be writing the same name.
static BEGUN: AtomicU64 = AtomicU64::new(0);

/// A file that is written beside its name and takes that name only when [committed](Self::commit).
#[derive(Debug)]
pub struct AtomicFile {
    path: PathBuf,
    partial: PathBuf,
    writer: BufWriter<File>,
}

impl AtomicFile {
    /// Starts the file that will become `path`, creating its folder if need be.
    pub fn create(path: &Path) -> Result<Self> {
        let replaceable = !path.exists() || path.is_file();
        let name = match path.file_name() {
            Some(name) if replaceable => name,
            _ => {
                return Err(InputError::settings(
                    format!("cannot write {}: it is a folder or a device", path.display()),
                    "give the name of a file",
                ));
            }
        };
        create_folder(folder_of(path))?;
        let folder = folder_of(path);
        if SWEPT.lock().unwrap_or_else(PoisonError::into_inner).insert(folder.to_owned()) {
            Self::remove_abandoned(folder);
        }
        let number = BEGUN.fetch_add(1, Ordering::Relaxed);
        let process = std::process::id();
        let partial =
            path.with_file_name(format!(".{}.{number}{PARTIAL_MARK}{process}", name.display()));
        let file =
            create_locked(&partial).map_err(|cause| InputError::io("write", path, &cause))?;
        Ok(Self { path: path.to_owned(), partial, writer: BufWriter::with_capacity(1 << 16, file) })
    }

    /// Starts the file with `bytes`.
    pub fn with_contents(path: &Path, bytes: &[u8]) -> Result<Self> {
        let mut file = Self::create(path)?;
        file.write(bytes)?;
        Ok(file)
    }

    /// Writes a small file in one go.
    pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
        Self::with_contents(path, bytes)?.commit()
    }

    /// The unfinished file, for a library that does its own writing.
    pub fn stream(&mut self) -> &mut (impl Write + Seek) {
        &mut self.writer
    }

    /// Copies `source` to `path`.
    pub fn copy(source: &Path, path: &Path) -> Result<()> {
        let mut original =
            File::open(source).map_err(|cause| InputError::io("read", source, &cause))?;
        let mut file = Self::create(path)?;
        io::copy(&mut original, file.writer.get_mut()).map_err(|cause| file.failure(&cause))?;
        file.commit()
    }

    /// Removes the unfinished files in `folder` whose writers were killed. A live one holds a lock.
    pub fn remove_abandoned(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let process = name.strip_prefix('.').and_then(|name| name.rsplit_once(PARTIAL_MARK));
            if process.is_some_and(|(_, process)| process.parse::<u32>().is_ok())
                && entry.file_type().is_ok_and(|kind| kind.is_file())
                && let Ok(file) = File::options().write(true).open(entry.path())
                && file.try_lock().is_ok()
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// The name that it is to take.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its bytes so far differ from those of the file that it is to replace.
    pub(crate) fn would_change(&mut self) -> Result<bool> {
        self.writer.flush().map_err(|cause| self.failure(&cause))?;
        Ok(*map_file(&self.partial)? != *map_file(&self.path)?)
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        check_cancelled()?;
        self.writer.write_all(bytes).map_err(|cause| self.failure(&cause))
    }

    /// Replaces bytes that were written earlier, from `position` on.
    pub fn overwrite(&mut self, position: u64, bytes: &[u8]) -> Result<()> {
        (self.writer.seek(SeekFrom::Start(position)))
            .and_then(|_| self.writer.write_all(bytes))
            .and_then(|()| self.writer.seek(SeekFrom::End(0)))
            .map(drop)
            .map_err(|cause| self.failure(&cause))
    }

    /// Syncs the file to the disk and renames it into place.
    pub fn commit(self) -> Result<()> {
        Self::commit_all(vec![self])
    }

    /// Commits files that belong together. None takes its name until all are on the disk.
    pub fn commit_all(mut files: Vec<Self>) -> Result<()> {
        check_cancelled()?;
        for file in &mut files {
            let synced = file.writer.flush().and_then(|()| file.writer.get_ref().sync_all());
            synced.map_err(|cause| file.failure(&cause))?;
        }
        for file in &files {
            fs::rename(&file.partial, &file.path).map_err(|cause| file.failure(&cause))?;
            // This makes the rename survive a power cut. Some file systems cannot sync a folder.
            let _ = File::open(folder_of(&file.path)).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }

    fn failure(&self, cause: &io::Error) -> InputError {
        InputError::io("write", &self.path, cause)
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        // After a commit there is nothing left to remove.
        let _ = fs::remove_file(&self.partial);
    }
}

fn create_locked(path: &Path) -> io::Result<File> {
    loop {
        let file = File::create(path)?;
        // Another process may take it for abandoned until it is locked. Where there are no locks, none does.
        if file.lock().is_err() || path.exists() {
            return Ok(file);
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_writers_file_is_removed_and_a_live_ones_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let abandoned = folder.path().join(".other.partial-1");
        fs::write(&abandoned, "half").unwrap();
        let live = AtomicFile::with_contents(&folder.path().join("file"), b"whole").unwrap();
        assert!(!abandoned.exists());
        AtomicFile::remove_abandoned(folder.path());
        live.commit().unwrap();
        assert_eq!(fs::read(folder.path().join("file")).unwrap(), b"whole");
    }

    #[test]
    fn two_writers_of_one_name_do_not_mix() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let first = AtomicFile::with_contents(&path, &[1; 1 << 17]).unwrap();
        let second = AtomicFile::with_contents(&path, b"second").unwrap();
        first.commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), [1; 1 << 17]);
        second.commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"second");
    }

    #[test]
    fn an_abandoned_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        AtomicFile::save(&path, b"old").unwrap();
        AtomicFile::create(&path).unwrap().write(b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
