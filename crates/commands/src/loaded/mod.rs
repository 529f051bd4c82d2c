//! A model that stays loaded between jobs, for a caller such as Python. Each job takes the flags of
//! its command, less those that name the model and the device.

mod model;
mod translation;
mod weights;

pub use model::{Load, LoadedModel};
pub use translation::{LoadedTranslation, ScorePairs, TranslateLines};
