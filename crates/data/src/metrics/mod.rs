//! Scores of translations and of classifiers.

mod bleu;
mod bootstrap;
mod chrf;
mod class_scores;
mod confusion;
mod ngrams;
mod ranking;
mod regression;
mod sacrebleu;

pub use bleu::Bleu;
pub use bootstrap::{Metric, Resampled, paired_bootstrap};
pub use chrf::Chrf;
pub use class_scores::{AVERAGES, ClassScores, Prediction};
pub use confusion::Confusion;
pub use ranking::{Candidate, RankingScores};
pub use regression::RegressionScores;
pub use sacrebleu::{BleuTokens, SacreBleu, warn_of_unsplit_script};
