//! Finding MIDI files among files, folders and archives.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::archives;
use super::entries::{Content, Entry, Kind, Search, folder_of, has_plain_ending};
use crate::{InputError, Result, check_cancelled};

/// Whether `path` is a MIDI file, an archive, or a folder with such files that `preprocess` did not write.
pub fn holds_midi(path: &Path) -> bool {
    if !path.is_dir() {
        return Kind::of(path).may_hold_songs() || Kind::of(path) == Kind::OtherArchive;
    }
    let is_binarized = path.join("input0").is_dir() || crate::DataFolder::has_any_dictionary(path);
    let has_songs = |files: Vec<PathBuf>| files.iter().any(|file| Kind::of(file).may_hold_songs());
    !is_binarized && files_under(path).is_ok_and(has_songs)
}

/// The files below `folder`, sorted.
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
        files.extend(plain);
    }
    files.sort();
    Ok(files)
}

impl Search<'_> {
    /// A file that is named itself is taken for MIDI, whatever its ending.
    pub(super) fn through(&mut self, inputs: &[PathBuf]) -> Result<()> {
        let mut number = 0;
        for input in inputs {
            let is_folder =
                input.metadata().map_err(|cause| InputError::io("read", input, &cause))?.is_dir();
            for file in if is_folder { files_under(input)? } else { vec![input.clone()] } {
                check_cancelled()?;
                let name =
                    if is_folder { file.strip_prefix(input).unwrap_or(&file) } else { &file };
                let name = self.text(name.as_os_str().as_encoded_bytes()).replace('\\', "/");
                number += 1;
                let entry = Entry {
                    path: self.text(file.as_os_str().as_encoded_bytes()),
                    folder: if is_folder { folder_of(&name) } else { String::new() },
                    order: (number, PathBuf::new()),
                    is_plain: !is_folder || has_plain_ending(&name),
                    name,
                };
                match Kind::of(&file) {
                    kind @ (Kind::Zip | Kind::Tar) => {
                        match archives::unpack(&file, kind, &entry, self) {
                            Ok(()) => {}
                            Err(cause) if is_folder => {
                                self.found(entry, Content::Read(Err(cause.to_string())))
                            }
                            Err(cause) => {
                                return Err(InputError::new(
                                    format!("{}: {cause}", entry.path),
                                    "copy it again, or unpack it and name the folder",
                                ));
                            }
                        }
                    }
                    Kind::Midi => self.found(entry, Content::File(file)),
                    kind if is_folder || kind == Kind::OtherArchive => self.pass_over(entry, kind),
                    _ => self.found(entry, Content::File(file)),
                }
            }
        }
        check_cancelled()
    }
}
