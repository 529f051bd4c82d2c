//! A caching allocator, as PyTorch has: segments are taken from the card, cut into blocks by best
//! fit, and kept. A freed block serves only its own stream again, so nothing has to wait.

use std::collections::{BTreeMap, BTreeSet};

const ALIGNMENT: usize = 512;
/// Small blocks have segments of their own, so that a lasting one holds no large segment.
const LARGEST_SMALL: usize = 1 << 20;
const SEGMENT_STEP: usize = 2 << 20;

/// Whose work a block is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    pub(super) device: i32,
    pub(super) stream: usize,
}

/// A block serves only requests of its own class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    owner: Owner,
    is_small: bool,
}

#[derive(Debug, Clone, Copy)]
struct Block {
    bytes: usize,
    class: Class,
    /// The address of its segment.
    segment: u64,
    is_idle: bool,
}

/// One device's bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub(super) used: usize,
    pub(super) reserved: usize,
    pub(super) most_reserved: usize,
}

#[derive(Default)]
pub(super) struct Pool {
    /// By their addresses.
    blocks: BTreeMap<u64, Block>,
    /// The class, the size and the address of each idle one.
    idle: BTreeSet<(Class, usize, u64)>,
    /// The size at each address.
    segments: BTreeMap<u64, usize>,
    usage: BTreeMap<i32, Usage>,
}

/// The size that a request gets, and its class.
fn fitted(owner: Owner, bytes: usize) -> (usize, Class) {
    let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
    (bytes, Class { owner, is_small: bytes <= LARGEST_SMALL })
}

/// The segment to add when no block fits a request.
pub(super) fn segment_for(bytes: usize) -> usize {
    bytes.max(1).checked_next_multiple_of(SEGMENT_STEP).unwrap_or(usize::MAX)
}

impl Pool {
    pub(super) fn usage(&self, device: i32) -> Usage {
        self.usage.get(&device).copied().unwrap_or_default()
    }

    fn usage_of(&mut self, block: &Block) -> &mut Usage {
        self.usage.entry(block.class.owner.device).or_default()
    }

    fn insert(&mut self, address: u64, block: Block) {
        if block.is_idle {
            self.idle.insert((block.class, block.bytes, address));
        }
        self.blocks.insert(address, block);
    }

    fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        self.idle.remove(&(block.class, block.bytes, address));
        Some(block)
    }

    /// Adds the segment at `address`, which has `segment_for(request)` bytes.
    pub(super) fn grow(&mut self, owner: Owner, request: usize, address: u64) {
        let bytes = segment_for(request);
        let (_, class) = fitted(owner, request);
        let block = Block { bytes, class, segment: address, is_idle: true };
        let usage = self.usage_of(&block);
        usage.reserved += bytes;
        usage.most_reserved = usage.most_reserved.max(usage.reserved);
        self.segments.insert(address, bytes);
        self.insert(address, block);
    }

    /// The address of a block with so many bytes, if an idle one is large enough.
    pub(super) fn take(&mut self, owner: Owner, bytes: usize) -> Option<u64> {
        let (bytes, class) = fitted(owner, bytes);
        let fitting = (class, bytes, 0)..=(class, usize::MAX, u64::MAX);
        let &(_, _, address) = self.idle.range(fitting).next()?;
        let block = self.remove(address)?;
        if block.bytes > bytes {
            self.insert(address + bytes as u64, Block { bytes: block.bytes - bytes, ..block });
        }
        self.insert(address, Block { bytes, is_idle: false, ..block });
        self.usage_of(&block).used += bytes;
        Some(address)
    }

    /// Joins a block with its idle neighbours. Fails if it is not one that was taken.
    pub(super) fn give_back(&mut self, address: u64) -> Option<()> {
        let block = *self.blocks.get(&address).filter(|block| !block.is_idle)?;
        self.usage_of(&block).used -= block.bytes;
        let before = self.blocks.range(..address).next_back();
        let after = self.blocks.range(address + 1..).next();
        let neighbours = [before, after].map(|found| found.map(|(&start, &other)| (start, other)));
        let mut start = address;
        let mut bytes = block.bytes;
        self.remove(address);
        for (other_start, other) in neighbours.into_iter().flatten() {
            if other.is_idle && other.segment == block.segment {
                self.remove(other_start);
                start = start.min(other_start);
                bytes += other.bytes;
            }
        }
        self.insert(start, Block { bytes, is_idle: true, ..block });
        Some(())
    }

    /// Forgets a device's segments that are wholly idle, and returns their addresses.
    pub(super) fn shrink(&mut self, device: i32) -> Vec<u64> {
        let mut released = Vec::new();
        for (class, bytes, address) in self.idle.clone() {
            if class.owner.device == device && self.segments.get(&address) == Some(&bytes) {
                self.remove(address);
                self.segments.remove(&address);
                self.usage.entry(device).or_default().reserved -= bytes;
                released.push(address);
            }
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::philox::philox;

    const OWNER: Owner = Owner { device: 0, stream: 7 };

    #[test]
    fn a_gpus_freed_block_serves_only_its_own_stream_and_only_once() {
        let mut pool = Pool::default();
        assert_eq!(pool.take(OWNER, 100), None);
        pool.grow(OWNER, 100, 1 << 30);
        let first = pool.take(OWNER, 100).unwrap();
        assert_eq!(pool.take(OWNER, 0), Some(first + 512));
        assert_eq!(pool.give_back(first), Some(()));
        assert_eq!(pool.give_back(first), None);
        assert_eq!(pool.take(Owner { stream: 8, ..OWNER }, 100), None);
        assert_eq!(pool.take(Owner { device: 1, ..OWNER }, 100), None);
        assert_eq!(pool.take(OWNER, usize::MAX), None);
        assert_eq!(pool.take(OWNER, 512), Some(first));
        assert!(pool.shrink(0).is_empty());
        assert_eq!(pool.usage(0), Usage { used: 1024, reserved: 2 << 20, most_reserved: 2 << 20 });
    }

    #[test]
    fn a_gpus_blocks_never_overlap_and_all_its_memory_comes_back() {
        let mut pool = Pool::default();
        let mut live: Vec<(u64, u64)> = Vec::new();
        // The segments touch, and still no block may span two.
        let mut bounds = vec![1u64 << 30];
        let mut most_used = 0;
        for step in 0..5000 {
            let [size, scale, choice, _] =
                philox([step, 0, 0, 0], [1, 2]).map(|word| word as usize);
            if live.len() > choice % 64 {
                pool.give_back(live.swap_remove(size % live.len()).0).unwrap();
                continue;
            }
            let bytes = 1 + size % (1 << (8 + scale % 19));
            let start = pool.take(OWNER, bytes).unwrap_or_else(|| {
                let address = bounds[bounds.len() - 1];
                bounds.push(address + segment_for(bytes) as u64);
                pool.grow(OWNER, bytes, address);
                pool.take(OWNER, bytes).unwrap()
            });
            let end = start + bytes as u64;
            assert!(start.is_multiple_of(256));
            assert!(live.iter().all(|other| end <= other.0 || other.1 <= start));
            assert!(bounds.iter().all(|&bound| bound <= start || end <= bound));
            live.push((start, end));
            most_used = most_used.max(pool.usage(0).used);
        }
        assert!(pool.usage(0).most_reserved < 3 * most_used, "{:?}", pool.usage(0));
        for (start, _) in live {
            pool.give_back(start).unwrap();
        }
        assert!(pool.shrink(1).is_empty());
        assert_eq!(pool.shrink(0).len(), bounds.len() - 1);
        assert_eq!([pool.usage(0).used, pool.usage(0).reserved], [0, 0]);
    }
}
