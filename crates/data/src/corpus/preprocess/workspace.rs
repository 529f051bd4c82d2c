//! A folder for intermediate text, on the disk of the output.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{InputError, Result};

const PREFIX: &str = ".ferroseq-text-";
/// The file in it that its process keeps locked.
const LOCK: &str = "lock";

/// The folder is made when it is first needed, and removed with this.
pub(super) struct Workspace {
    destination: PathBuf,
    folder: Option<(File, TempDir)>,
    /// How many paths it has given out.
    files: usize,
}

impl Workspace {
    /// Removes the folders that killed runs with this `destination` have left.
    pub(super) fn new(destination: &Path) -> Self {
        let entries = places(destination).flat_map(fs::read_dir).flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            let lock = File::options().write(true).open(entry.path().join(LOCK));
            if lock.is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Self { destination: destination.to_owned(), folder: None, files: 0 }
    }

    /// A path that it has not given before, and that ends in `name`.
    pub(super) fn path(&mut self, name: &str) -> Result<PathBuf> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => {
                let parent = places(&self.destination).next().unwrap_or(Path::new("."));
                create(parent).map_err(|cause| InputError::io("write into", parent, &cause))?
            }
        };
        self.files += 1;
        Ok(self.folder.insert(folder).1.path().join(format!("{}.{name}", self.files)))
    }
}

/// The folders that exist on the way to `destination`, the nearest first.
fn places(destination: &Path) -> impl Iterator<Item = &Path> {
    let folders = destination
        .ancestors()
        .map(|path| if path == Path::new("") { Path::new(".") } else { path });
    folders.filter(|folder| folder.is_dir())
}

fn create(parent: &Path) -> std::io::Result<(File, TempDir)> {
    let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
    // It takes its name only once it is locked. Where there are no locks, no run removes it.
    let unnamed = folder.path().join("new-lock");
    let lock = File::create(&unnamed)?;
    let _ = lock.try_lock();
    fs::rename(unnamed, folder.path().join(LOCK))?;
    Ok((lock, folder))
}
