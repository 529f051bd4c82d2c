//! `speech labels`.

use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ferroseq_data::AtomicFile;
use ferroseq_data::speech::Manifest;
use ferroseq_model::{Centres, Error, Result};

use super::source::{Features, SourceOptions, file_name, read_splits};
use crate::Output;

/// The flags of `speech labels`.
#[derive(Debug, clap::Args)]
pub struct WriteLabels {
    /// The folder of the manifests
    data: PathBuf,
    /// What `speech kmeans` has written
    #[arg(long, value_name = "FILE")]
    kmeans: PathBuf,
    /// The folder for SPLIT.NAME and dict.NAME.txt [default: the manifests']
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What `train --labels` will call them
    #[arg(long, value_name = "NAME", default_value = "km", value_parser = file_name)]
    name: String,
    /// With commas [default: those of train, valid and test that exist]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = file_name)]
    splits: Vec<String>,
    /// Read what `speech features` has written there, instead of computing it
    #[arg(long, value_name = "DIR", conflicts_with = "path")]
    features: Option<PathBuf>,
    #[command(flatten)]
    source: SourceOptions,
}

/// Starts a file of numbers. It replaces only such a file, and no transcript or manifest.
fn create(path: &Path) -> Result<AtomicFile> {
    let file = AtomicFile::create(path)?;
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|old| old.take(1 << 12).read_to_end(&mut start));
    if start.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_whitespace()) {
        return Ok(file);
    }
    Err(Error::settings(
        format!("{} is a file of another kind, and would be lost", path.display()),
        "choose another --name or --out, or move that file away",
    ))
}

/// Returns the number of labels.
fn write_split(features: &Features<'_>, centres: &Centres, file: &mut AtomicFile) -> Result<usize> {
    let mut count = 0;
    features.each(|rows| {
        let labels: Vec<String> = centres.label(rows)?.iter().map(usize::to_string).collect();
        count += labels.len();
        file.write((labels.join(" ") + "\n").as_bytes())?;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(count)
}

impl WriteLabels {
    /// Fails unless the `centres`, which were `learned` from some features, suit these.
    fn check(
        &self,
        features: &Features<'_>,
        centres: &Centres,
        learned: Option<&str>,
    ) -> Result<()> {
        let widths =
            [centres.width(), features.width].map(|width| format!("features of {width} values"));
        let (learned, given) = learned.zip(features.describe()).unwrap_or((&widths[0], &widths[1]));
        if learned == given && widths[0] == widths[1] {
            return Ok(());
        }
        Err(Error::settings(
            format!("{} has clusters of {learned}, but these are {given}", self.kmeans.display()),
            "give the --path and --layer, or the --features, that `speech kmeans` was given",
        ))
    }

    pub(super) fn run(self, output: Output<'_>) -> Result<()> {
        let splits = read_splits(&self.data, &self.splits)?;
        let source = self.source.open(self.features.as_deref(), &splits[0].1)?;
        let (centres, learned) = Centres::read(&self.kmeans)?;
        let folder = self.out.as_ref().unwrap_or(&self.data);
        let name = &self.name;
        let mut checked = Vec::new();
        for (split, manifest) in &splits {
            let features = source.features(split, manifest, (0..manifest.clips.len()).collect())?;
            self.check(&features, &centres, learned.as_deref())?;
            checked.push((features, create(&folder.join(format!("{split}.{name}")))?));
        }
        let mut dictionary = create(&folder.join(format!("dict.{name}.txt")))?;
        for cluster in 0..centres.count() {
            dictionary.write(format!("{cluster} 1\n").as_bytes())?;
        }

        // All are replaced at once, so that no split is left with the labels of other clusters.
        let mut files = vec![dictionary];
        let mut report = String::new();
        for (features, mut file) in checked {
            let count = write_split(&features, &centres, &mut file)?;
            report += &format!("{}: {count} labels\n", file.path().display());
            files.push(file);
        }
        AtomicFile::commit_all(files)?;
        for split in Manifest::splits_in(&self.data) {
            let path = folder.join(format!("{split}.{name}"));
            if path.exists() && splits.iter().all(|(written, _)| written != split) {
                log::warn!(
                    "{} is left as it was; make it again unless it is of the same clusters",
                    path.display()
                );
            }
        }
        output(&report)?;
        if let Some(rate) = source.frame_rate() {
            log::info!("train on them with --labels {name} --label-rate {rate}");
        }
        Ok(())
    }
}
