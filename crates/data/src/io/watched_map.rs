//! Mapped files that are read for hours, during which another program may rewrite them in place.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use memmap2::Mmap;

use super::files::open_and_map;
use crate::caller::caller_id;
use crate::{InputError, Result};

/// A write sets a file's time before its bytes, and the next write may not move that time.
const SETTLING: Duration = Duration::from_secs(2);

/// A larger file is not read for a checksum, so touching it counts as rewriting it.
const LARGEST_SUMMED: usize = 256 << 20;

static WATCHED: Mutex<Vec<Weak<WatchedMap>>> = Mutex::new(Vec::new());

/// A mapped file that [`check_mapped_files`] looks after for as long as it is in use.
pub(crate) struct WatchedMap {
    /// Another caller's work does not depend on it.
    caller: usize,
    path: PathBuf,
    file: File,
    bytes: Mmap,
    checksum: Option<u32>,
    last_change: Mutex<Change>,
}

struct Change {
    modified: Option<SystemTime>,
    /// When that time was first seen, until the bytes are known to have stayed the same.
    unsettled_since: Option<Instant>,
}

impl WatchedMap {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        let (file, bytes) = open_and_map(path)?;
        let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
        let map = Arc::new(Self {
            caller: caller_id(),
            path: path.to_owned(),
            file,
            checksum: (bytes.len() <= LARGEST_SUMMED).then(|| crc32fast::hash(&bytes)),
            bytes,
            last_change: Mutex::new(Change { modified, unsettled_since: None }),
        });
        let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        watched.retain(|map| map.strong_count() > 0);
        watched.push(Arc::downgrade(&map));
        Ok(map)
    }

    /// A file that has only been touched, or has been replaced by renaming, still has its bytes.
    fn is_unchanged(&self) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        if metadata.len() != self.bytes.len() as u64 {
            return false;
        }
        let mut change = self.last_change.lock().unwrap_or_else(PoisonError::into_inner);
        let modified = metadata.modified().ok();
        if modified != change.modified {
            *change = Change { modified, unsettled_since: Some(Instant::now()) };
        }
        let Some(since) = change.unsettled_since else { return true };
        let has_settled = since.elapsed() > SETTLING;
        let is_same =
            self.checksum.is_some_and(|checksum| checksum == crc32fast::hash(&self.bytes));
        if is_same && has_settled {
            change.unsettled_since = None;
        }
        is_same
    }
}

impl AsRef<[u8]> for WatchedMap {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Fails if a dataset that is open no longer has the bytes that it was opened with.
pub fn check_mapped_files() -> Result<()> {
    let watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut own = watched.iter().filter_map(Weak::upgrade).filter(|map| map.caller == caller_id());
    match own.find(|map| !map.is_unchanged()) {
        Some(map) => Err(InputError::new(
            format!("{} was rewritten while it was being read", map.path.display()),
            "let the program that writes it finish, and run the command again",
        )),
        None => Ok(()),
    }
}
