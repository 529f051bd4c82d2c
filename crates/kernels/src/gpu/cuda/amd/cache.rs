//! Compiled modules on disk. A file is a SHA-256 of its key and its code, and then the code. It is
//! renamed into place whole, so ranks that start at once need no lock.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::gpu::cuda::table::files::variable;

type Hash = [u8; 32];

pub(super) fn folder() -> Option<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Some(caches?.join("ferroseq/kernels"))
}

pub(super) fn hash_of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Hash {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

pub(super) struct Entry {
    pub(super) path: PathBuf,
    key: Hash,
}

impl Entry {
    /// The `key` stands for all that the code depends on, and the `label` is for people.
    pub(super) fn new(folder: &Path, label: &str, key: Hash) -> Self {
        let digits: String = key[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { path: folder.join(format!("{label}-{digits}")), key }
    }

    /// Nothing, if the file is absent or damaged.
    pub(super) fn read(&self) -> Option<Vec<u8>> {
        let bytes = std::fs::read(&self.path).ok()?;
        let (hash, code) = bytes.split_first_chunk()?;
        (*hash == hash_of([&self.key, code])).then(|| code.to_vec())
    }

    pub(super) fn write(&self, code: &[u8]) -> io::Result<()> {
        let folder = self.path.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&hash_of([&self.key, code]))?;
        file.write_all(code)?;
        file.persist(&self.path)?;
        Ok(())
    }
}

#[test]
fn a_gpus_cached_code_is_read_whole_or_not_at_all() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let entry = Entry::new(&folder.path().join("new"), "f32", [1; 32]);
    assert_eq!(entry.read(), None);
    let code = vec![7; 100_000];
    entry.write(&code)?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..50 {
                    entry.write(&code).unwrap();
                    assert!(entry.read().unwrap() == code);
                }
            });
        }
    });
    assert_eq!(folder.path().join("new").read_dir()?.count(), 1);
    assert_eq!(Entry { path: entry.path.clone(), key: [2; 32] }.read(), None);

    let whole = std::fs::read(&entry.path)?;
    let mut changed = whole.clone();
    changed[5000] ^= 1;
    for damaged in [&[][..], &whole[..32], &whole[..whole.len() - 1], &changed] {
        std::fs::write(&entry.path, damaged)?;
        assert_eq!(entry.read(), None);
    }
    Ok(())
}
