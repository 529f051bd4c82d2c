//! BPE dropout (Provilkov et al., 2020): at each step, every possible merge may be overlooked.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Merges the symbols between the `bounds`, and returns the bounds that are left. `rank` takes those
/// of two neighbours and gives their merge's, if they have one; the lowest goes first, and of those the leftmost.
pub(super) fn merge<Rank: Ord + Copy>(
    bounds: &[usize],
    rank: impl Fn([usize; 3]) -> Option<Rank>,
    mut is_dropped: impl FnMut() -> bool,
) -> Vec<usize> {
    // A linked list of the bounds that are left, by their indices.
    let last = bounds.len() - 1;
    let mut next: Vec<Option<usize>> = (1..=last).map(Some).chain([None]).collect();
    let mut previous: Vec<Option<usize>> = [None].into_iter().chain((0..last).map(Some)).collect();
    let candidate = |next: &[Option<usize>], start: usize| {
        let middle = next[start]?;
        let pair = [start, middle, next[middle]?];
        Some(Reverse((rank(pair.map(|index| bounds[index]))?, pair)))
    };
    let mut queue: BinaryHeap<_> = (0..last).filter_map(|start| candidate(&next, start)).collect();
    let mut dropped = Vec::new();
    while let Some(best @ Reverse((_, [start, middle, end]))) = queue.pop() {
        if next[start] != Some(middle) || next[middle] != Some(end) {
            continue;
        }
        if is_dropped() {
            dropped.push(best);
            continue;
        }
        next[start] = Some(end);
        next[middle] = None;
        previous[end] = Some(start);
        let changed = previous[start].into_iter().chain([start]);
        queue.extend(changed.filter_map(|start| candidate(&next, start)));
        queue.extend(dropped.drain(..));
    }
    std::iter::successors(Some(0), |&index| next[index]).map(|index| bounds[index]).collect()
}
