//! A confusion matrix, and the scores that follow from it.

use crate::table_cell;

/// A larger matrix is printed as its commonest mistakes.
const MOST_PRINTED_CLASSES: usize = 16;
const PRINTED_MISTAKES: usize = 20;

/// How often each class was taken for each other.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Confusion {
    /// The classes' names.
    pub labels: Vec<String>,
    /// A row for each true class, and a column for each that was chosen.
    pub counts: Vec<Vec<u64>>,
}

#[doc(hidden)]
impl Confusion {
    pub fn new(labels: Vec<String>) -> Self {
        Self { counts: vec![vec![0; labels.len()]; labels.len()], labels }
    }

    fn support(&self, class: usize) -> u64 {
        self.counts[class].iter().sum()
    }

    fn chosen(&self, class: usize) -> u64 {
        self.counts.iter().map(|row| row[class]).sum()
    }

    fn classes(&self) -> std::ops::Range<usize> {
        0..self.labels.len()
    }

    /// In percent.
    pub fn accuracy(&self) -> f64 {
        let right: u64 = self.classes().map(|class| self.counts[class][class]).sum();
        100.0 * right as f64 / self.counts.iter().flatten().sum::<u64>().max(1) as f64
    }

    /// NaN for a class that is neither true nor chosen anywhere.
    pub fn f1(&self, class: usize) -> f64 {
        2.0 * self.counts[class][class] as f64 / (self.support(class) + self.chosen(class)) as f64
    }

    /// The mean over the classes that have one, as in scikit-learn.
    pub fn macro_f1(&self) -> f64 {
        let scores = self.classes().map(|class| self.f1(class)).filter(|score| !score.is_nan());
        scores.clone().sum::<f64>() / scores.count() as f64
    }

    /// What always choosing the commonest class would give.
    #[must_use]
    pub fn of_majority(&self) -> Self {
        let commonest = self.classes().max_by_key(|&class| self.support(class)).unwrap_or(0);
        let mut baseline = Self::new(self.labels.clone());
        for class in self.classes() {
            baseline.counts[class][commonest] = self.support(class);
        }
        baseline
    }
}

impl std::fmt::Display for Confusion {
    /// Indented lines, each after a line break.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.labels.iter().map(|label| table_cell(label)).collect();
        if names.len() > MOST_PRINTED_CLASSES {
            let pairs =
                self.classes().flat_map(|truth| self.classes().map(move |chosen| (truth, chosen)));
            let mut mistakes: Vec<_> = pairs
                .filter(|&(truth, chosen)| truth != chosen && self.counts[truth][chosen] > 0)
                .collect();
            mistakes.sort_by_key(|&(truth, chosen)| std::cmp::Reverse(self.counts[truth][chosen]));
            write!(
                formatter,
                "\n  the commonest mistakes; --log-format json has the whole matrix"
            )?;
            return mistakes.into_iter().take(PRINTED_MISTAKES).try_for_each(|(truth, chosen)| {
                let count = self.counts[truth][chosen];
                write!(formatter, "\n  {count:>9}  {} taken for {}", names[truth], names[chosen])
            });
        }
        const CORNER: &str = "true \\ chosen";
        let first = names.iter().map(|name| name.chars().count()).fold(CORNER.len(), usize::max);
        let width = |class: usize| names[class].chars().count().max(8);
        write!(formatter, "\n  {CORNER:first$}")?;
        for class in self.classes() {
            write!(formatter, "  {:>1$}", names[class], width(class))?;
        }
        for (name, row) in names.iter().zip(&self.counts) {
            write!(formatter, "\n  {name:first$}")?;
            for (class, count) in row.iter().enumerate() {
                write!(formatter, "  {count:>0$}", width(class))?;
            }
        }
        Ok(())
    }
}

#[test]
fn the_scores_are_those_worked_out_by_hand() {
    let mut confusion = Confusion::new(["left", "right", "foot"].map(String::from).to_vec());
    confusion.counts = vec![vec![3, 1, 0], vec![2, 4, 0], vec![0; 3]];
    assert_eq!(confusion.accuracy(), 70.0);
    assert_eq!([confusion.f1(0), confusion.f1(1)], [6.0 / 9.0, 8.0 / 11.0]);
    assert_eq!(confusion.macro_f1(), (6.0 / 9.0 + 8.0 / 11.0) / 2.0);
    let majority = confusion.of_majority();
    assert_eq!([majority.accuracy(), majority.macro_f1()], [60.0, 0.375]);
    assert!(confusion.to_string().contains("\n  right                 2         4         0\n"));
}
