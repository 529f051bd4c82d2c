//! The loss of a classification head, and its gradient. Both are small, and are worked out on the host.

use ferroseq_model::{MusicBert, Pass, Resolver, TargetScale};

use super::classes::{Classes, read_pairs};
use crate::tasks::rdrop::RDrop;
use crate::{Job, Result};

/// Given the logits of a batch, returns their gradient, or nothing if there is to be no backward pass.
pub(super) type Differentiate<'a> = &'a mut dyn FnMut(&[Vec<f32>]) -> Option<Vec<f32>>;

const WEIGHTS_HELP: &str = "give balanced, or weights from 0 to a million as in MELODY=2,PIANO=0.5";

/// A truth has 1 for each right class and else 0, or in regression the targets. An empty one is no label.
#[derive(Debug)]
pub(super) struct HeadLoss {
    pub(super) classes: Classes,
    pub(super) count: usize,
    /// In regression, one for each target.
    pub(super) scales: Option<Vec<TargetScale>>,
    weights: Vec<f32>,
    /// Whether the weights come from the training split.
    is_balanced: bool,
    pub(super) rdrop: RDrop,
}

impl HeadLoss {
    pub(super) fn read(reader: &mut Resolver, classes: Classes, model: &MusicBert) -> Result<Self> {
        let config = model.config();
        let count = config.classes().expect("the task has given the model a head");
        let mut loss = Self {
            classes,
            count,
            scales: config.target_scales().map(<[_]>::to_vec),
            weights: vec![1.0; count],
            is_balanced: false,
            rdrop: RDrop::default(),
        };
        if loss.scales.is_some() {
            return Ok(loss);
        }
        loss.rdrop = RDrop::read(reader, config.settings())?;
        match reader.optional::<String>("class_weights")?.as_deref() {
            None => {}
            Some("balanced") => loss.is_balanced = true,
            Some(text) => loss.read_weights(text)?,
        }
        Ok(loss)
    }

    fn read_weights(&mut self, text: &str) -> Result<()> {
        let invalid = |help: &str| Resolver::invalid("class_weights", text, help);
        for (name, weight) in read_pairs("class_weights", text, WEIGHTS_HELP)? {
            let class = self.classes.find(name, self.count).map_err(|cause| invalid(&cause))?;
            let weight = weight.parse().ok().filter(|weight| (0.0..=1e6).contains(weight));
            self.weights[class] = weight.ok_or_else(|| invalid(WEIGHTS_HELP))?;
        }
        Ok(())
    }

    /// If the weights are to be balanced, does that for `examples` that have these `labels` among them:
    /// each class then counts equally, or with several labels, as much where it is right as where it is not.
    pub(super) fn balance(&mut self, examples: usize, labels: impl Iterator<Item = usize>) {
        if !self.is_balanced {
            return;
        }
        let mut counts = vec![0usize; self.count];
        labels.for_each(|class| counts[class] += 1);
        let present = counts.iter().filter(|&&count| count > 0).count();
        for (weight, &count) in
            self.weights.iter_mut().zip(&counts).filter(|(_, count)| **count > 0)
        {
            *weight = if self.classes.is_multilabel {
                (examples - count).max(1) as f32 / count as f32
            } else {
                examples as f32 / (present * count) as f32
            };
        }
        let shown = self.weights.iter().enumerate().take(20);
        let shown =
            shown.map(|(class, weight)| format!("{} {weight:.3}", self.classes.name(class)));
        log::info!("class weights: {}", shown.collect::<Vec<_>>().join(", "));
    }

    /// The truth of an example that has these `classes`.
    pub(super) fn truth_of(&self, classes: impl IntoIterator<Item = usize>) -> Vec<f32> {
        let mut truth = vec![0.0; self.count];
        classes.into_iter().for_each(|class| truth[class] = 1.0);
        truth
    }

    /// The cross-entropy in nats, without the classes' weights, or the sum of the squared standard errors.
    pub(super) fn value(&self, logits: &[f32], truth: &[f32]) -> f64 {
        if let Some(scales) = &self.scales {
            let errors = logits.iter().zip(truth).zip(scales);
            return errors
                .map(|((guess, truth), scale)| f64::from((guess - truth) / scale.deviation).powi(2))
                .sum();
        }
        let logarithms = self.classes.log_probabilities(logits);
        let term = |class: usize| match (truth[class] > 0.0, self.classes.is_multilabel) {
            (true, _) => -logarithms[class],
            (false, true) => f64::from(logits[class]) - logarithms[class],
            (false, false) => 0.0,
        };
        (0..logits.len()).map(term).sum()
    }

    /// The slope of the weighted loss in each logit.
    fn gradient(&self, logits: &[f32], truth: &[f32]) -> Vec<f32> {
        if truth.is_empty() {
            return vec![0.0; logits.len()];
        }
        if let Some(scales) = &self.scales {
            let errors = logits.iter().zip(truth).zip(scales);
            return errors
                .map(|((guess, truth), scale)| {
                    2.0 * (guess - truth) / scale.deviation / scale.deviation
                })
                .collect();
        }
        let right = truth.iter().position(|&truth| truth > 0.0);
        let weight = |class: usize| match right {
            Some(right) if !self.classes.is_multilabel => self.weights[right],
            _ if truth[class] > 0.0 => self.weights[class],
            _ => 1.0,
        };
        let probabilities = self.classes.probabilities(logits).into_iter().enumerate();
        probabilities
            .map(|(class, probability)| weight(class) * (probability - truth[class]))
            .collect()
    }

