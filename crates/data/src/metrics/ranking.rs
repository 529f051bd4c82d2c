//! MAP and HITS@k over groups of candidates, as MusicBERT's paper scores melody completion.

/// One of a group's candidates.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    /// Higher means likelier.
    pub score: f64,
    /// Whether it is a right answer.
    pub is_right: bool,
}

/// Means over the groups that have a right answer.
#[derive(Debug, Clone, PartialEq)]
pub struct RankingScores {
    /// The mean average precision.
    pub map: f64,
    /// For each k, the share of a group's right answers that are among its first k.
    pub hits: Vec<f64>,
}

impl RankingScores {
    fn mean(groups: &[Vec<Candidate>], cuts: usize, score: impl Fn(&[Candidate]) -> Self) -> Self {
        let mut sums = Self { map: 0.0, hits: vec![0.0; cuts] };
        let mut count = 0.0;
        for group in groups.iter().filter(|group| group.iter().any(|one| one.is_right)) {
            let scores = score(group);
            sums.map += scores.map;
            sums.hits.iter_mut().zip(scores.hits).for_each(|(sum, hits)| *sum += hits);
            count += 1.0;
        }
        Self { map: sums.map / count, hits: sums.hits.iter().map(|sum| sum / count).collect() }
    }

    /// As in the original, a right answer comes after the wrong ones that it ties with.
    pub fn of(groups: &[Vec<Candidate>], cuts: &[usize]) -> Self {
        Self::mean(groups, cuts.len(), |group| {
            let mut sorted = group.to_vec();
            sorted.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.is_right.cmp(&b.is_right)));
            let ranks: Vec<usize> =
                (1..=sorted.len()).filter(|rank| sorted[rank - 1].is_right).collect();
            let right = ranks.len() as f64;
            let precisions =
                ranks.iter().zip(1..).map(|(&rank, found)| f64::from(found) / rank as f64);
            let hits = |&cut: &usize| ranks.partition_point(|&rank| rank <= cut) as f64 / right;
            Self { map: precisions.sum::<f64>() / right, hits: cuts.iter().map(hits).collect() }
        })
    }

    /// What a random order would give, on average.
    pub fn by_chance(groups: &[Vec<Candidate>], cuts: &[usize]) -> Self {
        Self::mean(groups, cuts.len(), |group| {
            let size = group.len() as f64;
            let right = group.iter().filter(|one| one.is_right).count() as f64;
            // A right answer is at any rank alike, and each candidate before it is right with this chance.
            let others = (right - 1.0) / (size - 1.0).max(1.0);
            let precision = |rank: f64| (1.0 + (rank - 1.0) * others) / rank;
            Self {
                map: (1..=group.len()).map(|rank| precision(rank as f64)).sum::<f64>() / size,
                hits: cuts.iter().map(|&cut| (cut as f64 / size).min(1.0)).collect(),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(scores: &[f64], right: &[usize]) -> Vec<Candidate> {
        let candidate = |(index, &score)| Candidate { score, is_right: right.contains(&index) };
        scores.iter().enumerate().map(candidate).collect()
    }

    #[test]
    fn a_tie_counts_against_the_right_answer() {
        let groups =
            [group(&[0.9, 0.1, 0.5, 0.3], &[0, 3]), group(&[0.5; 4], &[0]), group(&[0.5], &[])];
        let scores = RankingScores::of(&groups, &[1, 3]);
        assert_eq!(scores.map, ((1.0 + 2.0 / 3.0) / 2.0 + 0.25) / 2.0);
        assert_eq!(scores.hits, [0.25, 0.5]);
    }

    #[test]
    fn chance_is_the_mean_over_every_order() {
        let pairs = (0..5).flat_map(|a| (0..a).map(move |b| [a, b]));
        let groups: Vec<_> = pairs.map(|right| group(&[5.0, 4.0, 3.0, 2.0, 1.0], &right)).collect();
        let all = RankingScores::of(&groups, &[2, 9]);
        let chance = RankingScores::by_chance(&groups[..1], &[2, 9]);
        assert!((all.map - chance.map).abs() < 1e-12);
        assert_eq!([all.hits, chance.hits], [[0.4, 1.0]; 2]);
    }
}
