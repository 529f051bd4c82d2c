//! The steps of `preprocess`, in their order.

use std::path::{Path, PathBuf};

use super::binarize::binarize;
use super::inputs::{Side, SplitFiles, sides, splits};
use super::options::{self, PreprocessOptions};
use super::raw_text;
use super::scan::{Survey, WordCounts, common_lines};
use crate::corpus::file_names::tokenizer_path;
use crate::{AtomicFile, Dictionary, InputError, Result, SubwordKind, Tokenizer};

/// Applies the tokenizers, builds or loads the dictionaries and binarises each split. All of the text is checked before
/// anything is written, and the files take their names only when all are complete.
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
    let splits = splits(options)
        .into_iter()
        .map(|(name, prefix)| raw_text::split_files(name, prefix, &sides, &mut workspace));
    let mut splits = splits.collect::<Result<Vec<_>>>()?;
    let tokenizers = raw_text::tokenizers(options, &sides, &splits)?;
    splits
        .iter_mut()
        .try_for_each(|split| raw_text::tokenize(split, &tokenizers, &mut workspace))?;

    let mut counts = vec![WordCounts::default(); owners.len()];
    let mut surveyed = Vec::new();
    for SplitFiles { name: split, paths } in &splits {
        let mut surveys = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let counted = split == "train" && given[owner(index)].is_none();
            let counts = counted.then(|| &mut counts[owner(index)]);
            surveys.push(Survey::of(path, counts)?);
        }
        surveyed.push((split, common_lines(&surveys)?, surveys));
    }
    // A joined dictionary has the target's words even when only the source is written.
    if let (true, [_], [None], Some(prefix), Some(language)) = (
        options.joined_dictionary,
        &sides[..],
        &given[..],
        &options.trainpref,
        &options.target_lang,
    ) {
        if tokenizers[0].is_some() {
            return Err(InputError::settings(
                "--only-source tokenises one side, but --joined-dictionary counts both",
                "leave out one of the two flags, or give --srcdict",
            ));
        }
        Survey::of(Path::new(&format!("{prefix}.{language}")), Some(&mut counts[0]))?;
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
    for (split, lines, surveys) in surveyed.iter().filter(|_| !options.dict_only) {
        for (index, (side, survey)) in sides.iter().zip(surveys).enumerate() {
            let prefix = dataset_prefix(options, split, side);
            if options.dataset_impl != options::DatasetFormat::Raw && prefix.is_file() {
                return Err(InputError::new(
                    format!(
                        "{} is text, and would be read in place of the new dataset",
                        prefix.display()
                    ),
                    "move it away, or choose another --destdir",
                ));
            }
            let dictionary = &dictionaries[owner(index)];
            files.extend(binarize(
                &survey.path,
                *lines,
                dictionary,
                &prefix,
                options.dataset_impl,
            )?);
        }
    }
    AtomicFile::commit_all(files)?;
    log::info!("wrote the data to {}", options.destdir.display());
    Ok(())
}

fn dataset_prefix(options: &PreprocessOptions, split: &str, side: &Side<'_>) -> PathBuf {
    let Some(source) = &options.source_lang else { return options.destdir.join(split) };
    // fairseq spells a missing target language as Python does.
    let target = options.target_lang.as_deref().unwrap_or("None");
    options.destdir.join(side.file(&format!("{split}.{source}-{target}")))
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
    side: &Side<'_>,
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
