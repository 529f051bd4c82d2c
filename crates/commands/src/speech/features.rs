//! `speech features`.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use ferroseq_data::speech::FeatureWriter;
use ferroseq_model::{Resolver, Result};

use super::source::{SourceOptions, file_name, read_splits};
use crate::Output;

/// The flags of `speech features`.
#[derive(Debug, clap::Args)]
pub struct WriteFeatures {
    /// The folder of the manifests
    data: PathBuf,
    /// The folder for SPLIT_SHARD_COUNT.npy, which has all frames, and for the .len with each clip's number of them
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// With commas [default: those of train, valid and test that exist]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = file_name)]
    splits: Vec<String>,
    /// Cut each split into this many parts, for as many commands
    #[arg(long, value_name = "N", default_value_t = NonZeroUsize::MIN)]
    num_shards: NonZeroUsize,
    /// The part that this one writes, from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    shard_id: usize,
    #[command(flatten)]
    source: SourceOptions,
}

impl WriteFeatures {
    pub(super) fn run(self, output: Output<'_>) -> Result<()> {
        let (shard, shards) = (self.shard_id, self.num_shards.get());
        if shard >= shards {
            return Err(Resolver::invalid(
                "shard_id",
                shard,
                &format!("shards count from 0, and --num-shards is {shards}"),
            ));
        }
        let splits = read_splits(&self.data, &self.splits)?;
        let source = self.source.open(None, &splits[0].1)?;
        let mut checked = Vec::new();
        for (split, manifest) in &splits {
            let bound = |shard: usize| {
                (manifest.clips.len() as u128 * shard as u128 / shards as u128) as usize
            };
            checked.push((
                split,
                source.features(split, manifest, (bound(shard)..bound(shard + 1)).collect())?,
            ));
        }
        // A reader that stops early must not end the work.
        let mut report = String::new();
        for (split, features) in checked {
            let mut writer =
                FeatureWriter::create(&self.out, split, [shard, shards], features.width)?;
            features.each(|rows| Ok(writer.add(rows).map(ControlFlow::Continue)?))?;
            let (path, frames) = writer.commit(features.origin.as_ref())?;
            report +=
                &format!("{}: {frames} frames of {} values\n", path.display(), features.width);
        }
        output(&report)
    }
}
