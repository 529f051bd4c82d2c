//! Scores of predicted numbers.

/// Those of one target, over a whole split. What is undefined, since nothing varies, is NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RegressionScores {
    /// The mean squared error.
    pub mse: f64,
    /// The mean absolute error.
    pub mae: f64,
    /// The share of the variance that is explained.
    pub r2: f64,
    /// Pearson's correlation.
    pub pearson: f64,
    /// The mean squared error of always guessing the split's mean.
    pub baseline_mse: f64,
    /// That guess's mean absolute error.
    pub baseline_mae: f64,
}

impl RegressionScores {
    /// Takes pairs of a prediction and the truth.
    pub fn of(pairs: &[(f64, f64)]) -> Self {
        let mean = |term: &dyn Fn(f64, f64) -> f64| {
            pairs.iter().map(|&(guess, truth)| term(guess, truth)).sum::<f64>() / pairs.len() as f64
        };
        let mean_guess = mean(&|guess, _| guess);
        let mean_truth = mean(&|_, truth| truth);
        let mse = mean(&|guess, truth| (guess - truth).powi(2));
        let variance = mean(&|_, truth| (truth - mean_truth).powi(2));
        let covariance = mean(&|guess, truth| (guess - mean_guess) * (truth - mean_truth));
        let spread = (variance * mean(&|guess, _| (guess - mean_guess).powi(2))).sqrt();
        Self {
            mse,
            mae: mean(&|guess, truth| (guess - truth).abs()),
            r2: if variance > 0.0 { 1.0 - mse / variance } else { f64::NAN },
            pearson: covariance / spread,
            baseline_mse: variance,
            baseline_mae: mean(&|_, truth| (truth - mean_truth).abs()),
        }
    }
}

#[test]
fn the_scores_are_those_worked_out_by_hand() {
    let scores = RegressionScores::of(&[(1.0, 0.0), (1.0, 2.0), (3.0, 2.0), (3.0, 4.0)]);
    assert_eq!([scores.mse, scores.mae, scores.r2], [1.0, 1.0, 0.5]);
    assert_eq!([scores.baseline_mse, scores.baseline_mae], [2.0, 1.0]);
    assert!((scores.pearson - 0.5f64.sqrt()).abs() < 1e-12);
}
