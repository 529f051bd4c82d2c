//! A model that splits text into pieces as Google's library does, and joins them again.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use prost::Message;

use super::bpe;
use super::lattice::Unigrams;
use super::normalizer::{Normalizer, SPACE};
use super::proto::{
    BPE, BYTE, CHAR, CONTROL, ModelProto, NORMAL, NormalizerSpec, PieceProto, TrainerSpec, UNIGRAM,
    UNKNOWN, USER_DEFINED, WORD,
};
use super::trie::Trie;
use crate::{InputError, Result};

/// No real piece is this long. The limit bounds the depth of the trie.
const MAX_PIECE_BYTES: usize = 2048;

enum Algorithm {
    Unigram(Unigrams),
    /// Each piece's score; the highest is merged first.
    Bpe(HashMap<String, f32>),
    /// The known characters.
    Characters(HashSet<String>),
    /// The known words.
    Words(HashSet<String>),
}

pub(in crate::text::tokenize) struct SentencePiece {
    normalizer: Normalizer,
    /// What is done to the text once the pieces are joined.
    denormalizer: Option<Normalizer>,
    algorithm: Algorithm,
    /// Those that text can become.
    pieces: Vec<String>,
    /// Those that stand for no text.
    controls: HashSet<String>,
    /// Symbols that are neither normalised nor split.
    user_symbols: Trie,
    has_byte_fallback: bool,
    size: usize,
}

/// A part of the normalised text.
struct Span {
    bytes: Range<usize>,
    /// Whether the model has a piece for it.
    is_known: bool,
}

fn decode_piece(bytes: &[u8]) -> Option<PieceProto> {
    let piece = PieceProto::decode(bytes).ok()?;
    let is_sound = piece.piece.as_ref()?.len() <= MAX_PIECE_BYTES && piece.score().is_finite();
    is_sound.then_some(piece)
}

