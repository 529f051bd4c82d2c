//! What `embed`, `fill` and `classify` take: a trained MusicBERT, and lines of tokens or MIDI files.

use std::path::{Path, PathBuf};

use ferroseq_data::music::read_token_lines;
use ferroseq_model::{
    Compute, ComputeOptions, Error, ModelFile, ModelOptions, MusicBertInference, Result, Writes,
};

/// The flags that name the model and its device.
#[derive(Debug, clap::Args)]
pub(super) struct MusicModel {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    compute: ComputeOptions,
}

impl MusicModel {
    pub(super) fn load(&self) -> Result<LoadedMusic> {
        let compute = self.compute.open()?;
        LoadedMusic::load(self.model.open_one()?, &compute)
    }
}

/// A MusicBERT, and the file that it came from.
pub struct LoadedMusic {
    pub(super) model: MusicBertInference,
    pub(super) file: ModelFile,
}

impl LoadedMusic {
    pub(crate) fn load(file: ModelFile, compute: &Compute) -> Result<Self> {
        Ok(Self { model: MusicBertInference::load(&file, compute)?, file })
    }
}

/// The flags that name the music.
#[derive(Debug, clap::Args)]
pub(crate) struct MusicInputs {
    /// MIDI files, folders and archives
    #[arg(required_unless_present = "tokens", conflicts_with = "tokens")]
    pub(super) inputs: Vec<PathBuf>,
    /// Lines of tokens instead, used as they are
    #[arg(long, value_name = "FILE")]
    pub(super) tokens: Option<PathBuf>,
}

impl MusicInputs {
    pub(super) fn lines(&self, model: &MusicBertInference) -> Result<Vec<(usize, Vec<u32>)>> {
        let Some(path) = &self.tokens else { return Ok(Vec::new()) };
        Ok(read_token_lines(path, model.model().config().max_tokens())?)
    }

    /// The only file, for a `job` that takes one.
    pub(super) fn one_file(&self, job: &str) -> Result<&Path> {
        match &self.inputs[..] {
            [input] => Ok(input),
            _ => Err(Error::settings(
                format!("{job} one MIDI file, and several are named"),
                "run it once for each",
            )),
        }
    }

    /// Fails if one of the `outputs` is an input, the model, or a file of another `kind`.
    pub(super) fn guard<'a>(
        &self,
        outputs: impl IntoIterator<Item = &'a PathBuf>,
        kind: Writes,
        music: &LoadedMusic,
    ) -> Result<()> {
        outputs.into_iter().try_for_each(|output| {
            let inputs = self.inputs.iter().chain(&self.tokens).map(PathBuf::as_path);
            kind.check(output, inputs.chain([music.file.path()]))
        })
    }
}
