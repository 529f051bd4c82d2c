//! wav2vec 2.0's masks of spans, with the very draws of fairseq 0.12.

use crate::Draws;

/// How long a span is, given the usual length and fairseq's `mask_other`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpanLengths {
    /// The usual length.
    Static,
    /// From `mask_other` to twice the usual length.
    Uniform,
    /// About the usual length, with `mask_other` as the deviation.
    Normal,
    /// With the usual length as the mean.
    Poisson,
}

/// How much is masked, and in what spans. They may overlap.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SpanMasking {
    /// The share that would be masked if none did.
    pub probability: f64,
    /// The usual length.
    pub length: usize,
    /// How lengths vary.
    pub lengths: SpanLengths,
    /// See [`SpanLengths`].
    pub other: f64,
}

impl SpanMasking {
    /// For rows of so many `frames`, each one's masked frames in order. With `equal_counts`, as in
    /// fairseq, every row keeps only as many as the row with the fewest has.
    pub fn of_frames(
        &self,
        frames: &[usize],
        equal_counts: bool,
        draws: &mut Draws,
    ) -> Vec<Vec<u32>> {
        const LEAST_SPANS: usize = 2;
        // fairseq draws a count for rows without padding, and then does not use it.
        draws.uniform();
        let of_row = |&size: &usize| {
            let spans = self.count_spans(size, draws).max(LEAST_SPANS);
            self.spans(size, spans, draws)
        };
        let rows = frames.iter().map(of_row).collect();
        if equal_counts { equalize(rows, draws) } else { rows }
    }

    /// For so many `rows`, each one's masked channels among `width`.
    pub fn of_channels(
        &self,
        rows: usize,
        width: usize,
        equal_counts: bool,
        draws: &mut Draws,
    ) -> Vec<Vec<u32>> {
        let spans = self.count_spans(width, draws);
        let rows = (0..rows).map(|_| self.spans(width, spans, draws)).collect();
        if equal_counts { equalize(rows, draws) } else { rows }
    }

    fn count_spans(&self, size: usize, draws: &mut Draws) -> usize {
        (self.probability * size as f64 / self.length as f64 + draws.uniform()) as usize
    }

    fn draw_length(&self, draws: &mut Draws) -> usize {
        match self.lengths {
            SpanLengths::Static => self.length,
            SpanLengths::Uniform => {
                let least = self.other as usize;
                least + draws.below(2 * self.length + 1 - least)
            }
            SpanLengths::Normal => (self.length as f64 + self.other * draws.normal())
                .round_ties_even()
                .max(1.0) as usize,
            SpanLengths::Poisson => draws.poisson(self.length as f64),
        }
    }

    /// The union of so many `spans` in a row of this `size`.
    fn spans(&self, size: usize, spans: usize, draws: &mut Draws) -> Vec<u32> {
        let mut lengths: Vec<usize> = (0..spans).map(|_| self.draw_length(draws)).collect();
        if lengths.iter().all(|&length| length == 0) {
            let Some(first) = lengths.first_mut() else { return Vec::new() };
            *first = self.length.min(size.saturating_sub(1));
        }
        let shortest = lengths.iter().copied().min().unwrap_or(0);
        let mut starts: Vec<usize> = (0..size.saturating_sub(shortest).max(spans + 1)).collect();
        draws.shuffle(&mut starts);
        let mut is_masked = vec![false; size];
        for (start, length) in starts.into_iter().zip(lengths) {
            is_masked[start.min(size)..(start + length).min(size)].fill(true);
        }
        (0..size as u32).filter(|&frame| is_masked[frame as usize]).collect()
    }
}

fn equalize(mut rows: Vec<Vec<u32>>, draws: &mut Draws) -> Vec<Vec<u32>> {
    let fewest = rows.iter().map(Vec::len).min().unwrap_or(0);
    for row in rows.iter_mut().filter(|row| row.len() > fewest) {
        draws.shuffle(row);
        row.truncate(fewest);
        row.sort_unstable();
    }
    rows
}

/// For each of a row's `masked` frames, which of its `frames` is shown instead. AV-HuBERT copies each
/// run of them from a start that leaves it no overlap.
pub fn substitutes(masked: &[u32], frames: usize, draws: &mut Draws) -> Vec<u32> {
    let mut sources = Vec::with_capacity(masked.len());
    for run in masked.chunk_by(|frame, next| frame + 1 == *next) {
        let first = run[0] as usize;
        let barred = first.saturating_sub(run.len())..first + run.len();
        let start = match frames - barred.len() {
            0 => 0,
            choices => match draws.below(choices) {
                before if before < barred.start => before,
                after => after + barred.len(),
            },
        };
        sources.extend((start..start + run.len()).map(|frame| frame.min(frames - 1) as u32));
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASKING: SpanMasking =
        SpanMasking { probability: 0.5, length: 3, lengths: SpanLengths::Static, other: 0.0 };

    #[test]
    fn the_masks_are_fairseqs() {
        let masks = MASKING.of_frames(&[20, 14], true, &mut Draws::new(1));
        assert_eq!(masks, [[3, 5, 10, 11, 12, 15], [3, 4, 5, 9, 10, 11]]);
    }

    #[test]
    fn without_equal_counts_a_short_row_takes_nothing_from_a_long_one() {
        let [equal, own] =
            [true, false].map(|equal| MASKING.of_frames(&[400, 8], equal, &mut Draws::new(1)));
        assert!(equal[0].len() <= 6 && own[0].len() > 120, "{equal:?} {own:?}");
    }

    #[test]
    fn a_substitute_is_never_the_frame_that_it_hides() {
        let mut draws = Draws::new(3);
        for _ in 0..200 {
            let masked = MASKING.of_frames(&[60], false, &mut draws).remove(0);
            let shown = substitutes(&masked, 60, &mut draws);
            assert_eq!(shown.len(), masked.len());
            assert!(masked.iter().zip(shown).all(|(&hidden, shown)| hidden != shown && shown < 60));
        }
    }
}
