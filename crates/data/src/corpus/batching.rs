//! Cutting an ordered list of examples into fairseq's batches.

use crate::random::shuffle;

/// How large a batch may be.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct BatchLimits {
    /// The most sentences times the longest sentence.
    pub max_tokens: Option<usize>,
    /// The most sentences.
    pub max_sentences: Option<usize>,
    /// Batches of at least this many sentences hold a multiple of it.
    pub multiple: usize,
}

impl BatchLimits {
    /// The limits of `--max-tokens`, `--batch-size` and `--required-batch-size-multiple`.
    pub fn new(max_tokens: Option<usize>, max_sentences: Option<usize>, multiple: usize) -> Self {
        Self { max_tokens, max_sentences, multiple }
    }

    fn allow(&self, sentences: usize, longest: usize) -> bool {
        self.max_sentences.is_none_or(|most| sentences <= most)
            && self.max_tokens.is_none_or(|most| sentences * longest <= most)
    }

    fn round_down(&self, sentences: usize) -> usize {
        let multiple = self.multiple.max(1);
        if sentences < multiple { sentences } else { sentences - sentences % multiple }
    }
}

/// Batches of example indices.
#[derive(Debug, Clone)]
pub struct Batches {
    examples: Vec<u32>,
    /// Batch `i` is `examples[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<usize>,
}

impl Batches {
    /// Cuts `examples` into runs within `limits`. One that is too long by itself goes alone.
    /// `length` takes a position in `examples`.
    pub fn new(examples: Vec<u32>, length: impl Fn(usize) -> usize, limits: BatchLimits) -> Self {
        let mut bounds = vec![0];
        let mut start = 0;
        let mut longest = 0;
        for next in 0..examples.len() {
            let next_length = length(next);
            // This repeats when what the rounding left over does not fit with the next example.
            while start < next && !limits.allow(next + 1 - start, longest.max(next_length)) {
                start += limits.round_down(next - start);
                bounds.push(start);
                longest = (start..next).map(&length).max().unwrap_or(0);
            }
            longest = longest.max(next_length);
        }
        while start < examples.len() {
            start += limits.round_down(examples.len() - start);
            bounds.push(start);
        }
        Self { examples, bounds }
    }

    /// The number of batches.
    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// The examples of one batch.
    pub fn get(&self, batch: usize) -> &[u32] {
        &self.examples[self.bounds[batch]..self.bounds[batch + 1]]
    }

    /// The batches in their unshuffled order.
    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.count()).map(|batch| self.get(batch))
    }

    /// The order of the batches in `epoch`, which counts from 1.
    pub fn order(&self, seed: u32, epoch: u32) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.count()).collect();
        shuffle(&mut order, seed.wrapping_add(epoch));
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(lengths: &[usize], max_tokens: Option<usize>, max: Option<usize>) -> Vec<usize> {
        let limits = BatchLimits { max_tokens, max_sentences: max, multiple: 8 };
        let examples = (0..lengths.len() as u32).collect();
        let batches = Batches::new(examples, |i| lengths[i], limits);
        batches.iter().map(<[u32]>::len).collect()
    }

    #[test]
    fn batches_are_rounded_down_and_so_is_the_last() {
        assert_eq!(sizes(&[1; 43], None, Some(19)), [16, 16, 8, 3]);
    }

    #[test]
    fn a_leftover_that_does_not_fit_with_the_next_example_goes_alone() {
        let lengths = [&[2; 11][..], &[20, 20, 99]].concat();
        assert_eq!(sizes(&lengths, Some(40), None), [8, 3, 2, 1]);
    }

    #[test]
    fn no_examples_make_no_batches() {
        assert!(sizes(&[], Some(40), None).is_empty());
    }

    #[test]
    fn any_batches_have_each_example_once_and_keep_their_limits() {
        let mut draws = crate::random::Draws::new(1);
        for _ in 0..2000 {
            let mut lengths: Vec<_> = (0..draws.below(200)).map(|_| 1 + draws.below(60)).collect();
            if draws.below(2) == 0 {
                lengths.sort_unstable();
            }
            let [max_tokens, max_sentences] =
                [400, 30].map(|most| Some(draws.below(most)).filter(|limit| limit % 5 != 0));
            let limits = BatchLimits { max_tokens, max_sentences, multiple: 1 + draws.below(9) };
            let batches =
                Batches::new((0..lengths.len() as u32).collect(), |index| lengths[index], limits);
            assert!(batches.iter().flatten().copied().eq(0..lengths.len() as u32));
            for batch in batches.iter() {
                let longest = batch.iter().map(|&index| lengths[index as usize]).max().unwrap();
                assert!(batch.len() <= max_sentences.unwrap_or(usize::MAX));
                assert!(
                    batch.len() == 1 || batch.len() * longest <= max_tokens.unwrap_or(usize::MAX)
                );
                assert!(batch.len() < limits.multiple || batch.len() % limits.multiple == 0);
            }
            let mut order = batches.order(draws.below(100) as u32, 1);
            order.sort_unstable();
            assert!(order.into_iter().eq(0..batches.count()));
        }
    }
}
