//! `average`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ferroseq_model::{EmaChoice, Error, ModelFile, Result, Writes, output_path};
use ferroseq_train::{Registry, Series, select_checkpoints};

/// Averaging the weights of several checkpoints.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Average {
    /// The checkpoints, or with a --num-* flag their folder
    #[arg(long, value_name = "PATH", required = true, num_args = 1.., action = clap::ArgAction::Set)]
    pub inputs: Vec<PathBuf>,
    /// The file to write; X.pt means X.safetensors
    #[arg(long, value_name = "FILE")]
    pub output: PathBuf,
    /// Take the folder's last N checkpoints of epochs
    #[arg(long, value_name = "N", group = "series")]
    pub num_epoch_checkpoints: Option<NonZeroUsize>,
    /// Take the folder's last N checkpoints of --save-interval-updates
    #[arg(long, value_name = "N", group = "series")]
    pub num_update_checkpoints: Option<NonZeroUsize>,
    /// Take N of the folder's --keep-best-checkpoints, highest score first
    #[arg(long, value_name = "N", group = "series")]
    pub num_best_checkpoints: Option<NonZeroUsize>,
    /// Take none beyond this epoch or update
    #[arg(long, value_name = "N", requires = "series")]
    pub checkpoint_upper_bound: Option<u64>,
    /// Each one's weights, or their moving average.
    #[command(flatten)]
    pub ema: EmaChoice,
}

impl Average {
    /// The mean of these files.
    pub fn new(inputs: Vec<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            inputs,
            output: output.into(),
            num_epoch_checkpoints: None,
            num_update_checkpoints: None,
            num_best_checkpoints: None,
            checkpoint_upper_bound: None,
            ema: EmaChoice::default(),
        }
    }

    /// Writes the average, and returns its path.
    pub fn run(&self, registry: &Registry) -> Result<PathBuf> {
        let mut files =
            self.paths()?.iter().map(|path| registry.open(path)).collect::<Result<Vec<_>>>()?;
        files.iter_mut().try_for_each(|file| self.ema.apply(file))?;
        let output = output_path(&self.output, &files)?;
        Writes::Average.check(&output, files.iter().map(ModelFile::path))?;
        registry.families().average(&files, &output)?;
        let names: Vec<_> = files.iter().map(|file| file.path().to_string_lossy()).collect();
        log::info!("wrote the average of {} to {}", names.join(", "), output.display());
        Ok(output)
    }

    fn paths(&self) -> Result<Vec<PathBuf>> {
        let counts = [
            (Series::Epochs, self.num_epoch_checkpoints),
            (Series::Updates, self.num_update_checkpoints),
            (Series::Best, self.num_best_checkpoints),
        ];
        let chosen: Vec<_> =
            counts.into_iter().filter_map(|(series, count)| Some((series, count?))).collect();
        match (&chosen[..], &self.inputs[..]) {
            ([], files) => Ok(files.to_vec()),
            (&[(series, count)], [folder]) => {
                select_checkpoints(folder, series, count.get(), self.checkpoint_upper_bound)
            }
            ([_], _) => Err(Error::settings(
                "a --num-* flag picks checkpoints from one folder, but --inputs has several paths",
                "name the save folder alone",
            )),
            _ => Err(Error::settings("several --num-* flags are given", "give one")),
        }
    }
}
