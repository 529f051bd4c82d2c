//! The text that MusicBERT's `preprocess.py` writes: overlapping windows of each song, a line each.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::collection::{Collection, Duplicates, SkippedFile, Song, Split};
use super::octuple::{dictionary, dictionary_text};
use super::quantize::Reach;
use super::windows::{moved_window_ids, overlapping_windows};
use crate::random::Draws;
use crate::{AtomicFile, Result};

/// Writes `midi_{train,valid,test}.txt`, `dict.txt` and `report.tsv` into `folder`, all or none.
/// Valid and test each get `held_out` percent of the songs. Returns a line that counts every file.
pub fn encode(inputs: &[PathBuf], folder: &Path, held_out: f64, seed: u32) -> Result<String> {
    let collection = Collection::read(inputs, Reach::Original, Duplicates::SamePitches)?;
    let splits = Split::assign(collection.songs.len(), held_out, seed);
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
                    song.path,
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
    for SkippedFile { path, fault, cause } in &collection.skipped {
        let _ = writeln!(report, "{path}\t{}\t{cause}", fault.name());
    }
    for (name, text) in [("dict.txt", dictionary_text()), ("report.tsv", report)] {
        files.push(AtomicFile::with_contents(&folder.join(name), text.as_bytes())?);
    }
    AtomicFile::commit_all(files)?;
    Ok(format!(
        "{} ({}); see {}",
        collection.summary(),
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
        let ids = moved_window_ids(&song.notes[window.clone()], 0, &mut draws);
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
