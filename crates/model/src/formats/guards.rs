//! Guards that keep a command from overwriting its input or a trained model.

use std::path::{Path, PathBuf};

use super::ModelFile;
use crate::{Error, Result};

/// Fails if `output` is one of the `inputs`, however either is spelt.
pub fn refuse_to_overwrite<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let Ok(real) = output.canonicalize() else { return Ok(()) };
    if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
        return Err(Error::settings(
            format!("{} is both an input and the output", output.display()),
            "choose another name for the output",
        ));
    }
    Ok(())
}

/// Fails if an export to `output` would replace a checkpoint.
pub fn refuse_to_replace_checkpoint(output: &Path) -> Result<()> {
    let is_trained = |old: ModelFile| old.training().is_some_and(|state| state.updates > 0);
    if output.is_file() && ModelFile::open(output).is_ok_and(is_trained) {
        return Err(Error::settings(
            format!("{} is a checkpoint, and an export cannot take its place", output.display()),
            "choose another name for --out",
        ));
    }
    Ok(())
}

/// Where to write a model that was asked for as `named`, without losing or being hidden by another.
pub fn output_path(named: &Path, inputs: &[ModelFile]) -> Result<PathBuf> {
    let is_pt = named.extension().is_some_and(|extension| extension == "pt");
    let path = if is_pt { named.with_extension("safetensors") } else { named.to_owned() };
    if is_pt && named.exists() {
        return Err(Error::settings(
            format!(
                "{} exists, and would be read in place of the new {}",
                named.display(),
                path.display()
            ),
            "move it away, or choose another name",
        ));
    }
    refuse_to_overwrite(&path, inputs.iter().map(ModelFile::path))?;
    Ok(path)
}
