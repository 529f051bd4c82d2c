//! The flags of the moving average of the weights.

use std::path::PathBuf;

use ferroseq_model::Settings;

use super::numbers::{FRACTION, check_positive, fraction};
use crate::Result;

/// An exponential moving average of the weights, which checkpoints keep beside them.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Average of the weights")]
#[non_exhaustive]
pub struct EmaOptions {
    /// Keep an exponential moving average of the weights in checkpoints
    #[arg(long)]
    pub store_ema: bool,
    /// The same, and take it for the model: in validation, for the best checkpoint, and in every command that reads one
    #[arg(long)]
    pub use_ema: bool,
    /// How much of it each update keeps
    #[arg(long, value_name = "X", default_value_t = Self::default().ema_decay, value_parser = fraction)]
    pub ema_decay: f64,
    /// Before this update it is a copy of the weights
    #[arg(long, value_name = "N", default_value_t = Self::default().ema_start_update)]
    pub ema_start_update: u64,
    /// Move it every this many updates
    #[arg(long, value_name = "N", default_value_t = Self::default().ema_update_freq, value_parser = clap::value_parser!(u64).range(1..))]
    pub ema_update_freq: u64,
    /// Start it from this model's average, or from its weights if it has none
    #[arg(long, value_name = "FILE")]
    pub ema_seed_model: Option<PathBuf>,
}

impl Default for EmaOptions {
    fn default() -> Self {
        Self {
            store_ema: false,
            use_ema: false,
            ema_decay: 0.9999,
            ema_start_update: 0,
            ema_update_freq: 1,
            ema_seed_model: None,
        }
    }
}

impl EmaOptions {
    pub(crate) fn is_kept(&self) -> bool {
        self.store_ema || self.use_ema
    }

    pub(super) fn check(&self) -> Result<()> {
        FRACTION.check("ema_decay", [self.ema_decay])?;
        check_positive("ema_update_freq", [self.ema_update_freq])
    }

    /// The values in force, of which a run without an average has none.
    pub(super) fn settings(&self) -> Settings {
        if !self.is_kept() {
            return Settings::default();
        }
        Settings::of(&Self { store_ema: true, ema_seed_model: None, ..self.clone() })
    }

    /// Warns if the average will be the model, but a run of this `length` is too short for it.
    pub(crate) fn warn_if_slow(&self, length: u64) {
        let moves = length.saturating_sub(self.ema_start_update) / self.ema_update_freq;
        let left = self.ema_decay.powf(moves as f64);
        if self.use_ema && self.ema_seed_model.is_none() && left > 0.05 {
            log::warn!(
                "after {length} updates, {:.0}% of the average will still be the weights that it started from; lower --ema-decay",
                100.0 * left
            );
        }
    }
}
