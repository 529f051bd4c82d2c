//! Google's SentencePiece models: reading a `.model`, applying it, and learning one.

mod bpe;
mod lattice;
mod learning;
mod model;
mod normalizer;
mod piece_list;
mod piece_trie;
mod proto;
mod trie;

pub(super) use lattice::Unigrams;
pub(super) use learning::learn;
pub(super) use model::SentencePiece;
pub(super) use normalizer::{SPACE, is_whole_charsmap, tidy};
pub(super) use piece_list::PieceList;
