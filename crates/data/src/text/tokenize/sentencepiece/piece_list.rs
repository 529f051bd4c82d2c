//! A `.model` as a list of pieces that can be changed, with all else kept.

use foldhash::HashMap;
use prost::Message;

use super::SentencePiece;
use super::proto::{ModelProto, NORMAL, NormalizerSpec, PieceProto};
use crate::Result;

pub(in crate::text::tokenize) struct PieceList {
    /// Without its pieces.
    rest: ModelProto,
    pieces: Vec<PieceProto>,
    scores: HashMap<String, f32>,
    least_score: f32,
    charsmap: Vec<u8>,
    is_bpe: bool,
}

impl PieceList {
    pub(in crate::text::tokenize) fn parse(bytes: &[u8]) -> Result<Self> {
        // This names any damage, so nothing below can fail.
        let is_bpe = SentencePiece::parse(bytes)?.is_bpe();
        let mut rest = ModelProto::decode(bytes).unwrap_or_default();
        let encoded = std::mem::take(&mut rest.pieces);
        let pieces: Vec<_> =
            encoded.iter().flat_map(|bytes| PieceProto::decode(&**bytes)).collect();
        let normalizer = NormalizerSpec::decode(rest.normalizer_spec()).unwrap_or_default();
        Ok(Self {
            scores: pieces.iter().map(|piece| (piece.piece().to_owned(), piece.score())).collect(),
            least_score: pieces.iter().map(PieceProto::score).fold(0.0, f32::min),
            charsmap: normalizer.precompiled_charsmap.unwrap_or_default(),
            rest,
            pieces,
            is_bpe,
        })
    }

    pub(in crate::text::tokenize) fn is_bpe(&self) -> bool {
        self.is_bpe
    }

    /// The normaliser's table of rules.
    pub(in crate::text::tokenize) fn charsmap(&self) -> &[u8] {
        &self.charsmap
    }

    /// Every piece, of any kind, in the order of their ids.
    pub(in crate::text::tokenize) fn scored(&self) -> impl Iterator<Item = (&str, f32)> {
        self.pieces.iter().map(|piece| (piece.piece(), piece.score()))
    }

    pub(in crate::text::tokenize) fn score(&self, piece: &str) -> Option<f32> {
        self.scores.get(piece).copied()
    }

    pub(in crate::text::tokenize) fn least_score(&self) -> f32 {
        self.least_score
    }

    /// Adds a piece, unless it is there.
    pub(in crate::text::tokenize) fn add(&mut self, piece: &str, score: f32) {
        if self.scores.contains_key(piece) {
            return;
        }
        self.scores.insert(piece.to_owned(), score);
        self.least_score = self.least_score.min(score);
        self.pieces.push(PieceProto {
            piece: Some(piece.to_owned()),
            score: Some(score),
            kind: None,
        });
    }

    /// Drops the ordinary pieces that `keep` does not accept.
    pub(in crate::text::tokenize) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        for dropped in
            self.pieces.extract_if(.., |piece| piece.kind() == NORMAL && !keep(piece.piece()))
        {
            self.scores.remove(dropped.piece());
        }
    }

    pub(in crate::text::tokenize) fn to_bytes(&self) -> Vec<u8> {
        let pieces = self.pieces.iter().map(Message::encode_to_vec).collect();
        // A message's encodings add up to the encoding of their union.
        [ModelProto { pieces, ..ModelProto::default() }.encode_to_vec(), self.rest.encode_to_vec()]
            .concat()
    }
}