/// The byte that a piece such as `<0x0A>` stands for.
fn fallback_byte(piece: &str) -> Option<u8> {
    u8::from_str_radix(piece.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}

impl SentencePiece {
    pub(in crate::text::tokenize) fn parse(bytes: &[u8]) -> Result<Self> {
        Self::try_parse(bytes).map_err(|cause| {
            InputError::new(
                format!("it is not a usable SentencePiece model: {cause}"),
                "name the .model file, not the .vocab; if this is it, copy it again",
            )
        })
    }

    fn try_parse(bytes: &[u8]) -> std::result::Result<Self, String> {
        let model = ModelProto::decode_within_limit(bytes)
            .ok_or("it is cut short, or is another kind of file")?;
        let trainer = model
            .trainer_spec
            .and_then(|bytes| TrainerSpec::decode(&*bytes).ok())
            .ok_or("its description is missing or damaged")?;
        let normalizer = model
            .normalizer_spec
            .and_then(|bytes| NormalizerSpec::decode(&*bytes).ok())
            .ok_or("its normaliser is missing or damaged")?;
        let mut pieces = Vec::new();
        for (index, bytes) in model.pieces.into_iter().enumerate() {
            pieces.push(decode_piece(&bytes).ok_or_else(|| format!("piece {index} is damaged"))?);
        }
        if !pieces.iter().any(|piece| piece.kind() == UNKNOWN) {
            return Err("it has no piece for the unknown".to_owned());
        }

        let of_kind = |kind| {
            pieces
                .iter()
                .filter(move |piece| piece.kind() == kind)
                .map(|piece| (piece.piece(), piece.score()))
        };
        let texts = |kinds: &[i32]| -> Vec<String> {
            let chosen = pieces.iter().filter(|piece| kinds.contains(&piece.kind()));
            chosen.map(|piece| piece.piece().to_owned()).collect()
        };
        let algorithm = match trainer.model_type() {
            UNIGRAM => {
                // Likelier than any other way to spell it.
                let boosted = of_kind(USER_DEFINED).map(|(text, _)| (text, -0.1));
                Algorithm::Unigram(Unigrams::new(
                    &of_kind(NORMAL).chain(boosted).collect::<Vec<_>>(),
                ))
            }
            BPE => Algorithm::Bpe(
                of_kind(NORMAL)
                    .chain(of_kind(USER_DEFINED))
                    .map(|(text, score)| (text.to_owned(), score))
                    .collect(),
            ),
            CHAR => Algorithm::Characters(texts(&[NORMAL, USER_DEFINED]).into_iter().collect()),
            WORD => Algorithm::Words(texts(&[NORMAL, USER_DEFINED]).into_iter().collect()),
            other => return Err(format!("its type is {other}, and only 1 to 4 exist")),
        };
        let denormalizer = NormalizerSpec::decode(&*model.denormalizer_spec.unwrap_or_default())
            .ok()
            .and_then(|spec| match spec.precompiled_charsmap() {
                [] => Some(None),
                _ => Normalizer::new(&spec, false).map(Some),
            })
            .ok_or("its denormaliser is damaged")?;
        Ok(Self {
            normalizer: Normalizer::new(&normalizer, trainer.treat_whitespace_as_suffix())
                .ok_or("its normaliser is damaged")?,
            denormalizer,
            algorithm,
            pieces: texts(&[NORMAL, USER_DEFINED, BYTE]),
            controls: texts(&[CONTROL]).into_iter().collect(),
            user_symbols: Trie::new(of_kind(USER_DEFINED).map(|(text, _)| (text, 0))),
            has_byte_fallback: trainer.byte_fallback(),
            size: pieces.len(),
        })
    }

    pub(in crate::text::tokenize) fn size(&self) -> usize {
        self.size
    }

    pub(in crate::text::tokenize) fn pieces(&self) -> &[String] {
        &self.pieces
    }

    pub(in crate::text::tokenize) fn is_bpe(&self) -> bool {
        matches!(self.algorithm, Algorithm::Bpe(_))
    }

    /// That of a piece which text could be split into otherwise. A user's symbol has none.
    pub(in crate::text::tokenize) fn score(&self, piece: &str) -> Option<f32> {
        if self.user_symbols.prefixes(piece).any(|(length, _)| length == piece.len()) {
            return None;
        }
        match &self.algorithm {
            Algorithm::Unigram(unigrams) => unigrams.score(piece),
            Algorithm::Bpe(scores) => scores.get(piece).copied(),
            Algorithm::Characters(_) | Algorithm::Words(_) => None,
        }
    }

    /// For BPE, the turn of the merge that makes this `piece`.
    pub(in crate::text::tokenize) fn merge_rank(
        &self,
        piece: &str,
    ) -> Option<std::cmp::Reverse<i32>> {
        self.score(piece).map(|score| std::cmp::Reverse(bpe::sort_key(score)))
    }

    fn split(&self, text: &str) -> Vec<Span> {
        let spans = |parts: Vec<Range<usize>>, is_known: &dyn Fn(&str) -> bool| {
            let span =
                |bytes: Range<usize>| Span { is_known: is_known(&text[bytes.clone()]), bytes };
            parts.into_iter().map(span).collect()
        };
        match &self.algorithm {
            Algorithm::Unigram(unigrams) => unigrams
                .best(text, None)
                .into_iter()
                .map(|(bytes, piece)| Span { bytes, is_known: piece.is_some() })
                .collect(),
            Algorithm::Bpe(scores) => {
                spans(bpe::split(text, scores, &self.user_symbols), &|part| {
                    scores.contains_key(part)
                })
            }
            // Characters are what BPE starts from.
            Algorithm::Characters(known) => {
                spans(bpe::split(text, &HashMap::default(), &self.user_symbols), &|part| {
                    known.contains(part)
                })
            }
            Algorithm::Words(known) => {
                let mut bounds = vec![0];
                bounds.extend(text.match_indices(SPACE).map(|(at, _)| at).chain([text.len()]));
                bounds.dedup();
                spans(bounds.windows(2).map(|pair| pair[0]..pair[1]).collect(), &|part| {
                    known.contains(part)
                })
            }
        }
    }

    pub(in crate::text::tokenize) fn encode(&self, line: &str) -> String {
        let text = self.normalizer.apply(line, &self.user_symbols);
        let spans = self.split(&text);
        let mut pieces = Vec::new();
        // A run of unknown characters is one piece.
        for run in spans.chunk_by(|a, b| !a.is_known && !b.is_known) {
            let part = &text[run[0].bytes.start..run[run.len() - 1].bytes.end];
            if !run[0].is_known && self.has_byte_fallback {
                pieces.extend(part.bytes().map(|byte| format!("<0x{byte:02X}>")));
            } else {
                pieces.push(part.to_owned());
            }
        }
        pieces.join(" ")
    }

    pub(in crate::text::tokenize) fn decode(&self, pieces: &str) -> String {
        let mut bytes = Vec::new();
        for piece in pieces.split(' ').filter(|&piece| !self.controls.contains(piece)) {
            match fallback_byte(piece) {
                Some(byte) if self.has_byte_fallback => bytes.push(byte),
                _ => bytes.extend(piece.as_bytes()),
            }
        }
        let mut text = String::from_utf8_lossy(&bytes).replace(SPACE, " ").trim().to_owned();
        if let Some(denormalizer) = &self.denormalizer {
            text = denormalizer.apply(&text, &Trie::from_bytes(&[]));
        }
        // A line break spelled as a byte must not split the line.
        text.replace(['\n', '\r'], " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNKNOWN_PIECE: &[u8] = b"\x0A\x09\x0A\x05<unk>\x18\x02";
    const EMPTY_SPECS: &[u8] = b"\x12\0\x1A\0";

    #[test]
    fn absent_fields_take_their_defaults_and_unused_ones_may_hold_anything() {
        let piece_without_kind_or_score = b"\x0A\x06\x0A\x04\xE2\x96\x81a";
        let latin1_input_path = b"\x12\x03\x0A\x01\xE9";
        let latin1_normalizer_name = b"\x1A\x03\x0A\x01\xE9";
        let field_200 = b"\xC0\x0C\x01";
        let bytes = [
            UNKNOWN_PIECE,
            piece_without_kind_or_score,
            latin1_input_path,
            latin1_normalizer_name,
            field_200,
        ];
        let model = SentencePiece::parse(&bytes.concat()).unwrap();
        assert_eq!(model.encode(" a  a "), "▁a ▁a");
    }

    #[test]
    fn the_damaged_part_is_named() {
        let cause = |parts: &[&[u8]]| SentencePiece::try_parse(&parts.concat()).err().unwrap();
        assert_eq!(
            cause(&[UNKNOWN_PIECE, b"\x0A\x03\x0A\x01\xE9", EMPTY_SPECS]),
            "piece 1 is damaged"
        );
        assert_eq!(cause(&[UNKNOWN_PIECE]), "its description is missing or damaged");
        assert_eq!(cause(&[EMPTY_SPECS]), "it has no piece for the unknown");
        assert!(cause(&[&UNKNOWN_PIECE[..5]]).starts_with("it is cut short"));
    }
}
