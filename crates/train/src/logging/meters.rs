//! The running sums behind the log's records.

use std::collections::BTreeMap;

use ferroseq_model::RunningMean;

/// Weighted means by name.
#[derive(Debug, Clone, Default)]
pub struct Meters {
    pub(crate) averages: BTreeMap<String, RunningMean>,
    pub(super) rows: Option<Vec<Vec<f32>>>,
    /// The mean of a name under which nothing was ever added.
    pub(super) absent: f64,
}

impl Meters {
    pub(crate) fn restored(averages: BTreeMap<String, RunningMean>) -> Self {
        Self { averages, ..Self::default() }
    }

    pub(crate) fn for_validation() -> Self {
        Self { rows: Some(Vec::new()), ..Self::default() }
    }

    /// In validation, the rows of every batch's outcome.
    pub fn rows(&self) -> Option<&[Vec<f32>]> {
        self.rows.as_deref()
    }

    /// Adds values that have this `sum`, and together this `weight`.
    pub fn add(&mut self, name: &str, sum: f64, weight: f64) {
        let average = self.averages.entry(name.to_owned()).or_default();
        average.sum += sum;
        average.weight += weight;
    }

    /// The mean of what was added under `name`, or 0 of nothing.
    pub fn mean(&self, name: &str) -> f64 {
        self.averages.get(name).map_or(self.absent, RunningMean::mean)
    }

    /// That mean, rounded for the log, with its name.
    pub fn entry(&self, name: &str, decimals: usize) -> (String, f64) {
        entry(name, self.mean(name), decimals)
    }
}

/// A value for the log, rounded as Python rounds.
pub(crate) fn entry(name: &str, value: f64, decimals: usize) -> (String, f64) {
    (name.to_owned(), format!("{value:.decimals$}").parse().unwrap_or(value))
}
