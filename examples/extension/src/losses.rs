//! Two losses for the built-in transformer, in ordinary candle.

use ferroseq::candle::{D, Result, Tensor};
use ferroseq::train::{Criterion, Decoded};
use serde::{Deserialize, Serialize};

/// The logits, and the logarithm of each token's softmax denominator.
fn logits(decoded: Decoded<'_>) -> Result<(Tensor, Tensor)> {
    let logits = decoded.states.matmul(&decoded.output_weight.t()?)?;
    let log_sums = logits.log_sum_exp(D::Minus1)?;
    Ok((logits, log_sums))
}

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct ZLoss {
    /// The weight of the squared logarithm of the softmax's denominator
    #[arg(long, default_value_t = 1e-4)]
    z_loss: f64,
}

impl Criterion for ZLoss {
    fn loss(&self, decoded: Decoded<'_>) -> Result<Tensor> {
        logits(decoded)?.1.sqr()?.sum_all()? * self.z_loss
    }
}

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Focal {
    /// How much less a token counts the likelier it already is
    #[arg(long, default_value_t = 2)]
    focal_gamma: u8,
}

impl Criterion for Focal {
    fn loss(&self, decoded: Decoded<'_>) -> Result<Tensor> {
        let (logits, log_sums) = logits(decoded)?;
        let targets = Tensor::new(decoded.targets.concat(), logits.device())?.unsqueeze(1)?;
        let surprise = (log_sums - logits.gather(&targets, 1)?.squeeze(1)?)?;
        let doubt = (1.0 - surprise.neg()?.exp()?)?;
        (0..self.focal_gamma).try_fold(surprise, |loss, _| loss * &doubt)?.sum_all()
    }

    fn cross_entropy_weight(&self) -> f32 {
        0.0
    }
}
