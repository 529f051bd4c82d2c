//! The flags that size batches.

use ferroseq_data::{BatchLimits, Overlong};

use super::numbers::{check_positive, positive};
use crate::Result;

/// How large batches are, in training and in decoding.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Batches")]
#[non_exhaustive]
pub struct BatchOptions {
    /// The most sentences times the longest sentence in a batch
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_tokens: Option<usize>,
    /// The most sentences in a batch
    #[arg(long, alias = "max-sentences", value_name = "N", value_parser = positive)]
    pub batch_size: Option<usize>,
    /// Round the sentences in a batch down to a multiple of this
    #[arg(long, value_name = "N", default_value_t = Self::default().required_batch_size_multiple, value_parser = positive)]
    pub required_batch_size_multiple: usize,
    /// Leave out overlong sentences in validation and test data, instead of refusing them
    #[arg(long)]
    #[serde(skip)]
    pub skip_invalid_size_inputs_valid_test: bool,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self {
            max_tokens: None,
            batch_size: None,
            required_batch_size_multiple: 8,
            skip_invalid_size_inputs_valid_test: false,
        }
    }
}

impl BatchOptions {
    /// fairseq's size of a batch for decoding, when no flag gives one.
    const DEFAULT_MAX_TOKENS: usize = 12_000;

    /// Fails if a size is 0.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        check_positive("max_tokens", self.max_tokens)?;
        check_positive("batch_size", self.batch_size)?;
        check_positive("required_batch_size_multiple", [self.required_batch_size_multiple])
    }

    /// Whether a flag gives the size.
    #[doc(hidden)]
    pub fn is_sized(&self) -> bool {
        self.max_tokens.or(self.batch_size).is_some()
    }

    /// The limits on a batch.
    pub fn limits(&self) -> BatchLimits {
        let default = (!self.is_sized()).then_some(Self::DEFAULT_MAX_TOKENS);
        BatchLimits::new(
            self.max_tokens.or(default),
            self.batch_size,
            self.required_batch_size_multiple,
        )
    }

    /// What becomes of an overlong sentence outside the training data.
    pub fn overlong(&self) -> Overlong {
        if self.skip_invalid_size_inputs_valid_test { Overlong::Skip } else { Overlong::Refuse }
    }
}
