//! Guards that keep a command from overwriting its input or a trained model.

use std::path::{Path, PathBuf};

use ferroseq_data::map_file;
use safetensors::SafeTensors;

use super::{Description, ModelFile, native, torch};
use crate::{Error, Result};

/// Fails if `output` is one of the `inputs`, however either is spelt. `-` is standard input.
pub fn refuse_to_overwrite<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let Ok(real) = output.canonicalize() else { return Ok(()) };
    let is_output = |input: &Path| {
        let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
        input.canonicalize().is_ok_and(|input| input == real)
    };
    if inputs.into_iter().any(is_output) {
        return Err(Error::settings(
            format!("{} is both an input and the output", output.display()),
            "choose another name for the output",
        ));
    }
    Ok(())
}

/// What a command writes. It may replace a file of the same kind, so that it can be run again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    /// A model without a training state.
    Export,
    /// The mean of some checkpoints.
    Average,
    /// The tensors of `embed`.
    Vectors,
    /// Anything that has no tensors.
    Other,
}

/// A file with tensors that is about to be replaced.
enum Existing {
    Written(Writes),
    Checkpoint,
    /// Of another program, or damaged.
    Unknown,
}

impl Existing {
    fn at(path: &Path) -> Self {
        let bytes = path.is_file().then(|| map_file(path).ok()).flatten();
        let Some(bytes) =
            bytes.filter(|bytes| native::recognizes(bytes) || torch::recognizes(bytes))
        else {
            return Self::Written(Writes::Other);
        };
        if let Ok(file) = ModelFile::open(path) {
            return match file.training() {
                Some(state) if state.updates > 0 => {
                    let is_average = file.is_native()
                        && !file.description().settings.contains(Description::OF_CHECKPOINTS_ONLY);
                    if is_average { Self::Written(Writes::Average) } else { Self::Checkpoint }
                }
                _ => Self::Written(Writes::Export),
            };
        }
        let is_vector = |name: &&str| name.starts_with("notes.") || name.starts_with("song.");
        match SafeTensors::deserialize(&bytes) {
            Ok(tensors) if tensors.names().iter().all(is_vector) => Self::Written(Writes::Vectors),
            _ => Self::Unknown,
        }
    }
}

impl Writes {
    /// Fails if writing `output` would lose a trained model, one of the `inputs`, or a file in one of
    /// them that is a folder.
    pub fn check<'a>(
        self,
        output: &Path,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<()> {
        let inputs: Vec<&Path> = inputs.into_iter().collect();
        refuse_to_overwrite(output, inputs.iter().copied())?;
        let Ok(real) = output.canonicalize() else { return Ok(()) };
        let is_within =
            |folder: &&Path| folder.canonicalize().is_ok_and(|folder| real.starts_with(folder));
        let what = match Existing::at(output) {
            Existing::Written(kind) if kind == self => return Ok(()),
            // The mean of exports has no training state either.
            Existing::Written(Self::Export) if self == Self::Average && are_exports(&inputs) => {
                return Ok(());
            }
            Existing::Written(Self::Other) if output.is_file() && inputs.iter().any(is_within) => {
                "a file of the data"
            }
            Existing::Written(Self::Other | Self::Vectors) => return Ok(()),
            Existing::Written(Self::Export) => "an exported model",
            Existing::Written(Self::Average) | Existing::Checkpoint => "a checkpoint",
            Existing::Unknown => "another program's model, or a damaged one",
        };
        Err(Error::settings(
            format!("{} is {what}, and would be lost", output.display()),
            "choose another name for --out, --output or --log-file, or move that file away",
        ))
    }
}

fn are_exports(paths: &[&Path]) -> bool {
    paths
        .first()
        .is_some_and(|first| matches!(Existing::at(first), Existing::Written(Writes::Export)))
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
