//! The two kinds of sinusoidal positions. Both have all the sines, then all the cosines.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PositionStyle {
    /// Positions count from 2, and the last frequency is 1/10,000.
    Fairseq,
    /// Positions count from 0, and the frequencies stop one step before that.
    Marian,
}

/// A row for each position.
pub(crate) fn marian_sinusoids(rows: usize, width: usize) -> Vec<f32> {
    let sines = width.div_ceil(2);
    let value = |index: usize| {
        let column = index % width;
        let angle =
            (index / width) as f64 / 10_000f64.powf((2 * (column % sines)) as f64 / width as f64);
        (if column < sines { angle.sin() } else { angle.cos() }) as f32
    };
    (0..rows * width).map(value).collect()
}
