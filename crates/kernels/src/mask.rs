//! What decides a dropout mask. The mask is a function of these values, so it is never stored.

use crate::Sequences;
use crate::mask_key::MaskKey;

/// One call of Philox decides this many adjacent elements, with 16 bits each.
pub(crate) const GROUP: usize = 8;

/// What makes one update's masks differ from another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DropoutSeed {
    /// The run's seed.
    pub seed: u32,
    /// The number of updates done.
    pub update: u32,
}

/// Dropout at one site in a model. Whether an element is kept depends only on the seed, the site,
/// its sentence's id, its position and its column: not on the device, the type or the batch.
#[derive(Debug, Clone, Copy)]
pub struct Dropout<'a> {
    rate: f32,
    seed: DropoutSeed,
    site: u16,
    pub(crate) sequences: &'a Sequences,
}

impl<'a> Dropout<'a> {
    /// Dropout of the rows of `sequences`, or `None` if `rate` is 0. Each dropout in a model should
    /// have its own `site`.
    pub fn new(rate: f32, seed: DropoutSeed, site: u16, sequences: &'a Sequences) -> Option<Self> {
        (rate > 0.0).then_some(Self { rate, seed, site, sequences })
    }

    pub(crate) fn key(&self) -> MaskKey {
        MaskKey {
            seed: self.seed.seed,
            update: self.seed.update,
            site: self.site.into(),
            threshold: (self.rate * 65536.0).round() as u32,
            scale: if self.rate < 1.0 { 1.0 / (1.0 - self.rate) } else { 0.0 },
        }
    }
}
