//! `speech manifest`.

use std::path::PathBuf;

use ferroseq_data::speech::{Listing, Splitting, duration};
use ferroseq_model::{Resolver, Result};

use super::source::file_name;
use crate::Output;

/// The flags of `speech manifest`.
#[derive(Debug, clap::Args)]
pub struct WriteManifests {
    /// The clips, at any depth. If it has mp4 files, each is listed with the WAV or FLAC file of its name
    folder: PathBuf,
    /// The folder to write the manifests to
    #[arg(long, alias = "dest", value_name = "DIR")]
    out: PathBuf,
    /// The videos' sound is beneath this folder instead
    #[arg(long, value_name = "DIR")]
    audio_dir: Option<PathBuf>,
    /// List the sound alone, as HuBERT takes it
    #[arg(long, conflicts_with = "audio_dir")]
    audio_only: bool,
    /// The percentage of clips in valid.tsv
    #[arg(long, value_name = "PERCENT", default_value_t = 1.0)]
    held_out: f64,
    /// Decides which
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
    /// List all clips in NAME.tsv instead
    #[arg(long, value_name = "NAME", value_parser = file_name, conflicts_with_all = ["held_out", "seed"])]
    split: Option<String>,
}

impl WriteManifests {
    pub(super) fn run(self, output: Output<'_>) -> Result<()> {
        if !(0.0..100.0).contains(&self.held_out) {
            return Err(Resolver::invalid(
                "held_out",
                self.held_out,
                "give a percentage below 100",
            ));
        }
        let listing = Listing::of(&self.folder, self.audio_dir.as_deref(), self.audio_only)?;
        log::info!("{} of sound at {} Hz", duration(listing.seconds), listing.rate);
        let held_out = Splitting::HeldOut { percent: self.held_out, seed: self.seed };
        for (path, clips) in
            listing.write(&self.out, self.split.as_deref().map_or(held_out, Splitting::One))?
        {
            output(&format!("{}: {clips} clips\n", path.display()))?;
        }
        Ok(())
    }
}
