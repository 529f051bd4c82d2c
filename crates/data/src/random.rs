//! NumPy's legacy random numbers, which fix the order of fairseq's batches and the masks of MusicBERT
//! and HuBERT.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rand_mt::Mt;

/// The words of a Mersenne Twister's state.
const STATE_WORDS: usize = 624;

/// `numpy.random.RandomState`.
#[derive(Debug, Clone)]
pub struct Draws {
    generator: Mt,
    /// After [`restore`](Self::restore), the outputs that come before the generator's own, last first.
    pending: Vec<u32>,
    /// Normal numbers are made in pairs.
    spare_normal: Option<f64>,
}

impl Draws {
    /// As after `numpy.random.seed(seed)`.
    pub fn new(seed: u32) -> Self {
        Self::of(Mt::new(seed))
    }

    /// A stream of its own for each `key`.
    pub fn keyed(key: impl IntoIterator<Item = u32, IntoIter: Clone>) -> Self {
        Self::of(Mt::new_with_key(key))
    }

    fn of(generator: Mt) -> Self {
        Self { generator, pending: Vec::new(), spare_normal: None }
    }

    fn next(&mut self) -> u32 {
        self.pending.pop().unwrap_or_else(|| self.generator.next_u32())
    }

    /// Where it stands, as text: its next outputs, which decide all later ones, and any spare normal.
    pub fn save(&self) -> String {
        let mut ahead = self.clone();
        let mut bytes: Vec<u8> =
            (0..STATE_WORDS).flat_map(|_| ahead.next().to_le_bytes()).collect();
        bytes.extend(self.spare_normal.into_iter().flat_map(f64::to_le_bytes));
        BASE64_STANDARD.encode(bytes)
    }

    /// Goes on from what [`save`](Self::save) gave.
    pub fn restore(saved: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(saved).ok()?;
        let (words, spare) = bytes.split_at_checked(4 * STATE_WORDS)?;
        let outputs = words.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        Some(Self {
            generator: Mt::recover(outputs.clone()).ok()?,
            pending: outputs.rev().collect(),
            spare_normal: spare.try_into().ok().map(f64::from_le_bytes),
        })
    }

    /// From 0 up to, but below, `limit`. A limit of 1 takes no draw.
    pub fn below(&mut self, limit: usize) -> usize {
        let mask = limit.next_power_of_two() - 1;
        if mask == 0 {
            return 0;
        }
        loop {
            let draw = self.next() as usize & mask;
            if draw < limit {
                return draw;
            }
        }
    }

    /// From 0 up to, but below, 1.
    pub fn uniform(&mut self) -> f64 {
        let high = self.next() >> 5;
        let low = self.next() >> 6;
        (f64::from(high) * f64::from(1 << 26) + f64::from(low)) / (1u64 << 53) as f64
    }

    /// `numpy.random.shuffle`.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// From the standard normal distribution, by Marsaglia's polar method.
    pub(crate) fn normal(&mut self) -> f64 {
        if let Some(spare) = self.spare_normal.take() {
            return spare;
        }
        loop {
            let [x, y] = [(); 2].map(|()| 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
                self.spare_normal = Some(scale * x);
                return scale * y;
            }
        }
    }

    /// From Poisson's distribution: by Knuth's product for a small `mean`, and else by the transformed
    /// rejection of Hörmann (1993), with his names and constants.
    pub(crate) fn poisson(&mut self, mean: f64) -> usize {
        if mean < 10.0 {
            let mut product = 1.0;
            let is_above = |_: &usize| {
                product *= self.uniform();
                product > (-mean).exp()
            };
            return (0..).take_while(is_above).count();
        }
        let b = 0.931 + 2.53 * mean.sqrt();
        let a = -0.059 + 0.02483 * b;
        let inverse_alpha = 1.1239 + 1.1328 / (b - 3.4);
        let squeeze = 0.9277 - 3.6224 / (b - 2.0);
        loop {
            let u = self.uniform() - 0.5;
            let v = self.uniform();
            let margin = 0.5 - u.abs();
            let k = ((2.0 * a / margin + b) * u + mean + 0.43).floor();
            if margin >= 0.07 && v <= squeeze {
                return k as usize;
            }
            if k < 0.0 || margin < 0.013 && v > margin {
                continue;
            }
            let log_factorial: f64 = (2..=k as usize).map(|factor| (factor as f64).ln()).sum();
            if (v * inverse_alpha / (a / (margin * margin) + b)).ln()
                <= k * mean.ln() - mean - log_factorial
            {
                return k as usize;
            }
        }
    }
}

/// Reorders `items` as `numpy.random.seed(seed); numpy.random.shuffle(items)` does.
pub fn shuffle<T>(items: &mut [T], seed: u32) {
    Draws::new(seed).shuffle(items);
}

#[test]
fn seed_one_gives_numpys_numbers() {
    let mut items: Vec<u32> = (0..10).collect();
    shuffle(&mut items, 1);
    assert_eq!(items, [2, 9, 6, 4, 0, 3, 1, 7, 8, 5]);
    assert_eq!(Draws::new(1).uniform(), 0.417_022_004_702_574);

    let mut draws = Draws::new(1);
    assert_eq!([(); 3].map(|()| (draws.normal() * 1e6).round()), [1624345.0, -611756.0, -528172.0]);
    let sum = |mean: f64| {
        let mut draws = Draws::new(1);
        (1..=1000).map(|weight| weight * draws.poisson(mean)).sum::<usize>()
    };
    assert_eq!([sum(5.0), sum(10.0)], [2544372, 4943498]);
}

#[test]
fn a_restored_generator_goes_on_as_the_saved_one_does() {
    let mut draws = Draws::new(7);
    let mut restored = draws.clone();
    for count in [1, 700, 33, 2001] {
        restored = Draws::restore(&restored.save()).unwrap();
        assert!((0..count).all(|_| restored.normal() == draws.normal()));
    }
    assert!(Draws::restore("AAAA").is_none());
}
