//! Settings as they are stored, and how typed configurations are read from them.

mod architecture_options;
mod generation;
mod lora;
mod positions;
mod resolver;
mod settings;
mod tagging;

pub use architecture_options::ArchitectureOptions;
pub(crate) use generation::{Generation, Stopping};
pub(crate) use lora::Lora;
pub(crate) use positions::{PositionStyle, marian_sinusoids};
pub use resolver::Resolver;
pub use settings::Settings;
pub(crate) use tagging::TRANSFORMERS_TYPE;
pub use tagging::{MULTILINGUAL_TASK, Tagging};
