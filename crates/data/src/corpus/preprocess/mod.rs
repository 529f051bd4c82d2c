//! From text to dictionaries and indexed datasets.

mod binarize;
mod cleaning;
mod corpus;
mod dictionaries;
mod headings;
mod inputs;
mod options;
mod outputs;
mod pair_columns;
mod pair_table;
mod pipeline;
mod raw_text;
mod scan;
mod split_files;
mod tokenizers;
mod vocabulary;
mod workspace;

pub use options::PreprocessOptions;
pub use pipeline::{preprocess, preprocess_for};
pub use vocabulary::{Vocabulary, VocabularyEdits};
