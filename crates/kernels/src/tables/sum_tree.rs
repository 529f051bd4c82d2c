//! The order in which a GPU sums the rows that share an id. One id may have a tenth of all rows, as
//! `<mask>` does, and one thread must not add them all.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// The most rows that one thread adds. A million rows then take four levels, a chain of 128.
const FAN_IN: usize = 32;
/// This agrees with cuda/embedding.cuh.
const TO_PARTIAL: u32 = 1 << 31;

/// The twin of `Segment` there: some rows, whose sum goes to a row of the table or, with
/// `TO_PARTIAL`, of the partial sums.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Segment {
    start: u32,
    end: u32,
    target: u32,
}

/// The first level's segments are of the rows sorted by id, and a later one's of the partial sums.
#[derive(Debug, Clone, Default)]
pub(crate) struct SumTree {
    pub(crate) segments: Vec<Segment>,
    /// Where each level lies in `segments`.
    pub(crate) levels: Vec<Range<usize>>,
    pub(crate) partial_rows: usize,
}

impl SumTree {
    /// The rows of `ids[i]` lie from `starts[i]` up to `starts[i + 1]`.
    pub(crate) fn new(ids: &[u32], starts: &[u32]) -> Self {
        let mut tree = Self::default();
        let bucket =
            |(&id, ends): (&u32, &[u32])| Segment { start: ends[0], end: ends[1], target: id };
        let mut open: Vec<Segment> = ids.iter().zip(starts.windows(2)).map(bucket).collect();
        while !open.is_empty() {
            let first = tree.segments.len();
            open = open.into_iter().filter_map(|sum| tree.add(sum)).collect();
            tree.levels.push(first..tree.segments.len());
        }
        tree
    }

    /// Adds a sum to the current level, and returns what is left of it for the next.
    fn add(&mut self, sum: Segment) -> Option<Segment> {
        if (sum.end - sum.start) as usize <= FAN_IN {
            self.segments.push(sum);
            return None;
        }
        let first = self.partial_rows as u32;
        for start in (sum.start..sum.end).step_by(FAN_IN) {
            let end = sum.end.min(start + FAN_IN as u32);
            self.segments.push(Segment {
                start,
                end,
                target: TO_PARTIAL | self.partial_rows as u32,
            });
            self.partial_rows += 1;
        }
        Some(Segment { start: first, end: self.partial_rows as u32, target: sum.target })
    }
}

#[test]
fn no_chain_of_additions_is_longer_than_150() {
    for (rows, chain) in [(1, 1), (32, 32), (33, 34), (3850, 68), (5_000_000, 133)] {
        let tree = SumTree::new(&[7, 9], &[0, 1, 1 + rows]);
        let longest = |level: &Range<usize>| {
            tree.segments[level.clone()].iter().map(|sum| sum.end - sum.start).max().unwrap()
        };
        assert_eq!(tree.levels.iter().map(longest).sum::<u32>(), chain);
    }
}
