//! From an update's sums to the log's keys, by fairseq's rules.

use std::f64::consts::LN_2;

use ferroseq_model::PredictionSums;

use super::options::Options;
use super::plan::Row;
use crate::logging::entry;
use crate::{Counts, Meters, Outcome, Totals};

const PENALTY: &str = "loss_features_pen";
/// In a key, the masked frames and the others.
const LETTERS: [char; 2] = ['m', 'u'];

pub(super) struct Losses<'a> {
    pub(super) options: &'a Options,
    pub(super) sets: usize,
}

impl Losses<'_> {
    /// The size of some `rows`. The outcome's one row counts their masked frames and their others.
    pub(super) fn outcome(&self, rows: &[Row]) -> Outcome {
        let frames =
            [0, 1].map(|index| rows.iter().map(|row| row.predicted[index].len()).sum::<usize>());
        let weighted =
            frames.iter().zip(self.options.loss.terms).filter(|(_, term)| term.weight > 0.0);
        let sample_size = weighted.map(|(count, _)| count).sum();
        Outcome {
            counts: Counts::new(sample_size, rows.len(), sample_size),
            rows: vec![frames.map(|count| count as f32).into()],
        }
    }

    /// Each measured term's index with each set, and the ending of their keys.
    fn measured(&self) -> impl Iterator<Item = (usize, usize, String)> {
        let terms = (0..2).filter(|&index| self.options.loss.terms[index].is_measured);
        terms.flat_map(|index| {
            (0..self.sets).map(move |set| (index, set, format!("{}_{set}", LETTERS[index])))
        })
    }

    /// `loss` is weighted by the sample size, and all else is a plain mean of updates or batches.
    pub(super) fn measure(&self, totals: &Totals, meters: &mut Meters) {
        let sample_size = totals.counts.sample_size as f64;
        let mut add_ratio = |name: &str, sum: f64, count: f64| {
            if count > 0.0 {
                meters.add(name, sum / count, 1.0)
            } else {
                meters.add(name, 0.0, 0.0)
            }
        };
        let penalty = f64::from(totals.sums[0]);
        add_ratio(PENALTY, penalty / LN_2, sample_size);
        let sums = PredictionSums::read(&totals.sums[1..]);
        let mut loss = penalty;
        for (index, set, ending) in self.measured() {
            let own = sums[index * self.sets + set];
            let frames: f64 = totals.rows.iter().map(|row| f64::from(row[index])).sum();
            loss += self.options.loss.terms[index].weight * own.loss;
            add_ratio(
                &format!("loss_{ending}"),
                own.loss / LN_2,
                if self.options.fixes_faults { frames } else { sample_size },
            );
            add_ratio(&format!("count_{ending}"), frames, 1.0);
            add_ratio(&format!("correct_{ending}"), own.correct, frames);
        }
        meters.add("loss", loss / LN_2, sample_size);
    }

    pub(super) fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let of_each = |kind: &'static str, decimals| {
            self.measured()
                .map(move |(.., ending)| meters.entry(&format!("{kind}_{ending}"), decimals))
        };
        let mut values = vec![meters.entry("loss", 3), entry("ppl", meters.mean("loss").exp2(), 2)];
        values.extend(of_each("count", 3).chain(of_each("loss", 3)));
        if self.options.loss.penalty_weight > 0.0 {
            values.push(meters.entry(PENALTY, 3));
        }
        values.extend(of_each("correct", 6));
        values
    }
}
