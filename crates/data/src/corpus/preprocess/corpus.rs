//! The text of one direction, on its way to datasets.

use std::path::Path;

use super::binarize::{binarize, copy_text};
use super::inputs::{SideOptions, splits};
use super::options::{DatasetFormat, PreprocessOptions};
use super::outputs::{dataset_prefix, refuse_text_at};
use super::raw_text;
use super::scan::{ScannedFile, WordCounts, common_lines};
use super::split_files::{SYNTHETIC, SplitFiles};
use super::vocabulary::Vocabulary;
use super::workspace::Workspace;
use crate::corpus::kept_text::kept_text_path;
use crate::{AtomicFile, Dataset, Lines, NormalForms, Result, Tokenizer};

pub(super) struct Corpus<'a> {
    /// With this direction's languages.
    pub(super) options: &'a PreprocessOptions,
    pub(super) sides: Vec<SideOptions<'a>>,
    /// Before they are tokenised.
    pub(super) splits: Vec<SplitFiles>,
}

/// A split whose tokens have been checked.
pub(super) struct ScannedSplit {
    /// One for each side.
    files: Vec<ScannedFile>,
    /// The lines that the sides have in common.
    lines: usize,
}

/// A corpus that is ready to be written.
pub(super) struct Tokenized {
    pub(super) splits: Vec<ScannedSplit>,
    /// For each side.
    pub(super) vocabularies: Vec<Vocabulary>,
    /// For each side, whether its dictionary was made from the training text.
    pub(super) is_built: Vec<bool>,
}

impl<'a> Corpus<'a> {
    pub(super) fn find(
        options: &'a PreprocessOptions,
        sides: Vec<SideOptions<'a>>,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let files = |(name, prefix): (String, String)| {
            raw_text::split_files(name, &prefix, &sides, workspace)
        };
        let splits = splits(options, &sides[0]).into_iter().map(files).collect::<Result<_>>()?;
        Ok(Self { options, sides, splits })
    }

    /// The files of one `side` that are trained on.
    pub(super) fn training_text(&self, side: usize) -> impl Iterator<Item = &Path> {
        let splits = self.splits.iter().filter(|split| split.is_training());
        splits.filter_map(move |split| split.paths.get(side)).map(|path| &**path)
    }

    /// Puts the tag before each source of `--syntheticpref`.
    pub(super) fn tag_synthetic(&mut self, workspace: &mut Workspace) -> Result<()> {
        let Some(tag) = self.options.synthetic_tag() else { return Ok(()) };
        let Some(split) = self.splits.iter_mut().find(|split| split.name == SYNTHETIC) else {
            return Ok(());
        };
        // Blank lines at the end of a file would no longer be blank.
        let count = split.count_lines()?;
        let tagged = workspace.path("tagged")?;
        let mut file = AtomicFile::create(&tagged)?;
        for line in Lines::open(&split.paths[0])?.take(count) {
            let line = line?;
            // A language's tag must stay first.
            let line = match crate::split_typed_tag(&line) {
                Some((language, rest)) => format!("{language} {tag}{rest}\n"),
                None => format!("{tag} {line}\n"),
            };
            file.write(line.as_bytes())?;
        }
        split.paths[0] = tagged;
        file.commit()
    }

    /// Tokenises and checks each split. A side's training tokens are added to the one of the `counts`
    /// that `counted_in` gives it.
    pub(super) fn scan(
        &self,
        tokenizers: &[Option<Tokenizer>],
        workspace: &mut Workspace,
        counts: &mut [WordCounts],
        counted_in: impl Fn(usize) -> Option<usize>,
    ) -> Result<Vec<ScannedSplit>> {
        let mut scanned = Vec::new();
        for raw in &self.splits {
            let mut split = raw.clone();
            raw_text::tokenize(&mut split, tokenizers, workspace)?;
            let mut files = Vec::new();
            for (side, path) in split.paths.iter().enumerate() {
                let index = counted_in(side).filter(|_| split.is_training());
                files.push(ScannedFile::read(path, index.map(|index| &mut counts[index]))?);
            }
            // The tokens' files have names that the user does not know.
            let lines = common_lines(&files).or_else(|error| raw.count_lines().and(Err(error)))?;
            scanned.push(ScannedSplit { files, lines });
        }
        Ok(scanned)
    }

    /// The datasets, uncommitted.
    pub(super) fn write(&self, tokens: &Tokenized) -> Result<Vec<AtomicFile>> {
        let Tokenized { splits: scanned, vocabularies, is_built } = tokens;
        let options = self.options;
        let mut files = Vec::new();
        self.warn_of_earlier_synthetic();
        for (split, raw) in scanned.iter().zip(&self.splits) {
            for (index, (side, vocabulary)) in self.sides.iter().zip(vocabularies).enumerate() {
                let prefix = dataset_prefix(options, &raw.name, side);
                let format = options.dataset_impl;
                refuse_text_at(&prefix, format)?;
                let text = &split.files[index].path;
                files.extend(binarize(text, split.lines, &vocabulary.dictionary, &prefix, format)?);
                if !raw.is_training() || !is_built[index] {
                    check_normal_form(&raw.paths[index], vocabulary, &prefix)?;
                }
                let is_its_own_text =
                    format == DatasetFormat::Raw && vocabulary.tokenizer.is_none();
                if !raw.is_training() && self.sides.len() == 2 && !is_its_own_text {
                    files.push(copy_text(
                        &raw.paths[index],
                        split.lines,
                        &kept_text_path(&prefix),
                    )?);
                }
            }
        }
        Ok(files)
    }

    fn warn_of_earlier_synthetic(&self) {
        let options = self.options;
        let prefix = dataset_prefix(options, SYNTHETIC, &self.sides[0]);
        if options.trainpref.is_some()
            && options.syntheticpref.is_none()
            && Dataset::exists(&prefix)
        {
            log::warn!(
                "{} is from an earlier run, and `train` will append it to the new pairs",
                prefix.display()
            );
        }
    }
}

fn check_normal_form(text: &Path, vocabulary: &Vocabulary, dataset: &Path) -> Result<()> {
    const SAMPLE_LINES: usize = 2000;
    let mut forms = NormalForms::default();
    for line in Lines::open(text)?.take(SAMPLE_LINES) {
        forms.add(NormalForms::of(&line?, vocabulary.tokenizer.as_ref(), &vocabulary.dictionary));
    }
    forms.warn(format_args!("the text of {}", dataset.display()));
    Ok(())
}
