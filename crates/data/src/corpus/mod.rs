//! Binarised text: making it, the folder that holds it, its sentence pairs and their batches.

mod batching;
mod candidates;
mod data_folder;
mod description;
mod file_names;
mod indexed;
mod kept_text;
mod mixture;
mod parallel_corpus;
mod preprocess;
mod tags;

pub use batching::{BatchLimits, Batches};
pub use candidates::{CandidateSampler, Candidates};
pub use data_folder::DataFolder;
pub use description::describe_folder;
pub use indexed::Dataset;
pub use kept_text::KeptText;
pub use mixture::Mixture;
pub use parallel_corpus::{LengthLimits, Overlong, ParallelCorpus, without_padding};
pub use preprocess::{PreprocessOptions, Vocabulary, VocabularyEdits, preprocess, preprocess_for};
pub use tags::Tags;
