//! What batches come to: their sizes and their sums.

/// What a task says of a batch that it has run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The batch's size.
    pub counts: Counts,
    /// Numbers for each example, for scores that are not sums. Most tasks have none.
    pub rows: Vec<Vec<f32>>,
}

impl From<Counts> for Outcome {
    fn from(counts: Counts) -> Self {
        Self { counts, rows: Vec::new() }
    }
}

impl std::ops::AddAssign for Outcome {
    fn add_assign(&mut self, other: Self) {
        self.counts += other.counts;
        self.rows.extend(other.rows);
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.sentences += other.sentences;
        self.sample_size += other.sample_size;
    }
}

/// The size of one or more batches.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// The tokens that speed is measured in.
    pub tokens: usize,
    /// The examples.
    pub sentences: usize,
    /// What the summed gradient is divided by.
    pub sample_size: usize,
}

impl Counts {
    /// A batch of so many `tokens` and `sentences`, whose loss is averaged over `sample_size`.
    pub fn new(tokens: usize, sentences: usize, sample_size: usize) -> Self {
        Self { tokens, sentences, sample_size }
    }
}

/// What some batches came to.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[serde(from = "Bits", into = "Bits")]
pub struct Totals {
    /// Their size.
    pub counts: Counts,
    /// The accumulator's sums.
    pub sums: Vec<f32>,
    /// The outcomes' rows.
    pub rows: Vec<Vec<f32>>,
}

impl Totals {
    pub(crate) fn add(&mut self, other: Self) {
        self.sums.resize(other.sums.len(), 0.0);
        for (sum, more) in self.sums.iter_mut().zip(other.sums) {
            *sum += more;
        }
        self.counts += other.counts;
        self.rows.extend(other.rows);
    }
}

/// Totals on their way to another rank. JSON has no numbers for what is not finite.
#[derive(serde::Serialize, serde::Deserialize)]
struct Bits(Counts, Vec<u32>, Vec<Vec<u32>>);

impl From<Totals> for Bits {
    fn from(totals: Totals) -> Self {
        let bits = |values: Vec<f32>| values.into_iter().map(f32::to_bits).collect();
        Self(totals.counts, bits(totals.sums), totals.rows.into_iter().map(bits).collect())
    }
}

impl From<Bits> for Totals {
    fn from(Bits(counts, sums, rows): Bits) -> Self {
        let values = |bits: Vec<u32>| bits.into_iter().map(f32::from_bits).collect();
        Self { counts, sums: values(sums), rows: rows.into_iter().map(values).collect() }
    }
}
