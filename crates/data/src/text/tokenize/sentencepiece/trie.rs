//! Darts-clone's double array: the trie inside a `.model`'s normaliser, and ours for its user's symbols.

// The bits of a unit.
const LABEL: u32 = 0x8000_00FF;
const HAS_LEAF: u32 = 1 << 8;
const VALUE: u32 = 0x7FFF_FFFF;

pub(super) struct Trie(Vec<u32>);

impl Trie {
    /// The units may come from a damaged file; they are never trusted.
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit)).collect())
    }

    /// The bytes of a trie of distinct keys. Those that are empty or hold a NUL cannot be stored.
    pub(super) fn build<'a>(entries: impl Iterator<Item = (&'a str, u32)>) -> Vec<u8> {
        let mut entries: Vec<_> =
            entries.filter(|(key, _)| !key.is_empty() && !key.contains('\0')).collect();
        entries.sort_unstable();
        entries.dedup_by_key(|entry| entry.0);
        yada::builder::DoubleArrayBuilder::build(&entries).unwrap_or_default()
    }

    pub(super) fn new<'a>(entries: impl Iterator<Item = (&'a str, u32)>) -> Self {
        Self::from_bytes(&Self::build(entries))
    }

    /// The length and the value of each key that `text` starts with, shortest first.
    pub(super) fn prefixes<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, u32)> {
        let offset = |unit: u32| ((unit >> 10) << ((unit & 1 << 9) >> 6)) as usize;
        let mut node = self.0.first().map_or(0, |&root| offset(root));
        let mut bytes = text.bytes().zip(1..);
        let next_key = move || {
            for (byte, length) in bytes.by_ref() {
                let child = node ^ usize::from(byte);
                let unit = *self.0.get(child)?;
                if byte == 0 || unit & LABEL != u32::from(byte) {
                    return None;
                }
                node = child ^ offset(unit);
                if unit & HAS_LEAF != 0
                    && text.is_char_boundary(length)
                    && let Some(leaf) = self.0.get(node)
                {
                    return Some((length, leaf & VALUE));
                }
            }
            None
        };
        std::iter::from_fn(next_key).fuse()
    }
}
