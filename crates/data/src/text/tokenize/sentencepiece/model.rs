//! A model that splits text into pieces as Google's library does, and joins them again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use foldhash::HashMap;

use super::lattice::Unigrams;
use super::normalizer::{Normalizer, SPACE};
use super::proto::{BPE, NORMAL, UNIGRAM, UNKNOWN, USER_DEFINED, all_bytes, integer};
use super::trie::Trie;
use crate::io::protobuf::{Wire, fields};
use crate::{InputError, Result};
/// Far beyond any piece, it keeps the trie shallow.
const MAX_PIECE_BYTES: usize = 2048;

enum Algorithm {
    Unigram(Unigrams),
    /// Each piece's score; the highest is merged first.
    Bpe(HashMap<String, f32>),
}

pub(in crate::text::tokenize) struct SentencePiece {
    normalizer: Normalizer,
    algorithm: Algorithm,
    /// Symbols that are neither normalised nor split.
    user_symbols: Trie,
    has_byte_fallback: bool,
    size: usize,
}

/// A part of the normalised text, and whether it is a piece of the model's.
type Span = (Range<usize>, bool);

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
        let model = fields(bytes).ok_or("it is cut short, or is another kind of file")?;
        let part = |number, name| {
            all_bytes(&model, number)
                .last()
                .and_then(fields)
                .ok_or(format!("its {name} is missing or damaged"))
        };
        let (trainer, normalizer) = (part(2, "description")?, part(3, "normaliser")?);
        let piece = |(index, bytes)| {
            let parsed = fields(bytes).and_then(|piece| {
                let score = piece.iter().find_map(|field| {
                    if let (2, Wire::Float(score)) = *field { Some(score) } else { None }
                });
                let text = std::str::from_utf8(all_bytes(&piece, 1).next()?).ok()?;
                Some((text, score.unwrap_or(0.0), integer(&piece, 3).unwrap_or(NORMAL)))
                    .filter(|piece| piece.1.is_finite() && text.len() <= MAX_PIECE_BYTES)
            });
            parsed.ok_or(format!("piece {index} is damaged"))
        };
        let pieces = all_bytes(&model, 1)
            .enumerate()
            .map(piece)
            .collect::<std::result::Result<Vec<_>, _>>()?;
        if !pieces.iter().any(|piece| piece.2 == UNKNOWN) {
            return Err("it has no piece for the unknown".to_owned());
        }

        let of_kind = |kind| {
            pieces
                .iter()
                .filter(move |piece| piece.2 == kind)
                .map(|&(text, score, _)| (text, score))
        };
        let algorithm = match integer(&trainer, 3).unwrap_or(UNIGRAM) {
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
            _ => return Err("only unigram and BPE models are supported".to_owned()),
        };
        Ok(Self {
            normalizer: Normalizer::parse(&normalizer, integer(&trainer, 24) == Some(1))
                .ok_or("its normaliser is damaged")?,
            algorithm,
            user_symbols: Trie::new(of_kind(USER_DEFINED).map(|(text, _)| (text, 0))),
            has_byte_fallback: integer(&trainer, 35) == Some(1),
            size: pieces.len(),
        })
    }

    pub(in crate::text::tokenize) fn size(&self) -> usize {
        self.size
    }

    pub(in crate::text::tokenize) fn encode(&self, line: &str) -> String {
        let text = self.normalizer.apply(line, &self.user_symbols);
        let spans = match &self.algorithm {
            Algorithm::Unigram(unigrams) => unigrams
                .best(&text, None)
                .into_iter()
                .map(|(span, piece)| (span, piece.is_some()))
                .collect(),
            Algorithm::Bpe(scores) => self.merge(&text, scores),
        };
        let mut pieces = Vec::new();
        // A run of unknown characters is one piece.
        for run in spans.chunk_by(|a, b| !a.1 && !b.1) {
            let part = &text[run[0].0.start..run[run.len() - 1].0.end];
            match !run[0].1 && self.has_byte_fallback {
                true => pieces.extend(part.bytes().map(|byte| format!("<0x{byte:02X}>"))),
                false => pieces.push(part.to_owned()),
            }
        }
        pieces.join(" ")
    }

    fn merge(&self, text: &str, scores: &HashMap<String, f32>) -> Vec<Span> {
        // By the byte at which a symbol starts: where it ends (0 once it is merged away), where the
        // one before it starts, and whether it is a user's.
        let (mut ends, mut previous, mut frozen) =
            (vec![0; text.len()], vec![None; text.len() + 1], vec![false; text.len()]);
        let mut start = 0;
        while let Some(character) = text[start..].chars().next() {
            let user = self.user_symbols.prefixes(&text[start..]).last();
            let end = start + user.map_or(character.len_utf8(), |(length, _)| length);
            (ends[start], previous[end], frozen[start]) = (end, Some(start), user.is_some());
            start = end;
        }
        let candidate = |ends: &[usize], left: usize| {
            let (right, end) = (ends[left], *ends.get(ends[left]).filter(|_| ends[left] > 0)?);
            let bits = scores
                .get(&text[left..end])
                .filter(|_| !frozen[left] && !frozen[right])
                .map(|score| (score + 0.0).to_bits().cast_signed())?;
            Some((if bits < 0 { bits ^ i32::MAX } else { bits }, Reverse(left), right, end))
        };
        let mut queue: BinaryHeap<_> =
            (0..text.len()).filter_map(|left| candidate(&ends, left)).collect();
        while let Some((_, Reverse(left), right, end)) = queue.pop() {
            if ends[left] == right && ends[right] == end {
                (ends[left], ends[right], previous[end]) = (end, 0, Some(left));
                queue.extend(
                    previous[left]
                        .into_iter()
                        .chain([left])
                        .filter_map(|left| candidate(&ends, left)),
                );
            }
        }
        let spans =
            ends.iter().enumerate().filter(|&(_, &end)| end > 0).map(|(start, &end)| start..end);
        spans.map(|span| (span.clone(), scores.contains_key(&text[span]))).collect()
    }

    pub(in crate::text::tokenize) fn decode(&self, pieces: &str) -> String {
        let byte = |piece: &str| {
            u8::from_str_radix(piece.strip_prefix("<0x")?.strip_suffix('>')?, 16)
                .ok()
                .filter(|_| self.has_byte_fallback)
        };
        let bytes = pieces.split(' ').flat_map(|piece| {
            byte(piece).map_or_else(|| piece.as_bytes().to_vec(), |byte| vec![byte])
        });
        // A line break spelled as a byte must not split the line.
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>())
            .replace([SPACE, '\n', '\r'], " ")
            .trim()
            .to_owned()
    }
}
