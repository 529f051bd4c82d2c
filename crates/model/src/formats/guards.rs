//! Guards that keep a command from overwriting its input or a trained model.

use std::path::{Path, PathBuf};

use ferroseq_data::map_file;
use safetensors::SafeTensors;

use super::{CENTRES, Description, FEATURES, ModelFile, native, torch};
use crate::{Error, Result};

/// Fails if `output` is one of the `inputs`, however either is spelt. `-` is standard input.
fn refuse_to_overwrite<'a>(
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
    /// The ids of `midi encode`.
    Arrays,
    /// The clusters of `speech kmeans`.
    Centres,
    /// A song.
    Midi,
    /// A SentencePiece model, or BPE codes.
    Subwords,
    /// Lines that are appended.
    Log,
}

/// A file that is about to be replaced.
enum Existing {
    /// No regular file, or an empty one.
    Nothing,
    Written(Writes),
    Checkpoint,
    /// Tensors of another program, or damaged ones.
    Unknown,
    /// A dataset, a table, a recipe or anything else that no such command writes.
    Other,
}

/// What a file without tensors is.
fn plain_kind(path: &Path, bytes: &[u8]) -> Existing {
    const OF_DATA: [&str; 7] = ["csv", "tsv", "yaml", "yml", "bin", "idx", "label"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_ending =
        |endings: &[&str]| name.rsplit_once('.').is_some_and(|(_, end)| endings.contains(&end));
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]);
    let first_line = start.lines().next().unwrap_or_default();
    let is_counted_pair = matches!(first_line.split(' ').collect::<Vec<_>>()[..], [_, _, count] if count.parse::<u64>().is_ok());
    if start.starts_with("MThd") || start.starts_with("RIFF") && has_ending(&["rmi", "mid"]) {
        Existing::Written(Writes::Midi)
    } else if start.starts_with("#version:")
        || is_counted_pair && start.contains("</w>")
        || start.starts_with('\n') && start.contains("\n\x05<")
    {
        Existing::Written(Writes::Subwords)
    } else if has_ending(&OF_DATA)
        || name.starts_with("dict.")
        || name.starts_with("tokenizer.")
        || start.contains('\0')
    {
        Existing::Other
    } else {
        // Any text may have been begun as a log.
        Existing::Written(Writes::Log)
    }
}

impl Existing {
    fn at(path: &Path) -> Self {
        let bytes = path.is_file().then(|| map_file(path).ok()).flatten();
        let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else { return Self::Nothing };
        if !native::recognizes(&bytes) && !torch::recognizes(&bytes) {
            return plain_kind(path, &bytes);
        }
        if let Ok(file) = ModelFile::open(path) {
            return match file.training() {
                Some(state) if state.updates > 0 => {
                    let is_average = file.is_native()
                        && !file.description().settings.contains(Description::OF_CHECKPOINTS_ONLY);
                    if is_average { Self::Written(Writes::Average) } else { Self::Checkpoint }
                }
                _ if file.is_native() || torch::is_ours(&bytes) => Self::Written(Writes::Export),
                _ => Self::Unknown,
            };
        }
        let is_vector =
            |name: &&str| ["notes.", "bars.", "song."].iter().any(|kind| name.starts_with(kind));
        let has_ids = |names: Vec<&str>| names.contains(&"input_ids") && names.contains(&"owned");
        match SafeTensors::deserialize(&bytes) {
            Ok(tensors) if tensors.names().iter().all(is_vector) => Self::Written(Writes::Vectors),
            Ok(tensors) if tensors.names() == [FEATURES] => Self::Written(Writes::Vectors),
            Ok(tensors) if tensors.names() == [CENTRES] => Self::Written(Writes::Centres),
            Ok(tensors) if has_ids(tensors.names()) => Self::Written(Writes::Arrays),
            _ => Self::Unknown,
        }
    }
}

impl Writes {
    /// Fails if `output` is one of the `inputs`, or a file of another kind.
    pub fn check<'a>(
        self,
        output: &Path,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<()> {
        let inputs: Vec<&Path> = inputs.into_iter().collect();
        refuse_to_overwrite(output, inputs.iter().copied())?;
        let what = match Existing::at(output) {
            Existing::Nothing => return Ok(()),
            Existing::Written(kind) if kind == self => return Ok(()),
            // The mean of exports has no training state either.
            Existing::Written(Self::Export) if self == Self::Average && are_exports(&inputs) => {
                return Ok(());
            }
            Existing::Written(Self::Vectors) => "a file of vectors",
            Existing::Written(Self::Arrays) => "a file of ids",
            Existing::Written(Self::Centres) => "a file of clusters",
            Existing::Written(Self::Midi) => "a MIDI file",
            Existing::Written(Self::Subwords) => "a subword model",
            Existing::Written(Self::Log) | Existing::Other => "a file of another kind",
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
