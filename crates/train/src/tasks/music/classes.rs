//! A classifier's classes, and what its logits say about them.

use ferroseq_data::{Dictionary, UNK};
use ferroseq_model::ModelFile;

use crate::Result;

pub(super) const SINGLE_LABEL: &str = "sentence_prediction";
pub(super) const MULTILABEL: &str = "sentence_prediction_multilabel";
/// The role under which the labels are stored in a model file.
pub(super) const LABELS: &str = "label";
/// Class 0 has this id in a dictionary of labels.
pub(super) const FIRST_CLASS: u32 = UNK + 1;

/// The names of some classes, and whether an example has one of them or any number.
#[derive(Debug, Clone)]
pub struct Classes {
    pub(super) labels: Option<Dictionary>,
    pub(super) is_multilabel: bool,
}

impl Classes {
    /// Those of a fine-tuned model. A `.pt` holds no names, so they may be given as `labels`.
    pub fn of_file(file: &ModelFile, labels: Option<Dictionary>) -> Result<Self> {
        let description = file.description();
        let is_multilabel = description.task() == Some(MULTILABEL);
        Ok(Self {
            labels: labels.or_else(|| description.dictionaries.get(LABELS).cloned()),
            is_multilabel,
        })
    }

    /// A class's label, or else its number.
    pub fn name(&self, class: usize) -> String {
        let id = FIRST_CLASS + class as u32;
        let labels = self.labels.as_ref().filter(|labels| (id as usize) < labels.size());
        labels.map_or_else(|| class.to_string(), |labels| labels.symbol(id).to_owned())
    }

    /// The classes that `logits` choose.
    pub fn chosen(&self, logits: &[f32]) -> Vec<usize> {
        let classes = 0..logits.len();
        if self.is_multilabel {
            classes.filter(|&class| logits[class] > 0.0).collect()
        } else {
            classes.rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).into_iter().collect()
        }
    }

    /// The natural logarithm of each class's probability.
    fn log_probabilities(&self, logits: &[f32]) -> Vec<f64> {
        let logits = logits.iter().copied().map(f64::from);
        if self.is_multilabel {
            return logits.map(|logit| logit.min(0.0) - (-logit.abs()).exp().ln_1p()).collect();
        }
        let largest = logits.clone().fold(f64::NEG_INFINITY, f64::max);
        let normalizer =
            largest + logits.clone().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
        logits.map(|logit| logit - normalizer).collect()
    }

    /// Each class's probability.
    pub fn probabilities(&self, logits: &[f32]) -> Vec<f32> {
        self.log_probabilities(logits).into_iter().map(|logarithm| logarithm.exp() as f32).collect()
    }

    /// The cross-entropy in nats, where `truth` is 1 for each right class and else 0.
    pub(super) fn loss(&self, logits: &[f32], truth: &[f32]) -> f64 {
        let terms = self.log_probabilities(logits).into_iter().zip(logits).zip(truth);
        let term = |((logarithm, &logit), &truth): ((f64, &f32), &f32)| match (
            truth > 0.0,
            self.is_multilabel,
        ) {
            (true, _) => -logarithm,
            (false, true) => f64::from(logit) - logarithm,
            (false, false) => 0.0,
        };
        terms.map(term).sum()
    }

    /// The gradient of R-Drop's loss in the `own` logits of one pass, given the `other`'s. The two KL
    /// divergences add up to Σ (p - q) (own - other), for a softmax and for sigmoids alike.
    pub(super) fn rdrop_gradient(
        &self,
        own: &[f32],
        other: &[f32],
        truth: &[f32],
        alpha: f32,
    ) -> Vec<f32> {
        let [p, q] = [own, other].map(|logits| self.probabilities(logits));
        let gap = |class: usize| own[class] - other[class];
        let mean_gap: f32 = (0..own.len()).map(|class| p[class] * gap(class)).sum();
        let slope = |class: usize| {
            let mean_gap = if self.is_multilabel { p[class] * gap(class) } else { mean_gap };
            let of_divergences = p[class] * (gap(class) - mean_gap + 1.0) - q[class];
            (p[class] - truth[class]) / 2.0 + alpha / 4.0 * of_divergences
        };
        (0..own.len()).map(slope).collect()
    }
}

#[test]
fn the_slope_of_the_loss_is_the_probability_less_the_truth() {
    for is_multilabel in [false, true] {
        let classes = Classes { labels: None, is_multilabel };
        let truth = [0.0, 1.0, 0.0];
        let logits = [0.5, -1.0, 2.0];
        for (class, probability) in classes.probabilities(&logits).into_iter().enumerate() {
            let loss = |step: f32| {
                classes.loss(
                    &std::array::from_fn::<_, 3, _>(|at| {
                        logits[at] + if at == class { step } else { 0.0 }
                    }),
                    &truth,
                )
            };
            assert!(
                ((loss(0.01) - loss(-0.01)) / 0.02 - f64::from(probability - truth[class])).abs()
                    < 1e-4
            );
        }
    }
}

#[test]
fn rdrops_gradient_is_the_slope_of_the_mean_loss_and_the_divergences() {
    for is_multilabel in [false, true] {
        let classes = Classes { labels: None, is_multilabel };
        let truth = [0.0, 1.0, 0.0];
        let own = [0.5, -1.0, 2.0];
        let other = [-0.3, 0.4, 1.0];
        let divergence = |from: &[f32], to: &[f32]| -> f64 {
            let term = |p: f64, q: f64| p * (p / q).ln();
            let pairs = classes.probabilities(from).into_iter().zip(classes.probabilities(to));
            let pairs = pairs.map(|(p, q)| (f64::from(p), f64::from(q)));
            pairs
                .map(|(p, q)| term(p, q) + if is_multilabel { term(1.0 - p, 1.0 - q) } else { 0.0 })
                .sum()
        };
        for (class, slope) in
            classes.rdrop_gradient(&own, &other, &truth, 5.0).into_iter().enumerate()
        {
            let loss = |step: f32| {
                let mut moved = own;
                moved[class] += step;
                classes.loss(&moved, &truth) / 2.0
                    + 5.0 / 4.0 * (divergence(&moved, &other) + divergence(&other, &moved))
            };
            assert!(((loss(0.01) - loss(-0.01)) / 0.02 - f64::from(slope)).abs() < 1e-4);
        }
    }
}
