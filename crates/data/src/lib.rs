//! Text, dictionaries, indexed datasets and batching, in fairseq's formats and order, and [`music`].
//!
//! ```
//! use ferroseq_data::{Dictionary, EOS, UNK};
//!
//! let dictionary = Dictionary::parse("the 9\ncat 4\n", "dict.txt")?;
//! assert_eq!(dictionary.encode("the dog"), [4, UNK, EOS]);
//! # Ok::<(), ferroseq_data::InputError>(())
//! ```

mod caller;
mod corpus;
mod error;
mod io;
mod metrics;
pub mod music;
mod random;
mod sides;
#[doc(hidden)]
pub mod speech;
mod text;

pub use corpus::{
    BatchLimits, Batches, DataFolder, Dataset, Overlong, ParallelCorpus, PreprocessOptions,
    preprocess,
};
pub use error::{ErrorKind, InputError, Result};
pub use metrics::{Bleu, BleuTokens, Chrf, Confusion, SacreBleu};
pub use random::shuffle;
pub use sides::Sides;
pub use text::{
    BOS, Dictionary, EOS, Lines, PAD, SubwordKind, SubwordLearningOptions, SubwordMarks, Tokenizer,
    TokenizerOptions, UNK, WordKind, words,
};

// For ferroseq's other crates.
#[doc(hidden)]
pub use {
    caller::{Caller, advance_progress, check_cancelled, has_caller, set_caller, start_progress},
    corpus::{
        CandidateSampler, Candidates, KeptText, LengthLimits, Mixture, Tags, Vocabulary,
        VocabularyEdits, describe_folder, preprocess_for, without_padding,
    },
    io::{
        AtomicFile, EventFile, check_mapped_files, checksum, create_folder, map_file, rejoin_paths,
        table_cell,
    },
    metrics::{
        AVERAGES, Candidate, ClassScores, Metric, Prediction, RankingScores, RegressionScores,
        Resampled, paired_bootstrap, warn_of_unsplit_script,
    },
    random::Draws,
    text::{
        NormalForms, PretrainedTokenizer, SentenceSplitter, SubwordSampler, SubwordSampling,
        TOKENIZER_FILES, TokenizerClass, append_sentence, language_pairs, read_json,
        split_typed_tag, unknown_language, without_line_ends,
    },
};
