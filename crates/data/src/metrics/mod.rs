//! Scores of translations and of classifiers.

mod bleu;
mod chrf;
mod class_scores;
mod ngrams;
mod sacrebleu;

pub use bleu::Bleu;
pub use chrf::Chrf;
pub use class_scores::{AVERAGES, ClassScores, Prediction};
pub use sacrebleu::{BleuTokens, SacreBleu, warn_of_unsplit_script};
