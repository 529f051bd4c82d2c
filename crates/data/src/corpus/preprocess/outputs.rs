//! The files that `preprocess` writes, and what they may take the place of.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::inputs::SideOptions;
use super::options::{DatasetFormat, PreprocessOptions};
use super::vocabulary::Vocabulary;
use crate::corpus::file_names::tokenizer_path;
use crate::{AtomicFile, Dictionary, InputError, Result, SubwordKind, Tokenizer};

pub(super) fn dataset_prefix(
    options: &PreprocessOptions,
    split: &str,
    side: &SideOptions<'_>,
) -> PathBuf {
    let Some(source) = &options.source_lang else { return options.destdir.join(split) };
    // fairseq spells a missing target language as Python does.
    let target = options.target_lang.as_deref().unwrap_or("None");
    options.destdir.join(side.file(&format!("{split}.{source}-{target}")))
}

pub(super) fn refuse_text_at(prefix: &Path, format: DatasetFormat) -> Result<()> {
    if format != DatasetFormat::Raw && prefix.is_file() {
        return Err(InputError::new(
            format!("{} is text, and would be read in place of the new dataset", prefix.display()),
            "move it away, or choose another --destdir",
        ));
    }
    Ok(())
}

/// Other datasets and trained models depend on an existing dictionary, so its ids must stay.
fn write_dictionary(dictionary: &Dictionary, path: &Path) -> Result<AtomicFile> {
    if path.exists()
        && let Some(difference) = dictionary.difference(&Dictionary::load(path)?)
    {
        return Err(InputError::new(
            format!("{} exists, and the new dictionary differs: {difference}", path.display()),
            "choose another --destdir, delete the old one, or keep its ids with --srcdict and \
             --tgtdict",
        ));
    }
    log::info!("{}: {} symbols", path.display(), dictionary.size());
    AtomicFile::with_contents(path, dictionary.to_text().as_bytes())
}

/// The tokenizer, and its subword model as that model's own tool reads it.
fn write_tokenizer(
    tokenizer: &Tokenizer,
    side: &SideOptions<'_>,
    folder: &Path,
) -> Result<Vec<AtomicFile>> {
    let path = tokenizer_path(folder, side.language);
    if path.exists() && Tokenizer::load(&path)? != *tokenizer {
        return Err(InputError::new(
            format!("{} exists, and the new tokenizer differs", path.display()),
            "choose another --destdir, or give the same tokenizer flags and models",
        ));
    }
    log::info!("{}: {}", path.display(), tokenizer.summary());
    let mut files = vec![AtomicFile::with_contents(&path, tokenizer.to_json().as_bytes())?];
    if let Some((kind, model)) = tokenizer.subword_file() {
        let ending = if kind == SubwordKind::Sentencepiece { "model" } else { "codes" };
        let mut file = AtomicFile::with_contents(&path.with_extension(ending), &model)?;
        if !path.exists() && file.path().exists() && file.would_change()? {
            return Err(InputError::new(
                format!("{} is another subword model, and would be lost", file.path().display()),
                "choose another --destdir, or move it away",
            ));
        }
        files.push(file);
    }
    Ok(files)
}

/// The dictionary and the tokenizer of each language, which several directions may share.
pub(super) fn write_vocabularies<'a>(
    sides: impl Iterator<Item = (&'a SideOptions<'a>, &'a Vocabulary)>,
    folder: &Path,
) -> Result<Vec<AtomicFile>> {
    let mut written = BTreeMap::new();
    let mut files = Vec::new();
    for (side, vocabulary) in sides {
        let Vocabulary { dictionary, tokenizer } = vocabulary;
        match written.insert(side.language, vocabulary) {
            None => {}
            Some(earlier)
                if earlier.tokenizer == *tokenizer
                    && earlier.dictionary.difference(dictionary).is_none() =>
            {
                continue;
            }
            Some(_) => {
                return Err(InputError::settings(
                    format!(
                        "{} is both a source and a target, and the model splits those differently",
                        side.language.unwrap_or_default()
                    ),
                    "give each direction a --destdir of its own",
                ));
            }
        }
        files.push(write_dictionary(dictionary, &folder.join(side.file("dict") + ".txt"))?);
        if let Some(tokenizer) = tokenizer {
            files.extend(write_tokenizer(tokenizer, side, folder)?);
        }
    }
    Ok(files)
}

/// The `files`, less those that are inputs and need no writing. Fails if another input would change.
pub(super) fn spare_inputs<'a>(
    files: Vec<AtomicFile>,
    inputs: impl Iterator<Item = &'a Path>,
    given_dictionaries: &[&Path],
) -> Result<Vec<AtomicFile>> {
    let inputs: Vec<_> = inputs.flat_map(Path::canonicalize).collect();
    let dictionaries: Vec<_> =
        given_dictionaries.iter().flat_map(|path| path.canonicalize()).collect();
    let mut kept = Vec::new();
    for mut file in files {
        match file.path().canonicalize() {
            // Its symbols have been found to be the same.
            Ok(real) if dictionaries.contains(&real) => {}
            Ok(real) if inputs.contains(&real) => {
                if file.would_change()? {
                    return Err(InputError::settings(
                        format!("{} is both an input and an output", file.path().display()),
                        "choose another --destdir",
                    ));
                }
            }
            _ => kept.push(file),
        }
    }
    Ok(kept)
}
