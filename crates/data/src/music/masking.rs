//! Choosing the tokens that a masked language model has to predict.

use super::octuple::{FIELDS, Field, MASK, VOCABULARY};
use crate::random::Draws;

/// What one decision to mask covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MaskStrategy {
    /// One field of one instrument throughout one bar.
    Bar,
    /// One octuple.
    Compound,
    /// One token.
    Element,
}

impl MaskStrategy {
    /// Reads names joined by `+`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let parse = |name| match name {
            "bar" => Ok(Self::Bar),
            "compound" => Ok(Self::Compound),
            "element" => Ok(Self::Element),
            _ => Err(format!("{name:?} is not bar, compound or element")),
        };
        text.split('+').map(parse).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Decision {
    Pass,
    Hide,
    Keep,
    Replace,
}

/// A line with some tokens hidden or replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Masked {
    /// What the model sees.
    pub source: Vec<u32>,
    /// The index and the true id of each token to predict.
    pub targets: Vec<(u32, u32)>,
}

/// The rates of masking.
#[derive(Debug, Clone)]
pub struct Masking {
    /// The share of decisions that make a target.
    pub rate: f64,
    /// The share of targets that show a random token.
    pub random_share: f64,
    /// The share of targets that stay as they are.
    pub unchanged_share: f64,
    /// One is picked for each line; it must not be empty.
    pub strategies: Vec<MaskStrategy>,
}

impl Masking {
    fn decide(&self, draws: &mut Draws) -> Decision {
        match draws.uniform() {
            draw if draw < self.rate * self.random_share => Decision::Replace,
            draw if draw < self.rate * (self.random_share + self.unchanged_share) => Decision::Keep,
            draw if draw < self.rate => Decision::Hide,
            _ => Decision::Pass,
        }
    }

    /// A decision for each token of `notes`. `by_bar` gives those of a note's bar and instrument.
    fn decide_notes<Table: FnMut(&mut Draws, u32, u32) -> [Decision; FIELDS]>(
        &self,
        notes: &[u32],
        draws: &mut Draws,
        by_bar: impl FnOnce(&mut Draws) -> Table,
    ) -> Vec<Decision> {
        let notes = notes.as_chunks::<FIELDS>().0.iter();
        match self.strategies[draws.below(self.strategies.len())] {
            MaskStrategy::Element => notes.flatten().map(|_| self.decide(draws)).collect(),
            MaskStrategy::Compound => notes.flat_map(|_| [self.decide(draws); FIELDS]).collect(),
            MaskStrategy::Bar => {
                let mut table = by_bar(draws);
                notes
                    .flat_map(|note| {
                        table(draws, note[Field::Bar as usize], note[Field::Instrument as usize])
                    })
                    .collect()
            }
        }
    }

    /// The original's mask, draw for draw, for block `index` of its split. A block is
    /// well-formed lines, end to end.
    pub fn as_original(&self, block: &[u32], seed: u32, epoch: u32, index: u32) -> Masked {
        let mut draws = Draws::new(original_seed([seed, epoch, index]));
        let opening = [self.decide(&mut draws); FIELDS];
        let closing = [self.decide(&mut draws); FIELDS];
        let inner = self.decide_notes(&block[FIELDS..block.len() - FIELDS], &mut draws, |draws| {
            const ROWS: i64 = 256 * 256 + VOCABULARY as i64;
            let table: Vec<[Decision; FIELDS]> =
                (0..ROWS).map(|_| std::array::from_fn(|_| self.decide(draws))).collect();
            // The octuples between packed lines give negative rows, which Python counts from the end.
            move |_: &mut Draws, bar, instrument| {
                table[(256 * (i64::from(bar) - 4) + i64::from(instrument) - 4).rem_euclid(ROWS)
                    as usize]
            }
        });
        apply(block, opening.into_iter().chain(inner).chain(closing), |_, _| {
            draws.below(VOCABULARY) as u32
        })
    }

