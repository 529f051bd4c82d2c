//! Limits on length that the user of a trained model adds to its own.

use std::num::NonZeroUsize;

use ferroseq_data::Sides;

/// Limits on length, besides the model's own.
#[derive(Debug, Clone, Default, clap::Args)]
#[non_exhaustive]
pub struct PositionLimits {
    /// The longest source sentence to take, if that is less than the model's limit
    #[arg(long, value_name = "N")]
    pub max_source_positions: Option<NonZeroUsize>,
    /// The longest reference to take, if that is less than the model's limit
    #[arg(long, value_name = "N")]
    pub max_target_positions: Option<NonZeroUsize>,
}

impl PositionLimits {
    pub(crate) fn max_lengths(&self) -> Sides<usize> {
        let limits = Sides { source: self.max_source_positions, target: self.max_target_positions };
        limits.map(|limit| limit.map_or(usize::MAX, usize::from))
    }
}
