//! The step before the others, for raw text: unpacking tables and applying tokenizers.

use std::path::Path;

use super::inputs::SideOptions;
use super::pair_columns::Wanted;
use super::pair_table;
use super::split_files::SplitFiles;
use super::workspace::Workspace;
use crate::text::without_line_ends;
use crate::{AtomicFile, InputError, Lines, Result, Sides, Tokenizer};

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
        let wanted = Wanted {
            path: Path::new(prefix),
            languages: Sides { source, target },
            named: Sides { source: sides[0].column, target: sides[1].column },
        };
        pair_table::write_sides(&wanted, &mut files)?;
        AtomicFile::commit_all(vec![files.source, files.target])?;
    } else if sides.iter().any(|side| side.column.is_some()) {
        log::warn!(
            "--source-column and --target-column have no effect on {prefix}, which is no table"
        );
    }
    let languages: Vec<_> = sides.iter().filter_map(|side| side.language).collect();
    Ok(SplitFiles { name, origin: format!("{prefix} ({})", languages.join("-")), paths })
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
