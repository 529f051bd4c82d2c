//! From gradients to new weights: optimisers, the learning rate, loss scaling and the weights' average.

pub(crate) mod adam;
mod ema;
mod loss_scaler;
pub(crate) mod muon;
mod optimizer;
mod schedule;
mod updater;

pub(crate) use ema::Ema;
pub(crate) use loss_scaler::LossScaler;
pub use optimizer::{Optimizer, Step, StepWeight};
pub(crate) use schedule::Schedule;
pub(crate) use updater::Updater;
