//! The step before the others, for raw text: unpacking tables and applying tokenizers.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::inputs::{SideOptions, SplitFiles};
use super::pair_table;
use crate::text::without_line_ends;
use crate::{AtomicFile, InputError, Lines, Result, Sides, Tokenizer};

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
    sides: &[SideOptions<'_>],
    workspace: &mut Workspace,
) -> Result<SplitFiles> {
    let mut paths: Vec<_> =
        sides.iter().map(|side| crate::text::find(Path::new(&side.file(prefix)))).collect();
    if pair_table::is_table(Path::new(prefix)) && !paths[0].exists() {
        let [
            SideOptions { language: Some(source), .. },
            SideOptions { language: Some(target), .. },
        ] = sides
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
        let mut files = Sides {
            source: AtomicFile::create(&paths[0])?,
            target: AtomicFile::create(&paths[1])?,
        };
        pair_table::write_sides(Path::new(prefix), Sides { source, target }, &mut files)?;
        AtomicFile::commit_all(vec![files.source, files.target])?;
    }
    Ok(SplitFiles { name, paths })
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
