//! Model files: our checkpoints and exports, fairseq's `.pt`, and Transformers' folders.
//! Nothing here knows a family.

mod adapters;
mod checkpoint;
mod contents;
mod description;
mod ema;
mod export;
mod guards;
mod hub;
pub(crate) mod int8;
mod languages;
mod loading;
mod model_file;
pub(crate) mod native;
mod new_words;
mod options;
mod state;
mod stored;
pub(crate) mod torch;
pub(crate) mod transformers;
mod vectors;

pub use checkpoint::Checkpoint;
pub(crate) use contents::{HEADS, OUTPUT, OUTPUT_BIAS, TABLES, is_weight, slot_prefix};
pub use description::{DICTIONARY_ROLES, Description, label_role};
pub use ema::EmaChoice;
pub(crate) use ema::is_of_ema;
pub use export::{ExportFormat, ExportType};
pub use guards::{Writes, output_path};
pub use languages::{LanguageOptions, ManyLanguageOptions};
pub use model_file::{ModelFile, resolve_checkpoint};
pub use options::ModelOptions;
pub use state::{
    AdamState, LossScale, MicroBatchLimit, OptimizerState, Patience, RunningMean, TrainingState,
};
pub(crate) use stored::{LazyTensor, LazyTensors};
pub(crate) use vectors::CENTRES;
pub use vectors::{FEATURES, VectorFile, save_vectors};
