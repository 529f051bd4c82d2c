//! The steps of `preprocess`, in their order.

use std::path::Path;

use super::binarize::{binarize, copy_text};
use super::inputs::{SideOptions, SplitFiles, sides, splits};
use super::options::{DatasetFormat, PreprocessOptions};
use super::outputs::{
    dataset_prefix, refuse_text_at, spare_inputs, write_dictionary, write_tokenizer,
};
use super::raw_text;
use super::scan::{ScannedFile, WordCounts, common_lines};
use super::tokenizers::tokenizers;
use super::workspace::Workspace;
use crate::corpus::kept_text::kept_text_path;
use crate::{AtomicFile, Dictionary, InputError, Lines, NormalForms, Result, Tokenizer};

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

    let mut workspace = Workspace::new(&options.destdir);
    let mut splits = splits(options, &sides[0])
        .into_iter()
        .map(|(name, prefix)| raw_text::split_files(name, &prefix, &sides, &mut workspace))
        .collect::<Result<Vec<_>>>()?;
    let tokenizers = tokenizers(options, &sides, &splits)?;
    let raw_splits = splits.clone();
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
    let is_built: Vec<_> = given.iter().map(Option::is_none).collect();
    let mut dictionaries = Vec::new();
    for (index, (given, counts)) in given.into_iter().zip(counts).enumerate() {
        let users = (0..sides.len()).filter(|&side| owner(side) == index);
        let pieces = users.flat_map(|side| &tokenizers[side]).flat_map(Tokenizer::pieces);
        let path = options.destdir.join(sides[index].file("dict") + ".txt");
        dictionaries
            .push(given.unwrap_or_else(|| build_dictionary(counts, pieces, &sides[index], &path)));
    }

    let mut files = Vec::new();
    for (index, side) in sides.iter().enumerate() {
        let path = options.destdir.join(side.file("dict") + ".txt");
        files.push(write_dictionary(&dictionaries[owner(index)], &path)?);
        if let Some(tokenizer) = &tokenizers[index] {
            files.extend(write_tokenizer(tokenizer, side, &options.destdir)?);
        }
    }
    if !options.dict_only {
        for (split, raw) in scanned.iter().zip(&raw_splits) {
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
                let tokenizer = tokenizers[index].as_ref();
                if split.name != "train" || !is_built[owner(index)] {
                    check_normal_form(&raw.paths[index], tokenizer, dictionary, &prefix)?;
                }
                let is_its_own_text =
                    options.dataset_impl == DatasetFormat::Raw && tokenizer.is_none();
                if split.name != "train" && sides.len() == 2 && !is_its_own_text {
                    files.push(copy_text(
                        &raw.paths[index],
                        split.lines,
                        &kept_text_path(&prefix),
                    )?);
                }
            }
        }
    }
    let texts = raw_splits.iter().flat_map(|split| &split.paths).map(|path| &**path);
    let models =
        sides.iter().filter_map(|side| side.subword_model).chain(options.tokenizers.word_files());
    let given_dictionaries: Vec<_> =
        sides.iter().filter_map(|side| side.given_dictionary).collect();
    AtomicFile::commit_all(spare_inputs(files, texts.chain(models), &given_dictionaries)?)?;
    log::info!("wrote the data to {}", options.destdir.display());
    Ok(())
}

/// The counted words, and the `pieces` that the tokenizers can make although the training text has none.
fn build_dictionary<'a>(
    mut counts: WordCounts,
    pieces: impl Iterator<Item = &'a String>,
    side: &SideOptions<'_>,
    path: &Path,
) -> Dictionary {
    // An earlier release left those out, and the same command into the same folder keeps its ids.
    if let Ok(stored) = Dictionary::load(path) {
        let of_text = Dictionary::from_counts(counts.clone(), side.selection);
        if of_text.difference(&stored).is_none() {
            return of_text;
        }
    }
    for piece in pieces.filter(|piece| crate::words(piece).eq([piece.as_str()])) {
        counts.entry(piece.as_str().into()).or_default();
    }
    Dictionary::from_counts(counts, side.selection)
}

fn check_normal_form(
    text: &Path,
    tokenizer: Option<&Tokenizer>,
    dictionary: &Dictionary,
    dataset: &Path,
) -> Result<()> {
    const SAMPLE_LINES: usize = 2000;
    let mut forms = NormalForms::default();
    for line in Lines::open(text)?.take(SAMPLE_LINES) {
        forms.add(NormalForms::of(&line?, tokenizer, dictionary));
    }
    forms.warn(format_args!("the text of {}", dataset.display()));
    Ok(())
}
