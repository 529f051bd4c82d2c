//! What validation reports of whole songs or lines, each score with that of the best constant guess.

use std::collections::BTreeMap;

use ferroseq_data::{
    AVERAGES, Candidate, ClassScores, Prediction, RankingScores, RegressionScores,
};
use ferroseq_model::Resolver;

use super::head_loss::HeadLoss;
use crate::Result;
use crate::logging::entry;

/// An example's row in an outcome: its logits, its truth, and perhaps the number of its group.
pub(super) struct Row<'a> {
    pub(super) logits: &'a [f32],
    pub(super) truth: &'a [f32],
    group: Option<u32>,
}

impl<'a> Row<'a> {
    pub(super) fn join(logits: Vec<f32>, truth: Vec<f32>, group: Option<u32>) -> Vec<f32> {
        logits.into_iter().chain(truth).chain(group.map(f32::from_bits)).collect()
    }

    pub(super) fn split(row: &'a [f32], classes: usize) -> Self {
        let group = row.get(2 * classes).map(|group| group.to_bits());
        Self { logits: &row[..classes], truth: &row[classes..2 * classes], group }
    }

    pub(super) fn predictions(&self, loss: &HeadLoss) -> Vec<Prediction> {
        let chosen = loss.classes.chosen(self.logits);
        let scores = loss.classes.probabilities(self.logits);
        let of_class = |class: usize| Prediction {
            score: scores[class],
            chosen: chosen.contains(&class),
            truth: self.truth[class] > 0.0,
        };
        (0..scores.len()).map(of_class).collect()
    }
}

pub(super) fn is_right(example: &[Prediction]) -> bool {
    example.iter().all(|class| class.chosen == class.truth)
}

pub(super) fn class_scores(rows: &[Row<'_>], loss: &HeadLoss) -> Vec<(String, f64)> {
    let mut examples: Vec<_> = rows.iter().map(|row| row.predictions(loss)).collect();
    let scores = ClassScores::of(&examples);
    let mut values = Vec::new();
    let mut add = |name: &str, ending: &str, scores: [f64; 4]| {
        for (average, score) in AVERAGES.iter().zip(scores) {
            values.push(entry(&format!("{name}_{average}{ending}"), score, 4));
        }
    };
    add("roc_auc_score", "", scores.roc_auc);
    add("f1_score", "", scores.f1);

    // The commonest label or, where an example has several, the commonest set of them.
    let mut counts: BTreeMap<Vec<bool>, usize> = BTreeMap::new();
    for example in &examples {
        *counts.entry(example.iter().map(|class| class.truth).collect()).or_default() += 1;
    }
    let (commonest, count) = counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or_default();
    for example in &mut examples {
        example.iter_mut().zip(&commonest).for_each(|(class, &chosen)| class.chosen = chosen);
    }
    add("f1_score", "_baseline", ClassScores::of(&examples).f1);
    values.push(entry("accuracy_baseline", 100.0 * count as f64 / examples.len() as f64, 1));
    values
}

/// With several targets, each score is there for each of them. They are not rounded, since they may be tiny.
pub(super) fn regression_scores(rows: &[Row<'_>], loss: &HeadLoss) -> Vec<(String, f64)> {
    let mut values = Vec::new();
    for target in 0..loss.count {
        let pairs: Vec<_> =
            rows.iter().map(|row| (row.logits[target].into(), row.truth[target].into())).collect();
        let scores = RegressionScores::of(&pairs);
        let key = |name: &str| {
            if loss.count > 1 { loss.classes.key(name, target) } else { name.to_owned() }
        };
        values.extend([
            (key("mse"), scores.mse),
            (key("mse") + "_baseline", scores.baseline_mse),
            (key("mae"), scores.mae),
            (key("mae") + "_baseline", scores.baseline_mae),
            entry(&key("r2"), scores.r2, 4),
            entry(&key("pearson"), scores.pearson, 4),
        ]);
    }
    values
}

/// How groups of candidates are scored.
pub(super) struct Ranking {
    /// The class of the right answers.
    pub(super) positive: usize,
    cuts: Vec<usize>,
}

impl Ranking {
    pub(super) fn read(reader: &mut Resolver, loss: &HeadLoss) -> Result<Self> {
        let label = reader.value("positive_label", "1".to_owned())?;
        let positive = (loss.classes.find(&label, loss.count))
            .map_err(|cause| Resolver::invalid("positive_label", &label, &cause))?;
        let text = reader.value("hits_at", "1,5,10,15,20,25".to_owned())?;
        let cut = |cut: &str| cut.trim().parse().ok().filter(|&cut| cut > 0);
        let mut cuts: Vec<usize> =
            (text.split(',').map(cut).collect::<Option<_>>()).ok_or_else(|| {
                Resolver::invalid("hits_at", &text, "give ranks from 1, as in 1,5,10")
            })?;
        cuts.sort_unstable();
        cuts.dedup();
        Ok(Self { positive, cuts })
    }

    /// The baseline is a random order.
    pub(super) fn scores(&self, rows: &[Row<'_>], loss: &HeadLoss) -> Vec<(String, f64)> {
        let mut groups: BTreeMap<Option<u32>, Vec<Candidate>> = BTreeMap::new();
        for row in rows {
            groups.entry(row.group).or_default().push(Candidate {
                score: loss.classes.log_probabilities(row.logits)[self.positive],
                is_right: row.truth[self.positive] > 0.0,
            });
        }
        let groups: Vec<_> = groups.into_values().collect();
        let scores = RankingScores::of(&groups, &self.cuts);
        let chance = RankingScores::by_chance(&groups, &self.cuts);
        let mut values = vec![entry("map", scores.map, 4), entry("map_baseline", chance.map, 4)];
        for (index, cut) in self.cuts.iter().enumerate() {
            values.push(entry(&format!("hits@{cut}"), scores.hits[index], 4));
            values.push(entry(&format!("hits@{cut}_baseline"), chance.hits[index], 4));
        }
        values
    }
}
