//! NumPy's legacy random numbers, which fix the order of fairseq's batches and MusicBERT's masks.

use rand_mt::Mt;

/// `numpy.random.RandomState`.
pub(crate) struct Draws(Mt);

impl Draws {
    /// As after `numpy.random.seed(seed)`.
    pub(crate) fn new(seed: u32) -> Self {
        Self(Mt::new(seed))
    }

    /// A stream of its own for each `key`.
    pub(crate) fn keyed(key: impl IntoIterator<Item = u32, IntoIter: Clone>) -> Self {
        Self(Mt::new_with_key(key))
    }

    /// From 0 up to, but below, `limit`. A limit of 1 takes no draw.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        let mask = limit.next_power_of_two() - 1;
        if mask == 0 {
            return 0;
        }
        loop {
            let draw = self.0.next_u32() as usize & mask;
            if draw < limit {
                return draw;
            }
        }
    }

    /// From 0 up to, but below, 1.
    pub(crate) fn uniform(&mut self) -> f64 {
        let high = self.0.next_u32() >> 5;
        let low = self.0.next_u32() >> 6;
        (f64::from(high) * f64::from(1 << 26) + f64::from(low)) / (1u64 << 53) as f64
    }
}

/// Reorders `items` as `numpy.random.seed(seed); numpy.random.shuffle(items)` does.
pub fn shuffle<T>(items: &mut [T], seed: u32) {
    shuffle_with(items, &mut Draws::new(seed));
}

pub(crate) fn shuffle_with<T>(items: &mut [T], draws: &mut Draws) {
    for last in (1..items.len()).rev() {
        items.swap(last, draws.below(last + 1));
    }
}

#[test]
fn seed_one_gives_numpys_numbers() {
    let mut items: Vec<u32> = (0..10).collect();
    shuffle(&mut items, 1);
    assert_eq!(items, [2, 9, 6, 4, 0, 3, 1, 7, 8, 5]);
    assert_eq!(Draws::new(1).uniform(), 0.417_022_004_702_574);
}
