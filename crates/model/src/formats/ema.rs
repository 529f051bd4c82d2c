//! The moving average of the weights that a checkpoint may have beside them.

use candle_core::Tensor;

use super::ModelFile;
use crate::{Error, Parameters, Result};

/// Which of a checkpoint's two sets of weights to take. With neither flag, it is the one that its
/// run validated.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[non_exhaustive]
pub struct EmaChoice {
    /// Take the average of the weights that --store-ema has kept [default: if the run had --use-ema]
    #[arg(long)]
    pub use_ema: bool,
    /// Take the weights themselves
    #[arg(long, conflicts_with = "use_ema")]
    pub no_ema: bool,
}

impl EmaChoice {
    /// Makes `file` show the chosen weights.
    pub fn apply(self, file: &mut ModelFile) -> Result<()> {
        match (self.use_ema, self.no_ema) {
            (false, false) => Ok(()),
            (true, true) => {
                Err(Error::settings("--use-ema and --no-ema are both given", "give one"))
            }
            (use_ema, _) => file.use_ema(use_ema),
        }
    }
}

/// Whether this setting speaks of an average, which a file with one set of weights no longer has.
pub(crate) fn is_of_ema(key: &str) -> bool {
    ["store_ema", "use_ema", "ema_decay", "ema_start_update", "ema_update_freq", "ema_seed_model"]
        .contains(&key)
}

impl ModelFile {
    /// Whether it has an average of its weights.
    pub fn has_ema(&self) -> bool {
        !self.contents.ema.is_empty()
    }

    /// Makes its weights the average, or the weights as they were trained.
    #[doc(hidden)]
    pub fn use_ema(&mut self, is_wanted: bool) -> Result<()> {
        if is_wanted && !self.has_ema() {
            return Err(Error::settings(
                format!("{} has no average of its weights", self.path().display()),
                "leave out --use-ema, or train with --store-ema; an export has only the weights that were chosen for it",
            ));
        }
        if std::mem::replace(&mut self.shows_ema, is_wanted) != is_wanted {
            for (name, other) in &mut self.contents.ema {
                if let Some(shown) = self.contents.tensors.get_mut(name) {
                    std::mem::swap(shown, other);
                }
            }
        }
        Ok(())
    }

    /// Loads the average into a buffer that is laid out like the weights of `parameters`. What has
    /// no average gets its weights, from the file or else from the `parameters`.
    #[doc(hidden)]
    pub fn load_ema(&self, parameters: &Parameters, buffer: &Tensor) -> Result<()> {
        let averages = if self.has_ema() && !self.shows_ema {
            &self.contents.ema
        } else {
            &self.contents.tensors
        };
        parameters.fill(buffer, |weight| {
            match weight.names.iter().find_map(|name| averages.get(name)) {
                Some(stored) if stored.shape() == weight.shape() && stored.is_finite() => {
                    Ok(stored.values())
                }
                Some(stored) if stored.shape() == weight.shape() => {
                    Err(self.not_finite(&format!("the average of {}", weight.name())))
                }
                _ => Ok(weight
                    .region
                    .flat_view(parameters.weights())?
                    .force_contiguous()?
                    .to_vec1()?),
            }
        })
    }
}
