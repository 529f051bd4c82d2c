//! F1 and ROC AUC of a classifier, averaged in scikit-learn's four ways.

/// The names of the averages, in the order of [`ClassScores`]' arrays.
pub const AVERAGES: [&str; 4] = ["macro", "micro", "weighted", "samples"];

/// What a classifier said of one example and one class.
#[derive(Debug, Clone, Copy)]
pub struct Prediction {
    /// Higher means likelier.
    pub score: f32,
    /// Whether the class was chosen.
    pub chosen: bool,
    /// Whether it is right.
    pub truth: bool,
}

/// Scores over a whole split. Where an area is undefined, because a class or an example has only
/// one kind of truth, it is left out of its average; an average of nothing is NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct ClassScores {
    /// The harmonic mean of precision and recall.
    pub f1: [f64; 4],
    /// The area under the ROC curve.
    pub roc_auc: [f64; 4],
}

impl ClassScores {
    /// Takes, for each example, a prediction for each class.
    pub fn of(examples: &[Vec<Prediction>]) -> Self {
        let class = |class: usize| examples.iter().map(|example| example[class]).collect();
        let classes: Vec<Vec<Prediction>> =
            (0..examples.first().map_or(0, Vec::len)).map(class).collect();
        let averages = |score: fn(&[Prediction]) -> Option<f64>| {
            let mean = |groups: &[Vec<Prediction>], weight: fn(&[Prediction]) -> f64| {
                let mut sum = 0.0;
                let mut weights = 0.0;
                for group in groups {
                    if let Some(score) = score(group) {
                        sum += score * weight(group);
                        weights += weight(group);
                    }
                }
                sum / weights
            };
            [
                mean(&classes, |_| 1.0),
                mean(&[examples.concat()], |_| 1.0),
                mean(&classes, positives),
                mean(examples, |_| 1.0),
            ]
        };
        Self { f1: averages(f1), roc_auc: averages(roc_auc) }
    }
}

fn positives(group: &[Prediction]) -> f64 {
    group.iter().filter(|prediction| prediction.truth).count() as f64
}

fn f1(group: &[Prediction]) -> Option<f64> {
    let chosen = group.iter().filter(|prediction| prediction.chosen).count();
    let hits = group.iter().filter(|prediction| prediction.chosen && prediction.truth).count();
    Some(2.0 * hits as f64 / (chosen as f64 + positives(group)).max(1.0))
}

/// The chance that a true one outscores a false one; a tie counts half.
fn roc_auc(group: &[Prediction]) -> Option<f64> {
    let mut sorted = group.to_vec();
    sorted.sort_by(|a, b| a.score.total_cmp(&b.score));
    let mut negatives = 0.0;
    let mut wins = 0.0;
    for tie in sorted.chunk_by(|a, b| a.score == b.score) {
        let tied_negatives = tie.len() as f64 - positives(tie);
        wins += positives(tie) * (negatives + tied_negatives / 2.0);
        negatives += tied_negatives;
    }
    let pairs = negatives * positives(group);
    (pairs > 0.0).then(|| wins / pairs)
}

#[test]
fn the_averages_are_those_worked_out_by_hand() {
    let example = |cells: [(f32, u8); 2]| {
        cells
            .map(|(score, truth)| Prediction { score, chosen: score > 0.5, truth: truth == 1 })
            .to_vec()
    };
    let scores = ClassScores::of(&[
        example([(0.9, 1), (0.2, 0)]),
        example([(0.6, 0), (0.7, 1)]),
        example([(0.6, 1), (0.8, 0)]),
    ]);
    let close = |a: [f64; 4], b: [f64; 4]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-12);
    assert!(
        close(scores.f1, [(0.8 + 2.0 / 3.0) / 2.0, 0.75, (1.6 + 2.0 / 3.0) / 3.0, 7.0 / 9.0]),
        "{scores:?}"
    );
    assert!(close(scores.roc_auc, [0.625, 6.5 / 9.0, 2.0 / 3.0, 2.0 / 3.0]), "{scores:?}");
}
