//! Lion (Chen et al., 2023): every weight moves by the same amount, against its smoothed gradient.

use ferroseq::model::Role;
use ferroseq::train::{Optimizer, Result, Step};
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Lion {
    /// How much of the direction comes from the momentum
    #[arg(long, default_value_t = 0.9)]
    lion_beta1: f64,
    /// How much of the momentum is kept at each step
    #[arg(long, default_value_t = 0.99)]
    lion_beta2: f64,
    // ferroseq has a flag of this name already, and hands its value over.
    /// Decoupled weight decay, of all but the vectors
    #[arg(long, default_value_t = 0.0)]
    weight_decay: f64,
}

impl Optimizer for Lion {
    fn slots(&self) -> &[&str] {
        &["momentum"]
    }

    fn step(&mut self, step: &Step<'_>) -> Result<()> {
        for weight in step.weights() {
            let gradient = weight.gradient()?;
            let momentum = weight.slot("momentum")?;
            let blend = |beta: f64| (&momentum * beta)? + (&gradient * (1.0 - beta))?;

            let decay = if weight.role() == Role::Vector { 0.0 } else { self.weight_decay };
            let decayed = (weight.value()? * (1.0 - step.learning_rate * decay))?;
            let change = (blend(self.lion_beta1)?.sign()? * step.learning_rate)?;
            weight.set_value(&(decayed - change)?)?;
            weight.set_slot("momentum", &blend(self.lion_beta2)?)?;
        }
        Ok(())
    }
}