    /// A mask for one well-formed line, of its notes alone, whose random tokens are of the right
    /// field. `key` seeds it.
    pub fn within_fields(&self, line: &[u32], key: [u32; 3]) -> Masked {
        let mut draws = Draws::keyed(key.into_iter().chain([MASK]));
        let inner = self.decide_notes(&line[FIELDS..line.len() - FIELDS], &mut draws, |_| {
            let mut table: foldhash::HashMap<[u32; 2], [Decision; FIELDS]> = Default::default();
            move |draws: &mut Draws, bar, instrument| {
                *table
                    .entry([bar, instrument])
                    .or_insert_with(|| std::array::from_fn(|_| self.decide(draws)))
            }
        });
        let ends = [Decision::Pass; FIELDS];
        apply(line, ends.into_iter().chain(inner).chain(ends), |index, is_used| {
            let ids = Field::ALL[index % FIELDS].ids();
            ids.start + if is_used { draws.below(ids.len()) as u32 } else { 0 }
        })
    }
}

/// `random` is called for every token, with its index and whether the answer will be used.
fn apply(
    line: &[u32],
    decisions: impl Iterator<Item = Decision>,
    mut random: impl FnMut(usize, bool) -> u32,
) -> Masked {
    let mut masked = Masked { source: Vec::with_capacity(line.len()), targets: Vec::new() };
    for (index, (&id, decision)) in line.iter().zip(decisions).enumerate() {
        let replacement = random(index, decision == Decision::Replace);
        masked.source.push(match decision {
            Decision::Pass | Decision::Keep => id,
            Decision::Hide => MASK,
            Decision::Replace => replacement,
        });
        if decision != Decision::Pass {
            masked.targets.push((index as u32, id));
        }
    }
    masked
}

/// Python's hash of a tuple of small integers, through a float, modulo a million.
fn original_seed(tuple: [u32; 3]) -> u32 {
    const PRIMES: [u64; 3] =
        [11_400_714_785_074_694_791, 14_029_467_366_897_019_727, 2_870_177_450_012_600_261];
    let mix = |hash: u64, item: u32| {
        hash.wrapping_add(u64::from(item).wrapping_mul(PRIMES[1]))
            .rotate_left(31)
            .wrapping_mul(PRIMES[0])
    };
    let hash = tuple.into_iter().fold(PRIMES[2], mix).wrapping_add(3 ^ PRIMES[2] ^ 3_527_539);
    (hash.cast_signed() as f64).rem_euclid(1e6) as u32
}

#[cfg(test)]
mod tests {
    use super::super::{Note, window_ids};
    use super::*;

    #[test]
    fn the_originals_seeds_are_reproduced() {
        assert_eq!(
            [[1, 1, 0], [1, 1, 1], [1, 2, 0]].map(original_seed),
            [810_752, 808_832, 565_248]
        );
    }

    #[test]
    fn a_bar_mask_covers_one_field_of_one_instrument_and_stays_within_fields() {
        let notes: Vec<_> =
            (0..1000).map(|n| Note::new([n / 4, n % 4, n % 2, 60, 1, 1, 9, 35]).unwrap()).collect();
        let line = window_ids(&notes);
        let masking = Masking {
            rate: 0.15,
            random_share: 0.1,
            unchanged_share: 0.1,
            strategies: vec![MaskStrategy::Bar],
        };
        let masked = masking.within_fields(&line, [1, 1, 0]);
        assert!((1000..1400).contains(&masked.targets.len()));
        let hidden = masked.source.iter().filter(|&&id| id == MASK).count() as f64;
        assert!((hidden / masked.targets.len() as f64 - 0.8).abs() < 0.05);
        for &(index, id) in &masked.targets {
            let shown = masked.source[index as usize];
            assert!(
                id == line[index as usize]
                    && (shown == MASK || Field::ALL[index as usize % 8].ids().contains(&shown))
            );
            // The instrument's other note in the bar is two octuples away.
            let twin = ((index - 8) ^ 16) + 8;
            assert!(masked.targets.iter().any(|target| target.0 == twin));
        }
        assert_ne!(masked, masking.within_fields(&line, [1, 2, 0]));
    }
}
