//! From gradients to new weights: optimisers, the learning rate and loss scaling.

pub(crate) mod adam;
mod loss_scaler;
mod optimizer;
mod schedule;
mod updater;

pub(crate) use loss_scaler::LossScaler;
pub use optimizer::{Optimizer, Step, StepWeight};
pub(crate) use schedule::Schedule;
pub(crate) use updater::Updater;
