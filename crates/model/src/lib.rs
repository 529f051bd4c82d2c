//! Model families, their weights and their files, and beam search.
//!
//! A model is only a structure. It declares its weights in a [`Layout`], which gives their number
//! before any memory is taken, and reads them from the [`Parameters`] that each call is given.
//!
//! ```
//! use ferroseq_model::{Layout, Settings, Transformer, TransformerConfig};
//!
//! let mut settings = Settings::default();
//! settings.set("arch", "transformer_iwslt_de_en");
//! let mut layout = Layout::default();
//! Transformer::new(TransformerConfig::from_settings(&settings)?, [8848, 6632], &mut layout)?;
//! assert_eq!(layout.count(), 42_864_640);
//! # Ok::<(), ferroseq_model::Error>(())
//! ```

mod config;
mod device;
mod error;
mod families;
mod formats;
mod layers;
mod search;
mod translation;
mod weights;

pub use config::{ArchitectureOptions, Resolver, Settings};
pub use device::{Compute, ComputeOptions, ComputeType};
pub use error::{Error, Result};
pub use families::musicbert::{
    EncoderTape, Infill, MusicBert, MusicBertConfig, MusicBertInference, OctupleBatch, Targets,
};
pub use families::transformer::{PairBatch, Transformer, TransformerConfig, TransformerTape};
pub use families::{Export, Families, Family, average, export};
pub use ferroseq_data::ErrorKind;
pub use ferroseq_kernels::{DropoutSeed, OutputLoss, Parameter, add_column_sums};
pub use formats::{
    DICTIONARY_ROLES, Description, EmaChoice, ExportFormat, ExportType, LanguageOptions,
    ManyLanguageOptions, ModelFile, ModelOptions, TrainingState,
};
pub use layers::Pass;
pub use search::{
    Decoder, DecoderStep, Ensemble, Hypothesis, Prefix, Request, SearchOptions, Seq2Seq, Sources,
};
pub use translation::{Translator, UnknownWordOptions};
pub use weights::{Autograd, Bridged, Layout, Parameters, Purpose, Role, Weight, WeightId};

// For ferroseq's other crates. These may change in any release.
#[doc(hidden)]
pub use {
    config::{MULTILINGUAL_TASK, Tagging},
    device::{Deviation, KernelCheck, Timing, Work, format_bytes},
    families::hubert::{
        Centres, Hubert, HubertConfig, HubertInference, HubertKind, KMeans, Objective,
        PredictionSums, Predictions, RECOGNIZERS, SpeechBatch, SpeechInput, label_names,
        refuse_recognition,
    },
    families::musicbert::{HeadType, MusicBertFamily, TargetScale},
    families::transformer::TransformerFamily,
    formats::{
        AdamState, Checkpoint, FEATURES, LossScale, MicroBatchLimit, OptimizerState, Patience,
        RunningMean, VectorFile, Writes, label_role, output_path, resolve_checkpoint, save_vectors,
    },
    translation::{
        Glossary, Input, LongLines, PlainTextOptions, Shard, SharedModels, Shortfalls,
        TranslateOptions, Translation,
    },
    weights::Budget,
};

/// The old name of [`MusicBertInference`].
#[deprecated(note = "renamed to `MusicBertInference`")]
pub type Listener = MusicBertInference;

/// The old name of [`Infill`].
#[deprecated(note = "renamed to `Infill`")]
pub type Rewrite = Infill;

/// The old name of [`DropoutSeed`].
#[deprecated(note = "renamed to `DropoutSeed`")]
pub type Noise = DropoutSeed;
