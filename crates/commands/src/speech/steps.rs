//! `speech`.

use ferroseq_model::Result;

use super::features::WriteFeatures;
use super::kmeans::LearnClusters;
use super::labels::WriteLabels;
use super::manifest::WriteManifests;
use crate::Output;

/// The steps from a folder of clips to the labels that HuBERT is trained on.
#[derive(Debug, clap::Subcommand)]
pub enum Speech {
    /// List a folder's WAV, FLAC or mp4 files in train.tsv and valid.tsv
    Manifest(WriteManifests),
    /// Store MFCCs or a layer's features; the next two steps can also compute them as they go
    Features(WriteFeatures),
    /// Learn k-means clusters of such features
    Kmeans(LearnClusters),
    /// Write each frame's cluster, and the dictionary of those labels
    Labels(WriteLabels),
}

impl Speech {
    /// Carries the command out. It gives `output` a line for each result.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        match self {
            Self::Manifest(command) => command.run(output),
            Self::Features(command) => command.run(output),
            Self::Kmeans(command) => command.run(output),
            Self::Labels(command) => command.run(output),
        }
    }
}
