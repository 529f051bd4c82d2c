//! What `embed`, `fill` and `classify` take: a trained MusicBERT, and lines of tokens or MIDI files.

use std::path::{Path, PathBuf};

use ferroseq_data::music::read_token_lines;
use ferroseq_model::{
    ComputeOptions, Error, ModelFile, ModelOptions, MusicBertInference, Result, Writes,
};

/// The flags that all three commands have.
#[derive(Debug, clap::Args)]
pub(super) struct MusicInputs {
    /// MIDI files, folders and archives
    #[arg(required_unless_present = "tokens", conflicts_with = "tokens")]
    pub(super) inputs: Vec<PathBuf>,
    /// Lines of tokens instead, used as they are
    #[arg(long, value_name = "FILE")]
    pub(super) tokens: Option<PathBuf>,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    compute: ComputeOptions,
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

    /// Loads the model, having made sure that none of the `outputs` is an input, or of another `kind`.
    pub(super) fn load<'a>(
        &self,
        outputs: impl IntoIterator<Item = &'a PathBuf>,
        kind: Writes,
    ) -> Result<(MusicBertInference, ModelFile)> {
        let compute = self.compute.open()?;
        let file = self.model.open_one()?;
        for output in outputs {
            let inputs = self.inputs.iter().chain(&self.tokens).map(PathBuf::as_path);
            kind.check(output, inputs.chain([file.path()]))?;
        }
        Ok((MusicBertInference::load(&file, &compute)?, file))
    }
}
