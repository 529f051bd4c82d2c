//! A double array of pieces. It is larger than the one in a `.model`, but is built in linear time, which
//! learning does many times over.

const NONE: u32 = u32::MAX;
/// How far from the end of the array room for several siblings is looked for.
const SEARCHED: usize = 256;

#[derive(Clone, Copy)]
struct Node {
    /// The child for a byte is at this plus the byte.
    base: u32,
    parent: u32,
    piece: u32,
}

const FREE: Node = Node { base: 0, parent: NONE, piece: NONE };

pub(super) struct PieceTrie(Vec<Node>);

impl PieceTrie {
    /// Of a repeated piece, the first counts. One that is empty or holds a NUL never matches.
    pub(super) fn new<'a>(pieces: impl Iterator<Item = &'a str>) -> Self {
        let mut keys: Vec<(&[u8], u32)> = pieces.map(str::as_bytes).zip(0..).collect();
        keys.retain(|(key, _)| !key.is_empty() && !key.contains(&0));
        keys.sort_unstable();
        keys.dedup_by_key(|key| key.0);
        // No child is among the first 256 nodes, so that no base is negative.
        let mut nodes = vec![FREE; 256];
        let mut first_free = nodes.len();
        let mut unfinished = vec![(0, 0, &keys[..])];
        let mut children = Vec::new();
        while let Some((node, depth, mut keys)) = unfinished.pop() {
            if let [(key, piece), longer @ ..] = keys
                && key.len() == depth
            {
                nodes[node].piece = *piece;
                keys = longer;
            }
            children.clear();
            let branches = keys.chunk_by(|a, b| a.0[depth] == b.0[depth]);
            children.extend(branches.map(|keys| (usize::from(keys[0].0[depth]), keys)));
            let Some(&(lowest, _)) = children.first() else { continue };

            let is_free = |at: usize| nodes.get(at).is_none_or(|node| node.parent == NONE);
            while !is_free(first_free) {
                first_free += 1;
            }
            let start = if children.len() == 1 {
                first_free
            } else {
                first_free.max(nodes.len() - SEARCHED)
            };
            let fits = |base: &usize| children.iter().all(|(byte, _)| is_free(base + byte));
            let base = (start - lowest..).find(fits).expect("all is free beyond the end");
            nodes[node].base = base as u32;
            for &(byte, keys) in &children {
                nodes.resize(nodes.len().max(base + byte + 1), FREE);
                nodes[base + byte].parent = node as u32;
                unfinished.push((base + byte, depth + 1, keys));
            }
        }
        Self(nodes)
    }

    /// The length and the number of each piece that `text` starts with, shortest first.
    pub(super) fn prefixes<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, u32)> {
        let mut node = 0;
        let path = text.bytes().map_while(move |byte| {
            let child = self.0[node].base as usize + usize::from(byte);
            let found = self.0.get(child).filter(|child| child.parent == node as u32)?;
            node = child;
            Some(found.piece)
        });
        (1..).zip(path).filter(|&(_, piece)| piece != NONE)
    }
}

#[test]
fn every_piece_that_starts_a_text_is_found() {
    let pieces: Vec<String> =
        (0..5000u32).map(|number| format!("ก{}", number * 7919 % 4999)).collect();
    let trie = PieceTrie::new(pieces.iter().map(String::as_str));
    for text in ["ก12345", "ก0", "ก", "x", "ก4998ก"] {
        let mut wanted: Vec<_> = (0..)
            .zip(&pieces)
            .filter(|(_, piece)| text.starts_with(*piece))
            .map(|(id, piece)| (piece.len(), id))
            .collect();
        wanted.sort_unstable();
        wanted.dedup_by_key(|found| found.0);
        assert_eq!(Vec::from_iter(trie.prefixes(text)), wanted);
    }
}
