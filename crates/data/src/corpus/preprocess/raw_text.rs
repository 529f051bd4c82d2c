//! The step before the others, for raw text: unpacking tables, and learning and applying tokenizers.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::inputs::{Side, SplitFiles};
use super::options::PreprocessOptions;
use super::pair_table;
use super::scan::{Survey, common_lines};
use crate::corpus::file_names::tokenizer_path;
use crate::text::without_line_ends;
use crate::{AtomicFile, InputError, Lines, Result, SubwordKind, Tokenizer, WordKind};

/// A folder for intermediate text, on the disk of the output, which is made when first needed.
pub(super) struct Workspace {
    destination: PathBuf,
    folder: Option<TempDir>,
}

impl Workspace {
    pub(super) fn new(destination: &Path) -> Self {
        Self { destination: destination.to_owned(), folder: None }
    }

    fn path(&mut self, name: &str) -> Result<PathBuf> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => {
                let parent = self
                    .destination
                    .ancestors()
                    .find(|folder| folder.is_dir())
                    .unwrap_or(Path::new("."));
                tempfile::Builder::new()
                    .prefix(".ferroseq-text-")
                    .tempdir_in(parent)
                    .map_err(|cause| InputError::io("write into", parent, &cause))?
            }
        };
        Ok(self.folder.insert(folder).path().join(name))
    }
}

/// The text files of one split, a side each.
pub(super) fn split_files(
    name: String,
    prefix: &str,
    sides: &[Side<'_>],
    workspace: &mut Workspace,
) -> Result<SplitFiles> {
    let mut paths: Vec<_> =
        sides.iter().map(|side| crate::text::find(Path::new(&side.file(prefix)))).collect();
    if pair_table::is_table(Path::new(prefix)) && !paths[0].exists() {
        let [Side { language: Some(source), .. }, Side { language: Some(target), .. }] = sides
        else {
            return Err(InputError::settings(
                format!("{prefix} is a table of pairs, but only one side is asked for"),
                "leave out --only-source",
            ));
        };
        paths = vec![
            workspace.path(&format!("{name}.source"))?,
            workspace.path(&format!("{name}.target"))?,
        ];
        let mut files = [AtomicFile::create(&paths[0])?, AtomicFile::create(&paths[1])?];
        pair_table::write_sides(Path::new(prefix), [source, target], &mut files)?;
        AtomicFile::commit_all(files.into())?;
    }
    Ok(SplitFiles { name, paths })
}

/// The tokenizer that was stored with the side's given dictionary, which fits no other tokens.
fn beside_its_dictionary(
    side: &Side<'_>,
    options: &PreprocessOptions,
) -> Result<Option<Tokenizer>> {
    let dictionary =
        side.given_dictionary.or(options.srcdict.as_deref().filter(|_| options.joined_dictionary));
    let path = dictionary
        .and_then(Path::parent)
        .map(|folder| tokenizer_path(folder, side.language))
        .filter(|path| path.exists());
    let Some(path) = path else { return Ok(None) };
    log::info!(
        "applying {}; if the text is already tokenised, add --tokenizer space",
        path.display()
    );
    Tokenizer::load(&path).map(Some)
}

/// Each side's tokenizer, learned from the training text where no model is given.
pub(super) fn tokenizers(
    options: &PreprocessOptions,
    sides: &[Side<'_>],
    splits: &[SplitFiles],
) -> Result<Vec<Option<Tokenizer>>> {
    let flags = &options.tokenizers;
    let own = &options.each_side;
    let word_kinds = [own.tokenizer_src, own.tokenizer_tgt].map(|kind| kind.or(flags.tokenizer));
    flags.refuse_idle_word_list(&word_kinds[..sides.len()])?;
    let mut plans = Vec::new();
    for (index, (side, words)) in sides.iter().zip(word_kinds).enumerate() {
        let kind = [own.bpe_src, own.bpe_tgt][index].or(flags.subword_kind()?);
        let model =
            [&own.bpe_model_src, &own.bpe_model_tgt][index].as_deref().or(flags.subword_model());
        if model.is_some() && kind.is_none() {
            return Err(InputError::settings(
                "a subword model is given, but not its kind",
                "add --bpe sentencepiece or --bpe subword_nmt",
            ));
        }
        plans.push(
            (words.is_some_and(|words| words != WordKind::Space) || kind.is_some())
                .then(|| {
                    Ok::<_, InputError>((
                        flags.words(words, side.language.unwrap_or("en"))?,
                        kind,
                        model,
                    ))
                })
                .transpose()?,
        );
    }
    if !plans.iter().any(|plan| matches!(plan, Some((_, Some(_), None)))) {
        options.learning.refuse_if_given()?;
    }
    if plans.iter().all(Option::is_none) {
        return sides
            .iter()
            .map(|side| {
                if flags.tokenizer.is_none() {
                    beside_its_dictionary(side, options)
                } else {
                    Ok(None)
                }
            })
            .collect();
    }
    // Learning takes a while, so faults in any of the text are found first.
    for split in splits {
        common_lines(
            &split.paths.iter().map(|path| Survey::of(path, None)).collect::<Result<Vec<_>>>()?,
        )?;
    }

    let mut learned: Option<(SubwordKind, Vec<u8>)> = None;
    let is_joined = options.joined_dictionary || options.each_side.joined_tokenizer;
    let mut finish = |index: usize| {
        let (words, kind) = match &plans[index] {
            Some((words, Some(kind), None)) => (words, *kind),
            Some((words, Some(kind), Some(path))) => {
                return flags.add_subword_file(words, *kind, path).map(Some);
            }
            other => return Ok(other.as_ref().map(|plan| plan.0.clone())),
        };
        let Some(train) = splits.iter().find(|split| split.name == "train") else {
            return Err(InputError::settings(
                "there is no text to learn subwords from",
                "give --trainpref, or a model with --sentencepiece-model or --bpe-codes",
            ));
        };
        let model = match learned.take().filter(|earlier| is_joined && earlier.0 == kind) {
            Some((_, model)) => model,
            None => {
                let shares = |other: usize| {
                    plans[other].as_ref().filter(|plan| {
                        other == index || is_joined && plan.1 == Some(kind) && plan.2.is_none()
                    })
                };
                let texts: Vec<_> = (0..plans.len())
                    .filter_map(|other| Some((&*train.paths[other], &shares(other)?.0)))
                    .collect();
                options.learning.learn(kind, &texts)?
            }
        };
        flags.add_subwords(words, kind, &learned.insert((kind, model)).1).map(Some)
    };
    (0..sides.len()).map(&mut finish).collect()
}

/// Replaces each file of `split` that has a tokenizer with its tokens.
pub(super) fn tokenize(
    split: &mut SplitFiles,
    tokenizers: &[Option<Tokenizer>],
    workspace: &mut Workspace,
) -> Result<()> {
    for (index, (path, tokenizer)) in split.paths.iter_mut().zip(tokenizers).enumerate() {
        let Some(tokenizer) = tokenizer else { continue };
        let tokenized = workspace.path(&format!("{}.{index}.tokens", split.name))?;
        let mut file = AtomicFile::create(&tokenized)?;
        let encode_block = |block: &str, _| -> String {
            block
                .split_terminator('\n')
                .map(|line| tokenizer.encode(&without_line_ends(line)) + "\n")
                .collect()
        };
        Lines::open(path)?.for_each_block(encode_block, |block| file.write(block.as_bytes()))?;
        file.commit()?;
        *path = tokenized;
    }
    Ok(())
}
