//! Each of ferroseq's commands as a struct of its options and a `run`, with the command's own checks
//! and its guards against overwriting. Training is [`ferroseq_train::RunSpec`], and preprocessing is
//! [`ferroseq_data::preprocess`].
//!
//! Nothing here prints. Messages go to the `log` crate, and results to an [`Output`].

mod embed;
mod limits;
mod loaded;
mod messages;
mod models;
mod music;
mod output;
mod speech;
mod text;
mod threads;
mod translation;

pub use limits::PositionLimits;
pub use models::{Average, Export, Inspect, Validate};
pub use output::Output;
pub use translation::{DecodingOptions, Generate};

// For ferroseq's other crates. These may change in any release.
#[doc(hidden)]
pub use {
    embed::{Embed, Embedding},
    loaded::{Load, LoadedModel, LoadedTranslation, ScorePairs, TranslateLines},
    messages::{is_shown, prefix_of},
    music::{Classify, ClassifyMusic, Fill, FillMusic, LoadedMusic, Midi, Pooling, save_notes},
    speech::{LoadedSpeech, Speech},
    text::{Preprocess, Score, Scores, Tokenizer},
    threads::{cannot_start_threads, threads_asked_for},
    translation::{Direction, Interactive, Translate},
};
