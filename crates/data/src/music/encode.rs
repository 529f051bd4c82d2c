//! The text that MusicBERT's `preprocess.py` writes: overlapping windows of each song, a line each.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::account::SkippedFile;
use super::collection::{Collection, Duplicates};
use super::octuple::{check_dictionary, dictionary, dictionary_text};
use super::quantize::Reach;
use super::song::Song;
use super::splits::{Split, SplitBy, SplitRule};
use super::windows::{
    Moves, WINDOW_NOTES, moved_window_ids, overlapping_windows, warn_of_sparse_songs,
};
use crate::random::Draws;
use crate::{AtomicFile, InputError, Result, table_cell};

/// Writes `midi_{train,valid,test}.txt`, `dict.txt` and `report.tsv` into `folder`, all or none.
/// Valid and test each get about `held_out` percent of the songs. Returns a line that counts every file.
pub fn encode(inputs: &[PathBuf], folder: &Path, held_out: f64, seed: u32) -> Result<String> {
    let rule = SplitRule { percent: held_out, seed, by: SplitBy::Content };
    encode_by(inputs, folder, rule, Duplicates::SamePitches)
}

/// The same with more choices. The rule's seed also decides the windows.
pub fn encode_by(
    inputs: &[PathBuf],
    folder: &Path,
    rule: SplitRule,
    duplicates: Duplicates,
) -> Result<String> {
    let existing = folder.join("dict.txt");
    if existing.exists() && check_dictionary(&existing).is_err() {
        return Err(InputError::settings(
            format!("{} is another dictionary, and would be lost", existing.display()),
            "choose another --out",
        ));
    }
    let collection = Collection::read_for(inputs, Reach::Original, duplicates, rule.by)?;
    let account = collection.account();
    account.log_others();
    warn_of_sparse_songs(&collection.songs, WINDOW_NOTES);
    let splits = rule.assign(&collection.songs, |_| ());
    let seed = rule.seed;
    let mut report = "file\tstatus\tdetail\n".to_owned();
    let mut files = Vec::new();
    let mut counts = Vec::new();
    for split in Split::ALL {
        let mut file = AtomicFile::create(&folder.join(format!("midi_{}.txt", split.name())))?;
        let songs: Vec<_> = collection
            .songs
            .iter()
            .zip(0..)
            .filter(|&(_, index)| splits[index as usize] == split)
            .collect();
        let mut lines = 0;
        for songs in songs.chunks(16 * rayon::current_num_threads()) {
            let texts: Vec<_> = songs
                .par_iter()
                .map(|&(song, index)| text_of(song, Draws::keyed([seed, index])))
                .collect();
            for ((song, _), (text, count)) in songs.iter().zip(texts) {
                file.write(&text)?;
                let _ = writeln!(
                    report,
                    "{}\t{}\tlines {} to {}",
                    table_cell(&song.path),
                    split.name(),
                    lines + 1,
                    lines + count
                );
                lines += count;
            }
        }
        files.push(file);
        counts.push(format!("{} {}", songs.len(), split.name()));
    }
    for SkippedFile { path, fault, cause } in &account.skipped {
        let _ = writeln!(report, "{}\t{}\t{}", table_cell(path), fault.name(), table_cell(cause));
    }
    for (name, text) in [("dict.txt", dictionary_text()), ("report.tsv", report)] {
        files.push(AtomicFile::with_contents(&folder.join(name), text.as_bytes())?);
    }
    AtomicFile::commit_all(files)?;
    Ok(format!(
        "{} ({}); see {}",
        account.summary(),
        counts.join(", "),
        folder.join("report.tsv").display()
    ))
}

/// The song's lines, and their number.
fn text_of(song: &Song, mut draws: Draws) -> (Vec<u8>, usize) {
    // Every word fits eight bytes with its space, and a copy of fixed size is much the fastest.
    static WORDS: std::sync::LazyLock<Vec<([u8; 8], usize)>> = std::sync::LazyLock::new(|| {
        let padded = |word: &str| {
            (std::array::from_fn(|at| *word.as_bytes().get(at).unwrap_or(&b' ')), word.len() + 1)
        };
        (0..dictionary().size() as u32).map(|id| padded(dictionary().symbol(id))).collect()
    });
    let windows = overlapping_windows(song.notes.len(), &mut draws);
    let mut text = Vec::with_capacity(windows.iter().map(|window| 64 * (window.len() + 2)).sum());
    for window in &windows {
        let ids = moved_window_ids(&song.notes[window.clone()], Moves::default(), &mut draws);
        // `preprocess` adds the last `</s>`.
        for &id in &ids[..ids.len() - 1] {
            let (word, length) = WORDS[id as usize];
            text.extend_from_slice(&word);
            text.truncate(text.len() - 8 + length);
        }
        text.pop();
        text.push(b'\n');
    }
    (text, windows.len())
}
