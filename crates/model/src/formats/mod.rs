//! Model files: our checkpoints and exports, and fairseq's `.pt`. Nothing here knows a family.

mod checkpoint;
mod contents;
mod description;
mod ema;
mod export;
mod guards;
pub(crate) mod int8;
mod loading;
mod model_file;
pub(crate) mod native;
mod new_words;
mod options;
mod state;
mod stored;
pub(crate) mod torch;

pub use checkpoint::Checkpoint;
pub(crate) use contents::{HEADS, is_weight, slot_prefix};
pub use description::{DICTIONARY_ROLES, Description};
pub use ema::EmaChoice;
pub(crate) use ema::is_of_ema;
pub use export::{ExportFormat, ExportType};
pub use guards::{Writes, output_path};
pub use model_file::{ModelFile, resolve_checkpoint};
pub use options::{LanguageOptions, ModelOptions};
pub use state::{
    AdamState, LossScale, MicroBatchLimit, OptimizerState, Patience, RunningMean, TrainingState,
};
pub(crate) use stored::{LazyTensor, LazyTensors};
