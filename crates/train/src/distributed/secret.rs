//! The secret that a run's ranks share, and where each gets it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub(super) const VARIABLE: &str = "FERROSEQ_SECRET";

pub(super) struct Secret {
    pub(super) text: String,
    /// Where it came from, for a message.
    pub(super) origin: String,
}

pub(super) fn random_bytes() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

fn random_text() -> io::Result<String> {
    Ok(random_bytes()?.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The text of the user's own file in `folder`, which the first rank to come makes.
fn read_or_make(folder: &Path) -> io::Result<(String, PathBuf)> {
    std::fs::create_dir_all(folder)?;
    let mut new = NamedTempFile::new_in(folder)?;
    let user = owner_if_private(new.as_file())?;
    let path = folder.join(format!("ferroseq-{user}.secret"));
    writeln!(new, "{}", random_text()?)?;
    new.as_file().sync_all()?;
    match new.persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
            return Err(failure.error);
        }
        _ => {}
    }
    let mut file = File::open(&path)?;
    let mut text = String::new();
    if owner_if_private(&file)? != user
        || file.read_to_string(&mut text).map(|_| text.trim().is_empty())?
    {
        return Err(io::Error::other(format!("{} is empty, or another user's", path.display())));
    }
    Ok((text, path))
}

#[cfg(unix)]
fn owner_if_private(file: &File) -> io::Result<u32> {
    use std::os::unix::fs::MetadataExt;
    let metadata = file.metadata()?;
    if metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other(
            "other users may read or write the secret's file, whose mode should be 600",
        ));
    }
    Ok(metadata.uid())
}

/// Elsewhere both folders are the user's own.
#[cfg(not(unix))]
fn owner_if_private(_: &File) -> io::Result<u32> {
    Ok(0)
}

impl Secret {
    /// For a process that starts all the other ranks itself.
    pub(super) fn random() -> io::Result<Self> {
        Ok(Self { text: random_text()?, origin: "the process that started it".to_owned() })
    }

    /// That of the environment, or else of a file that only this user can read. Ranks on one machine
    /// find the same file, as do those on machines that share the home folder.
    pub(super) fn shared() -> io::Result<Self> {
        if let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
            let text = text
                .into_string()
                .map_err(|_| io::Error::other(format!("{VARIABLE} is not UTF-8")))?;
            return Ok(Self { text, origin: VARIABLE.to_owned() });
        }
        let config = std::env::home_dir().unwrap_or_default().join(".config");
        let in_home = if config.is_absolute() {
            read_or_make(&config)
        } else {
            Err(io::Error::other("there is no home"))
        };
        let (text, origin) = match in_home {
            Ok((text, path)) => (text, path.display().to_string()),
            // A container's user may have no home to write in.
            Err(fault) => {
                let (text, path) = read_or_make(&std::env::temp_dir()).map_err(|cause| {
                    io::Error::other(format!(
                        "no file can keep the ranks' secret ({cause}), so set {VARIABLE}"
                    ))
                })?;
                (
                    text,
                    format!(
                        "{}, since {} cannot keep it: {fault}",
                        path.display(),
                        config.display()
                    ),
                )
            }
        };
        Ok(Self { text: text.trim().to_owned(), origin })
    }
}

#[cfg(unix)]
#[test]
fn ranks_that_start_together_agree_on_a_private_file() -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir()?;
    let found = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| read_or_make(folder.path()).unwrap()))
            .map(|rank| rank.join().unwrap())
    });
    assert!(found.iter().all(|own| *own == found[0]) && found[0].0.trim().len() == 64);
    assert_eq!(folder.path().read_dir()?.count(), 1);
    std::fs::set_permissions(&found[0].1, std::fs::Permissions::from_mode(0o644))?;
    assert!(read_or_make(folder.path()).unwrap_err().to_string().contains("other users"));
    Ok(())
}
