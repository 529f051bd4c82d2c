//! The meters and the speed of a window of batches.

use std::time::Instant;

use super::{Meters, entry};
use crate::{Task, Totals};

/// The meters of an epoch, a logging interval or a validation, and its speed. After a restart the meters
/// go on, but the speed is that of this process alone.
#[derive(Debug)]
pub(crate) struct Window {
    pub(crate) meters: Meters,
    started: Instant,
    tokens: usize,
    steps: usize,
    /// The time spent in updates, without validation and saving.
    pub(crate) busy_seconds: f64,
}

impl Window {
    pub(crate) fn new(meters: Meters) -> Self {
        Self { meters, started: Instant::now(), tokens: 0, steps: 0, busy_seconds: 0.0 }
    }

    pub(crate) fn add(&mut self, task: &dyn Task, totals: &Totals) {
        task.measure(totals, &mut self.meters);
        self.meters.add("wpb", totals.counts.tokens as f64, 1.0);
        self.meters.add("bsz", totals.counts.sentences as f64, 1.0);
        if let Some(rows) = &mut self.meters.rows {
            rows.extend_from_slice(&totals.rows);
        }
        self.tokens += totals.counts.tokens;
        self.steps += 1;
    }

    /// Turns the means for each batch into totals, as fairseq-validate prints them.
    pub(crate) fn count_as_one_batch(&mut self) {
        for (name, average) in &mut self.meters.averages {
            if ["wpb", "bsz", "total", "n_correct"].contains(&&**name) {
                average.weight = 1.0;
            }
        }
    }

    fn per_second(&self, count: usize) -> f64 {
        count as f64 / self.started.elapsed().as_secs_f64().max(1e-9)
    }

    pub(crate) fn tokens_per_second(&self) -> f64 {
        self.per_second(self.tokens)
    }

    /// The values that training and validation records share, in fairseq's order.
    pub(crate) fn report(&self, task: &dyn Task, is_training: bool) -> Vec<(String, f64)> {
        let mut values = task.report(&self.meters);
        values.push(entry("wps", self.tokens_per_second(), 1));
        values.extend(is_training.then(|| entry("ups", self.per_second(self.steps), 2)));
        values.extend(["wpb", "bsz"].map(|name| self.meters.entry(name, 1)));
        values
    }
}
