//! `embed`, for whichever family the model is of.

use std::path::PathBuf;

use candle_core::Tensor;
use ferroseq_model::{ComputeOptions, HubertKind, ModelOptions, Result};

use crate::music::{LoadedMusic, MusicInputs, Pooling, SongVectors};
use crate::speech::{LoadedSpeech, SpeechClip};

/// Which vectors are taken, and for speech of what.
#[derive(Debug, clap::Args)]
pub struct Embedding {
    /// The layer, and what a row of music stands for.
    #[command(flatten)]
    pub pooling: Pooling,
    #[command(flatten)]
    clip: SpeechClip,
}

impl Embedding {
    /// Whether it names sound or video.
    pub fn is_of_speech(&self) -> bool {
        self.clip.is_given()
    }

    /// What `embed` writes for that.
    pub fn of_speech(&self, loaded: &LoadedSpeech) -> Result<Tensor> {
        self.clip.embed(loaded, self.pooling.layer)
    }
}

/// Writing a model's vectors for music or for speech.
#[derive(Debug, clap::Args)]
#[command(mut_args = keep_inputs_apart)]
pub struct Embed {
    /// The safetensors file to write. For music: notes.i for line or song i, and song.i, the mean of a song's notes;
    /// for MIDI files, NAME.rows.tsv beside it says what each row is. For speech: features
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    embedding: Embedding,
    #[command(flatten)]
    music: MusicInputs,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    compute: ComputeOptions,
}

fn keep_inputs_apart(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "pool" => flag.conflicts_with("tokens"),
        "inputs" => flag.required_unless_present_any(["audio", "video"]),
        "audio" | "video" | "frames" => flag.conflicts_with_all(["inputs", "tokens"]),
        _ => flag,
    }
}

impl Embed {
    /// Carries the command out.
    pub fn run(self) -> Result<()> {
        let compute = self.compute.open()?;
        let file = self.model.open_one()?;
        let Embedding { pooling, clip } = &self.embedding;
        if clip.is_given() || HubertKind::of(&file).is_some() {
            return clip.write(&LoadedSpeech::load(file, &compute)?, pooling.layer, &self.out);
        }
        let vectors = SongVectors { out: &self.out, pooling, music: &self.music };
        vectors.write(&LoadedMusic::load(file, &compute)?)
    }
}
