//! Text, dictionaries, indexed datasets and batching, in fairseq's formats and order, and [`music`].
//!
//! ```
//! use ferroseq_data::{Dictionary, EOS, UNK};
//!
//! let dictionary = Dictionary::parse("the 9\ncat 4\n", "dict.txt")?;
//! assert_eq!(dictionary.encode("the dog"), [4, UNK, EOS]);
//! # Ok::<(), ferroseq_data::InputError>(())
//! ```

mod batching;
mod bleu;
mod checksum;
mod chrf;
mod class_scores;
mod data_folder;
mod description;
mod detokenize;
mod dictionary;
mod error;
mod event_file;
mod files;
mod indexed;
pub mod music;
mod parallel_corpus;
mod preprocess;
mod protobuf;
mod random;
mod sacrebleu;
mod sides;
mod table;
mod text;
mod tokenize;

pub use batching::{BatchLimits, Batches};
pub use bleu::Bleu;
pub use chrf::Chrf;
pub use data_folder::DataFolder;
pub use detokenize::SubwordMarks;
pub use dictionary::{BOS, Dictionary, EOS, PAD, UNK};
pub use error::{ErrorKind, InputError, Result};
pub use indexed::Dataset;
pub use parallel_corpus::{Overlong, ParallelCorpus};
pub use preprocess::{PreprocessOptions, preprocess};
pub use random::shuffle;
pub use sacrebleu::{BleuTokens, SacreBleu};
pub use sides::Sides;
pub use text::{Lines, words};
pub use tokenize::{SubwordKind, SubwordLearningOptions, Tokenizer, TokenizerOptions, WordKind};

// For ferroseq's other crates.
#[doc(hidden)]
pub use {
    checksum::checksum,
    class_scores::{AVERAGES, ClassScores, Prediction},
    description::describe_folder,
    event_file::EventFile,
    files::{AtomicFile, create_folder, map_file},
    parallel_corpus::{LengthLimits, without_padding},
};
