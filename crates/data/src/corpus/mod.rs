//! Binarised text: making it, the folder that holds it, its sentence pairs and their batches.

mod batching;
mod candidates;
mod data_folder;
mod description;
mod file_names;
mod indexed;
mod kept_text;
mod parallel_corpus;
mod preprocess;

pub use batching::{BatchLimits, Batches};
pub use candidates::{CandidateSampler, Candidates};
pub use data_folder::DataFolder;
pub use description::describe_folder;
pub use indexed::Dataset;
pub use kept_text::KeptText;
pub use parallel_corpus::{LengthLimits, Overlong, ParallelCorpus, without_padding};
pub use preprocess::{PreprocessOptions, preprocess};
