//! Describing and checking a folder of preprocessed data.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;

use crate::corpus::file_names::{file_names, tokenizer_path};
use crate::{DataFolder, Dataset, Dictionary, ErrorKind, InputError, Result, Tokenizer, UNK};

/// A line for each dictionary, tokenizer and dataset in `folder`. Every id is read and checked.
pub fn describe_folder(folder: &Path) -> Result<Vec<String>> {
    let mut names = file_names(folder)?;
    names.sort();
    let mut lines = Vec::new();
    let mut dictionaries = BTreeMap::new();
    for name in &names {
        let Some(middle) = name.strip_prefix("dict.").and_then(|rest| rest.strip_suffix("txt"))
        else {
            continue;
        };
        let language = middle.strip_suffix('.');
        let dictionary = Dictionary::load(&folder.join(name))?;
        lines.push(format!("{name}: {} symbols", dictionary.size()));
        let path = tokenizer_path(folder, language);
        if path.exists() {
            lines.push(format!(
                "{}: {}",
                path.file_name().unwrap_or_default().display(),
                Tokenizer::load(&path)?.summary()
            ));
        }
        dictionaries.insert(language, dictionary);
    }
    if dictionaries.is_empty() {
        return Err(InputError::new(
            format!("{} has no dict.*.txt", folder.display()),
            "name the --destdir of `preprocess`, a folder of MIDI files, a checkpoint or an export",
        )
        .with_kind(ErrorKind::NotFound));
    }

    // A `raw` split has no ending of its own, and a dataset may have lost either of its files.
    let is_raw = |name: &&str| match name.split('.').collect::<Vec<_>>()[..] {
        [_, pair, language] => {
            pair.split('-').count() == 2 && pair.split('-').any(|side| side == language)
        }
        _ => false,
    };
    let mut datasets: Vec<_> = names
        .iter()
        .filter_map(|name| {
            name.strip_suffix(".idx").or(name.strip_suffix(".bin")).or(Some(&**name).filter(is_raw))
        })
        .collect();
    datasets.dedup();
    for name in datasets {
        let parts: Vec<_> = name.split('.').collect();
        let language = name.rsplit_once('.').map(|(_, language)| language);
        let Some(dictionary) = dictionaries.get(&language).or(dictionaries.get(&None)) else {
            return Err(InputError::new(
                format!("{} has no dictionary", folder.join(name).display()),
                "copy its dict.*.txt into the folder",
            )
            .with_kind(ErrorKind::NotFound));
        };
        lines.push(format!(
            "{name}: {}",
            describe(&Dataset::open(&folder.join(name), dictionary)?, dictionary)?
        ));
        if let [split, pair, _] = parts[..]
            && let Some((source, target)) = pair.split_once('-')
            && Some(source) == language
            && dictionaries.contains_key(&Some(target))
        {
            // This compares the two sides' counts.
            DataFolder::open(folder, Some(source), Some(target))?.split(split)?;
        }
    }
    Ok(lines)
}

fn describe(dataset: &Dataset, dictionary: &Dictionary) -> Result<String> {
    dataset.check_ids(dictionary, |_| true)?;
    let lengths = (0..dataset.count()).map(|index| dataset.length(index));
    let tokens: usize = lengths.clone().sum();
    let longest = lengths.max().unwrap_or(0);
    let unknown: usize = (0..dataset.count())
        .into_par_iter()
        .map(|index| dataset.get(index).iter().filter(|&&id| id == UNK).count())
        .sum();
    Ok(format!(
        "{} sentences, {tokens} tokens, the longest {longest}, {:.2}% unknown",
        dataset.count(),
        100.0 * unknown as f64 / tokens.max(1) as f64
    ))
}
