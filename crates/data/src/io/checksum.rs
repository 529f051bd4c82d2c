//! A checksum of ids, to notice that data has changed.

/// A polynomial hash of `values`. Checkpoints store it, so the formula cannot change.
pub fn checksum(values: impl IntoIterator<Item = u32>) -> u32 {
    values.into_iter().fold(0, |sum: u32, value| sum.wrapping_mul(31).wrapping_add(value))
}
