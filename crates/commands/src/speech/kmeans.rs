//! `speech kmeans`.

use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::value_parser;
use ferroseq_data::shuffle;
use ferroseq_data::speech::Manifest;
use ferroseq_model::{KMeans, Resolver, Result, Writes};

use super::source::{SourceOptions, file_name};
use crate::Output;

/// The flags of `speech kmeans`.
#[derive(Debug, clap::Args)]
pub struct LearnClusters {
    /// The folder of the manifests
    data: PathBuf,
    /// The safetensors file to write, with the matrix `centres`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// How many; 100 are usual for MFCCs, and 500 for a layer
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=65_532))]
    clusters: u16,
    /// The split to learn from
    #[arg(long, value_name = "NAME", default_value = "train", value_parser = file_name)]
    split: String,
    /// Learn from this share of its clips, drawn at random
    #[arg(long, value_name = "PERCENT", default_value_t = 100.0)]
    percent: f64,
    /// But from no more than this many MiB of features, which are held in memory
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    memory_mib: u32,
    /// Begin with the best of this many tries of k-means++
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    starts: u16,
    /// Decides the clips, the starts and the batches
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Read what `speech features` has written there, instead of computing it
    #[arg(long, value_name = "DIR", conflicts_with = "path")]
    features: Option<PathBuf>,
    #[command(flatten)]
    source: SourceOptions,
}

impl LearnClusters {
    pub(super) fn run(self, output: Output<'_>) -> Result<()> {
        if !(self.percent > 0.0 && self.percent <= 100.0) {
            return Err(Resolver::invalid(
                "percent",
                self.percent,
                "give a number above 0, and up to 100",
            ));
        }
        let manifest = Manifest::read(&Manifest::path_of(&self.data, &self.split))?;
        let source = self.source.open(self.features.as_deref(), &manifest)?;
        Writes::Centres.check(&self.out, source.model_path())?;
        let mut clips: Vec<usize> = (0..manifest.clips.len()).collect();
        shuffle(&mut clips, self.seed);
        clips.truncate((clips.len() as f64 * self.percent / 100.0).ceil() as usize);

        let features = source.features(&self.split, &manifest, clips)?;
        let most =
            ((self.memory_mib as usize) << 20) / size_of::<f32>() / features.width * features.width;
        let mut frames = Vec::new();
        let mut taken = 0;
        features.each(|rows| {
            let rows = &rows[..rows.len().min(most - frames.len())];
            // Left to itself, it would double past the limit.
            if frames.capacity() < frames.len() + rows.len() {
                frames.reserve_exact((frames.len() + rows.len()).min(most - frames.len()));
            }
            frames.extend_from_slice(rows);
            taken += 1;
            Ok(if frames.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        log::info!(
            "learning from {} frames of {taken} clips{}",
            frames.len() / features.width,
            if frames.len() == most { ", which fill --memory-mib" } else { "" }
        );

        let kmeans =
            KMeans { clusters: self.clusters.into(), starts: self.starts.into(), seed: self.seed };
        let centres = kmeans.learn(&frames, features.width)?;
        let (distance, used) = centres.measure(&frames)?;
        if used < centres.count() {
            log::warn!(
                "only {used} of the clusters have any frame; the features may be too few, or alike"
            );
        }
        centres.write(&self.out, features.describe())?.commit()?;
        output(&format!(
            "{}: {} clusters, with a mean squared distance of {distance:.4}\n",
            self.out.display(),
            centres.count()
        ))
    }
}
