//! The names of the files in a data folder, for its writer and its readers.

use std::path::{Path, PathBuf};

use crate::{InputError, Result};

pub(super) fn dictionary_path(folder: &Path, language: &str) -> PathBuf {
    folder.join(format!("dict.{language}.txt"))
}

pub(super) fn tokenizer_path(folder: &Path, language: Option<&str>) -> PathBuf {
    folder.join(
        language
            .map_or("tokenizer.json".to_owned(), |language| format!("tokenizer.{language}.json")),
    )
}

pub(super) fn file_names(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder)
        .map_err(|cause| InputError::io("read the data folder", folder, &cause))?;
    Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

/// `valid`, `valid1`, `valid2` and so on.
pub(super) fn numbered_split(name: &str, number: usize) -> String {
    if number == 0 { name.to_owned() } else { format!("{name}{number}") }
}
