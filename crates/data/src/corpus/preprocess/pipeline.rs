//! The steps of `preprocess`, in their order.

use std::path::{Path, PathBuf};

use super::binarize::binarize;
use super::inputs::{SideOptions, SplitFiles, sides, splits};
use super::options::{DatasetFormat, PreprocessOptions};
use super::raw_text;
use super::scan::{ScannedFile, WordCounts, common_lines};
use super::tokenizers::tokenizers;
use crate::corpus::file_names::tokenizer_path;
use crate::{AtomicFile, Dictionary, InputError, Result, SubwordKind, Tokenizer};

/// A split whose text has been checked.
struct ScannedSplit<'a> {
    name: &'a str,
    /// One for each side.
    files: Vec<ScannedFile>,
    /// The lines that the sides have in common.
    lines: usize,
}

/// Applies the tokenizers, builds or loads the dictionaries and binarises each split.
///
/// All of the text is checked before anything is written, and the files take their names only when
/// all are complete.
pub fn preprocess(options: &PreprocessOptions) -> Result<()> {
    let sides = sides(options)?;
    // Sides with a joined dictionary all use the first.
    let owner = |side: usize| if options.joined_dictionary { 0 } else { side };
    let owners = &sides[..=owner(sides.len() - 1)];
    let given = owners
        .iter()
        .map(|side| side.given_dictionary.map(Dictionary::load).transpose())
        .collect::<Result<Vec<_>>>()?;
    if options.trainpref.is_none() && given.iter().any(Option::is_none) {
        return Err(InputError::settings(
            "there is no text to build a dictionary from",
            "give --trainpref, or existing dictionaries with --srcdict and --tgtdict",
        ));
    }

    let mut workspace = raw_text::Workspace::new(&options.destdir);
    let mut splits = splits(options)
        .into_iter()
        .map(|(name, prefix)| raw_text::split_files(name, prefix, &sides, &mut workspace))
        .collect::<Result<Vec<_>>>()?;
    let tokenizers = tokenizers(options, &sides, &splits)?;
    for split in &mut splits {
        raw_text::tokenize(split, &tokenizers, &mut workspace)?;
    }

    let mut counts = vec![WordCounts::default(); owners.len()];
    let mut scanned = Vec::new();
    for SplitFiles { name, paths } in &splits {
        let mut files = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let is_counted = name == "train" && given[owner(index)].is_none();
            let counts = if is_counted { Some(&mut counts[owner(index)]) } else { None };
            files.push(ScannedFile::read(path, counts)?);
        }
        scanned.push(ScannedSplit { name, lines: common_lines(&files)?, files });
    }
    // A joined dictionary has the target's words even when only the source is written.
    if options.joined_dictionary
        && options.only_source
        && given[0].is_none()
        && let Some(prefix) = &options.trainpref
        && let Some(language) = &options.target_lang
    {
        if tokenizers[0].is_some() {
            return Err(InputError::settings(
                "--only-source tokenises one side, but --joined-dictionary counts both",
                "leave out one of the two flags, or give --srcdict",
            ));
        }
        ScannedFile::read(Path::new(&format!("{prefix}.{language}")), Some(&mut counts[0]))?;
    }
    let dictionaries: Vec<Dictionary> = (given.into_iter().zip(counts).zip(owners))
        .map(|((given, counts), side)| {
            given.unwrap_or_else(|| Dictionary::from_counts(counts, side.selection))
        })
        .collect();

    let mut files = Vec::new();
    for (index, side) in sides.iter().enumerate() {
        let path = options.destdir.join(side.file("dict") + ".txt");
        files.push(write_dictionary(&dictionaries[owner(index)], &path)?);
        if let Some(tokenizer) = &tokenizers[index] {
            files.extend(write_tokenizer(tokenizer, side, &options.destdir)?);
        }
    }
    if !options.dict_only {
        for split in &scanned {
            for (index, side) in sides.iter().enumerate() {
                let prefix = dataset_prefix(options, split.name, side);
                refuse_text_at(&prefix, options.dataset_impl)?;
                let text = &split.files[index].path;
                let dictionary = &dictionaries[owner(index)];
                files.extend(binarize(
                    text,
                    split.lines,
                    dictionary,
                    &prefix,
                    options.dataset_impl,
                )?);
            }
        }
    }
    AtomicFile::commit_all(files)?;
    log::info!("wrote the data to {}", options.destdir.display());
    Ok(())
}

fn dataset_prefix(options: &PreprocessOptions, split: &str, side: &SideOptions<'_>) -> PathBuf {
    let Some(source) = &options.source_lang else { return options.destdir.join(split) };
    // fairseq spells a missing target language as Python does.
    let target = options.target_lang.as_deref().unwrap_or("None");
    options.destdir.join(side.file(&format!("{split}.{source}-{target}")))
}

fn refuse_text_at(prefix: &Path, format: DatasetFormat) -> Result<()> {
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
        files.push(AtomicFile::with_contents(&path.with_extension(ending), &model)?);
    }
    Ok(files)
}
