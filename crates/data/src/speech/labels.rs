//! `SPLIT.X` and `dict.X.txt`: a line of symbols for each clip, so many to a second.

use std::path::{Path, PathBuf};

use super::Manifest;
use crate::{Dictionary, ErrorKind, InputError, Lines, Result, UNK, words};

/// One set of labels for a split. A thousand hours have some 200 million, so each takes 16 bits.
#[derive(Debug)]
pub struct Labels {
    path: PathBuf,
    ids: Vec<u16>,
    /// Clip `i` has `ids[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<usize>,
}

/// What some lines hold.
#[derive(Default)]
struct Block {
    ids: Vec<u16>,
    lengths: Vec<usize>,
    unknown: usize,
    /// The line and the symbol.
    first_unknown: Option<(usize, String)>,
}

/// The dictionary of the labels called `name` in `folder`.
pub fn read_label_dictionary(folder: &Path, name: &str) -> Result<Dictionary> {
    let path = folder.join(format!("dict.{name}.txt"));
    if !path.exists() {
        return Err(missing(&path));
    }
    let dictionary = Dictionary::load(&path)?;
    if dictionary.size() > 1 << u16::BITS {
        return Err(InputError::new(
            format!(
                "{} makes {} classes, and the limit is {}",
                path.display(),
                dictionary.size(),
                1 << u16::BITS
            ),
            "use fewer clusters",
        ));
    }
    Ok(dictionary)
}

/// The names of the sets of labels that have a dictionary in `folder`.
pub(super) fn label_sets(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let name_of = |entry: std::fs::DirEntry| {
        Some(entry.file_name().to_str()?.strip_prefix("dict.")?.strip_suffix(".txt")?.to_owned())
    };
    let mut names: Vec<String> = entries.filter_map(name_of).collect();
    names.sort();
    names
}

/// Names the labels that the folder has instead.
fn missing(path: &Path) -> InputError {
    let names = label_sets(&path.with_file_name("."));
    let help = match &names[..] {
        [] => "name the labels' folder with --label-dir; `ferroseq speech labels` makes them"
            .to_owned(),
        names => format!(
            "the folder has dictionaries for {}; choose with --labels (task.labels), and each split needs a file with that ending",
            names.join(", ")
        ),
    };
    InputError::new(format!("{} does not exist", path.display()), help)
        .with_kind(ErrorKind::NotFound)
}

impl Labels {
    /// Reads the file at `path`, which must have a line for each clip of `manifest`.
    pub fn read(path: &Path, dictionary: &Dictionary, manifest: &Manifest) -> Result<Self> {
        if !path.exists() {
            return Err(missing(path));
        }
        let parse = |text: &str, lines_before: usize| {
            let mut block = Block::default();
            for (number, line) in (lines_before + 1..).zip(text.lines()) {
                let start = block.ids.len();
                for symbol in words(line) {
                    let id = dictionary.find(symbol).unwrap_or_else(|| {
                        block.unknown += 1;
                        block.first_unknown.get_or_insert_with(|| (number, symbol.to_owned()));
                        UNK
                    });
                    block.ids.push(id as u16);
                }
                block.lengths.push(block.ids.len() - start);
            }
            block
        };
        let mut all = Block::default();
        Lines::open(path)?.for_each_block(parse, |block| {
            all.ids.extend(block.ids);
            all.lengths.extend(block.lengths);
            all.unknown += block.unknown;
            all.first_unknown = all.first_unknown.take().or(block.first_unknown);
            Ok(())
        })?;
        let clips = manifest.clips.len();
        while all.lengths.len() > clips && all.lengths.pop_if(|length| *length == 0).is_some() {}
        if all.lengths.len() != clips {
            return Err(InputError::new(
                format!(
                    "{} has {} lines, but {} lists {clips} clips",
                    path.display(),
                    all.lengths.len(),
                    manifest.path().display()
                ),
                "line N of the labels belongs to line N + 1 of the manifest; make the labels again",
            ));
        }
        all.check_symbols(path)?;
        let mut bounds = vec![0];
        for length in all.lengths {
            bounds.push(bounds[bounds.len() - 1] + length);
        }
        all.ids.shrink_to_fit();
        Ok(Self { path: path.to_owned(), ids: all.ids, bounds })
    }

    /// Those of one clip.
    pub fn of(&self, clip: usize) -> &[u16] {
        &self.ids[self.bounds[clip]..self.bounds[clip + 1]]
    }

    /// The file and the line of a `clip`, for a message.
    pub fn place(&self, clip: usize) -> String {
        format!("{}, line {}", self.path.display(), clip + 1)
    }
}

impl Block {
    /// As in fairseq, an unlisted symbol is `<unk>`. That most are cannot be meant.
    fn check_symbols(&self, path: &Path) -> Result<()> {
        let Some((line, symbol)) = &self.first_unknown else { return Ok(()) };
        let fact = format!(
            "{}, line {line}: {symbol:?} is not in the dictionary, as {} of the file's {} labels are not",
            path.display(),
            self.unknown,
            self.ids.len()
        );
        if 2 * self.unknown > self.ids.len() {
            return Err(InputError::new(
                fact,
                "use the dictionary that was written with these labels",
            ));
        }
        log::warn!("{fact}; they all count as <unk>");
        Ok(())
    }
}
