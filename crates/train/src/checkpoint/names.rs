//! fairseq's names for checkpoints, and finding them in a folder.

use std::path::{Path, PathBuf};

use ferroseq_data::InputError;

use crate::{Error, ErrorKind, Result};

pub(crate) const EXTENSION: &str = "safetensors";

/// A kind of checkpoint of which a folder may have many.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Series {
    /// `checkpointEPOCH`.
    Epochs,
    /// `checkpoint_EPOCH_UPDATES`.
    Updates,
    /// `checkpoint.best_METRIC_SCORE`.
    Best,
}

impl Series {
    /// The epoch, the updates or the score in a name that has lost its suffix and extension.
    fn number_in(self, stem: &str) -> Option<f64> {
        let rest = stem.strip_prefix("checkpoint")?;
        let whole = |text: &str| {
            if text.starts_with('+') {
                None
            } else {
                text.parse::<u64>().ok().map(|number| number as f64)
            }
        };
        match self {
            Self::Epochs => whole(rest),
            Self::Updates => rest
                .strip_prefix('_')?
                .split_once('_')
                .and_then(|(epoch, updates)| whole(epoch).and(whole(updates))),
            Self::Best => rest.strip_prefix(".best_")?.rsplit_once('_')?.1.parse().ok(),
        }
    }

    /// The series' files in `folder` whose names end in `ending`, highest number first.
    pub(crate) fn list(self, folder: &Path, ending: &str) -> Result<Vec<(f64, PathBuf)>> {
        let entries = std::fs::read_dir(folder)
            .map_err(|cause| InputError::io("read the folder", folder, &cause))?;
        let number =
            |path: &Path| self.number_in(path.file_name()?.to_str()?.strip_suffix(ending)?);
        let mut found: Vec<_> = entries
            .flatten()
            .filter_map(|entry| Some((number(&entry.path())?, entry.path())))
            .collect();
        found.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        Ok(found)
    }
}

/// The `count` checkpoints of a series with the highest numbers up to `upper_bound`, highest
/// first. fairseq's `.pt` files count too, unless one of ours has the same number.
pub fn select_checkpoints(
    folder: &Path,
    series: Series,
    count: usize,
    upper_bound: Option<u64>,
) -> Result<Vec<PathBuf>> {
    let mut found = series.list(folder, &format!(".{EXTENSION}"))?;
    found.extend(series.list(folder, ".pt")?);
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.dedup_by_key(|(number, _)| *number);
    found.retain(|&(number, _)| upper_bound.is_none_or(|bound| number <= bound as f64));
    if found.len() < count {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!(
                "{} has {} such checkpoints, fewer than the {count} asked for",
                folder.display(),
                found.len()
            ),
            "ask for fewer, or train with a larger --keep-last-epochs or --keep-interval-updates",
        ));
    }
    Ok(found.into_iter().take(count).map(|(_, path)| path).collect())
}

#[test]
fn each_name_belongs_to_one_series() {
    let numbers =
        |stem| [Series::Epochs, Series::Updates, Series::Best].map(|series| series.number_in(stem));
    assert_eq!(numbers("checkpoint12"), [Some(12.0), None, None]);
    assert_eq!(numbers("checkpoint_3_500"), [None, Some(500.0), None]);
    assert_eq!(numbers("checkpoint.best_nll_loss_4.2501"), [None, None, Some(4.2501)]);
    assert_eq!(numbers("checkpoint_last"), [None; 3]);
}
