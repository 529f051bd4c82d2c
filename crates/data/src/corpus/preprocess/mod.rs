//! From text to dictionaries and indexed datasets.

mod binarize;
mod headings;
mod inputs;
mod options;
mod outputs;
mod pair_columns;
mod pair_table;
mod pipeline;
mod raw_text;
mod scan;
mod tokenizers;
mod workspace;

pub use options::PreprocessOptions;
pub use pipeline::preprocess;
