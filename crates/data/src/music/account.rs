//! Reading many MIDI files on all cores, with an account of every one that could not be used.

use std::path::PathBuf;

use rayon::prelude::*;

use super::entries::{Content, Entry, Search};
use super::splits::SplitBy;
use crate::{ErrorKind, InputError, Result};

/// Files are read this many at a time for each thread, since those of a tar wait in memory.
const FILES_PER_THREAD: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Unreadable,
    Blank,
    Duplicate,
}

impl Fault {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Blank => "blank",
            Self::Duplicate => "duplicate",
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct SkippedFile {
    pub(super) path: String,
    pub(super) fault: Fault,
    /// The fault in full.
    pub(super) cause: String,
}

/// What became of some files.
#[derive(Debug, Clone)]
pub(super) struct Account {
    pub(super) used: usize,
    pub(super) skipped: Vec<SkippedFile>,
    /// The files that are neither MIDI nor archives.
    others: usize,
}

/// What `parse` makes of each MIDI file of `inputs`, in an order that depends only on their names. It
/// returns `None` for a file without notes. This fails if no file is usable.
pub(super) fn read_files<T: Send>(
    inputs: &[PathBuf],
    by: SplitBy,
    parse: impl Fn(&[u8], &Entry) -> std::result::Result<Option<T>, String> + Sync,
) -> Result<(Vec<(Entry, T)>, Account)> {
    let read = |(entry, content): (Entry, Content)| {
        let parsed = content.read().and_then(|bytes| parse(&bytes, &entry));
        (entry, parsed)
    };
    let mut files = Vec::new();
    let mut waiting = Vec::new();
    let receive = &mut |entry, content| {
        // The search then fails, once it has come to the end of an archive.
        if crate::check_cancelled().is_err() {
            return;
        }
        waiting.push((entry, content));
        if waiting.len() >= FILES_PER_THREAD * rayon::current_num_threads() {
            files.par_extend(waiting.par_drain(..).map(read));
        }
    };
    let mut search = Search { receive, merges_bytes: by == SplitBy::Order, others: 0 };
    search.through(inputs)?;
    let mut account = Account { used: 0, skipped: Vec::new(), others: search.others };
    files.par_extend(waiting.into_par_iter().map(read));
    files.sort_by(|a: &(Entry, _), b| a.0.order.cmp(&b.0.order));

    // A split by order must have release 0.1's songs.
    let is_plain_only = by == SplitBy::Order && files.iter().any(|(entry, _)| entry.is_plain);
    let mut usable = Vec::new();
    for (entry, parsed) in files {
        let (fault, cause) = match parsed {
            _ if is_plain_only && !entry.is_plain => {
                let cause = "a split by order has only .mid and .midi files, on disk or in a zip";
                (Fault::Unreadable, cause.to_owned())
            }
            Err(cause) => (Fault::Unreadable, cause),
            Ok(None) => (Fault::Blank, "it has no notes".to_owned()),
            Ok(Some(parsed)) => {
                usable.push((entry, parsed));
                continue;
            }
        };
        account.skipped.push(SkippedFile { path: entry.path, fault, cause });
    }
    account.used = usable.len();
    if usable.is_empty() {
        return Err(account.nothing_usable(inputs));
    }
    Ok((usable, account))
}

impl Account {
    fn nothing_usable(&self, inputs: &[PathBuf]) -> InputError {
        let places: Vec<_> = inputs.iter().map(|input| input.to_string_lossy()).collect();
        let first = self.skipped.first();
        let example =
            first.map_or(String::new(), |file| format!("; {}: {}", file.path, file.cause));
        InputError::new(
            format!(
                "there is no usable MIDI file in {} ({}{example})",
                places.join(", "),
                self.summary()
            ),
            "name MIDI files, or folders, zips or tars with files that end in .mid, .midi, .kar or .rmi",
        )
        .with_kind(if first.is_none() { ErrorKind::NotFound } else { ErrorKind::BadInput })
    }

    /// How many files were used, and how many had each fault.
    pub(super) fn summary(&self) -> String {
        let count = |wanted: Fault| {
            let count = self.skipped.iter().filter(|file| file.fault == wanted).count();
            format!("{count} {}", wanted.name())
        };
        let faults = [Fault::Unreadable, Fault::Blank, Fault::Duplicate].map(count).join(", ");
        format!("{} files: {} used, {faults}", self.used + self.skipped.len(), self.used)
    }

    pub(super) fn log_others(&self) {
        if self.others > 0 {
            log::info!(
                "skipping {} other files, whose names are not those of MIDI files",
                self.others
            );
        }
    }

    /// Logs the count of every kind of file, and the causes of the first `shown` that were skipped.
    pub(super) fn log(&self, shown: usize) {
        for SkippedFile { path, cause, .. } in self.skipped.iter().take(shown) {
            log::warn!("skipping {path}: {cause}");
        }
        if self.skipped.len() > shown {
            log::warn!(
                "skipping {} more; `midi encode` reports on them all",
                self.skipped.len() - shown
            );
        }
        self.log_others();
        log::info!("{}", self.summary());
    }
}