    /// The gradient of R-Drop's loss in the `own` logits of one pass, given the `other`'s. The two KL
    /// divergences add up to Σ (p - q) (own - other), for a softmax and for sigmoids alike.
    fn rdrop_gradient(&self, own: &[f32], other: &[f32], truth: &[f32], alpha: f32) -> Vec<f32> {
        let of_loss = self.gradient(own, truth);
        if truth.is_empty() {
            return of_loss;
        }
        let [p, q] = [own, other].map(|logits| self.classes.probabilities(logits));
        let gap = |class: usize| own[class] - other[class];
        let mean_gap: f32 = (0..own.len()).map(|class| p[class] * gap(class)).sum();
        let slope = |class: usize| {
            let mean_gap =
                if self.classes.is_multilabel { p[class] * gap(class) } else { mean_gap };
            let of_divergences = p[class] * (gap(class) - mean_gap + 1.0) - q[class];
            of_loss[class] / 2.0 + alpha / 4.0 * of_divergences
        };
        (0..own.len()).map(slope).collect()
    }

    /// The logits that `classify` gives for a job. In training, the loss against the `truths` is
    /// passed back through the model.
    pub(super) fn run(
        &self,
        job: &Job<'_>,
        truths: &[Vec<f32>],
        classify: impl Fn(Pass<'_>, Differentiate<'_>) -> Result<Vec<Vec<f32>>>,
    ) -> Result<Vec<Vec<f32>>> {
        let Some((alpha, scale)) = self.rdrop.weights_for(job) else {
            return classify(job.pass, &mut |logits| {
                let scale = job.loss_scale?;
                let slopes = logits
                    .iter()
                    .zip(truths)
                    .flat_map(|(logits, truth)| self.gradient(logits, truth));
                Some(slopes.map(|slope| scale * slope).collect())
            });
        };
        let gradient = |own: &[Vec<f32>], other: &[Vec<f32>]| {
            let rows = own.iter().zip(other).zip(truths);
            let slopes = rows
                .flat_map(|((own, other), truth)| self.rdrop_gradient(own, other, truth, alpha));
            slopes.map(|slope| scale * slope).collect()
        };
        // The second pass runs between the two halves of the first, whose logits are returned.
        let mut second = Ok(Vec::new());
        let first = classify(job.pass, &mut |first| {
            second = classify(job.pass.second(), &mut |own| Some(gradient(own, first)));
            second.as_ref().ok().map(|second| gradient(first, second))
        });
        second.and(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOGITS: [f32; 3] = [0.5, -1.0, 2.0];
    const TRUTH: [f32; 3] = [0.0, 1.0, 0.0];

    fn loss(is_multilabel: bool) -> HeadLoss {
        HeadLoss {
            classes: Classes { labels: None, is_multilabel },
            count: 3,
            scales: None,
            weights: vec![1.0; 3],
            is_balanced: true,
            rdrop: RDrop::default(),
        }
    }

    #[track_caller]
    fn assert_is_the_slope(gradient: Vec<f32>, value: impl Fn(&[f32]) -> f64) {
        assert_eq!(gradient.len(), LOGITS.len());
        for (class, slope) in gradient.into_iter().enumerate() {
            let moved = |step: f32| {
                let mut logits = LOGITS;
                logits[class] += step;
                value(&logits)
            };
            assert!(((moved(0.01) - moved(-0.01)) / 0.02 - f64::from(slope)).abs() < 1e-4);
        }
    }

    #[test]
    fn the_gradient_is_the_slope_of_the_loss() {
        let scales = [0.5, 1.0, 4.0].map(|deviation| TargetScale { mean: 3.0, deviation });
        for loss in
            [loss(false), loss(true), HeadLoss { scales: Some(scales.to_vec()), ..loss(false) }]
        {
            assert_is_the_slope(loss.gradient(&LOGITS, &TRUTH), |logits| {
                loss.value(logits, &TRUTH)
            });
        }
    }

    #[test]
    fn balanced_weights_multiply_the_terms_of_their_classes() {
        let labels = || [0, 0, 0, 1].into_iter();
        let mut single = loss(false);
        single.balance(4, labels());
        assert_eq!(single.weights, [4.0 / 6.0, 2.0, 1.0]);
        assert_is_the_slope(single.gradient(&LOGITS, &TRUTH), |logits| {
            2.0 * single.value(logits, &TRUTH)
        });

        let mut several = loss(true);
        several.balance(4, labels());
        assert_eq!(several.weights, [1.0 / 3.0, 3.0, 1.0]);
        assert_is_the_slope(several.gradient(&LOGITS, &TRUTH), |logits| {
            several.value(logits, &TRUTH) - 2.0 * several.classes.log_probabilities(logits)[1]
        });
    }

    #[test]
    fn rdrops_gradient_is_the_slope_of_the_mean_loss_and_the_divergences() {
        for is_multilabel in [false, true] {
            let loss = loss(is_multilabel);
            let other = [-0.3, 0.4, 1.0];
            let divergence = |from: &[f32], to: &[f32]| -> f64 {
                let term = |p: f64, q: f64| p * (p / q).ln();
                let [from, to] = [from, to].map(|logits| loss.classes.probabilities(logits));
                let pairs = from.into_iter().zip(to).map(|(p, q)| (f64::from(p), f64::from(q)));
                pairs
                    .map(|(p, q)| {
                        term(p, q) + if is_multilabel { term(1.0 - p, 1.0 - q) } else { 0.0 }
                    })
                    .sum()
            };
            assert_is_the_slope(loss.rdrop_gradient(&LOGITS, &other, &TRUTH, 5.0), |own| {
                loss.value(own, &TRUTH) / 2.0
                    + 5.0 / 4.0 * (divergence(own, &other) + divergence(&other, own))
            });
        }
    }
}
