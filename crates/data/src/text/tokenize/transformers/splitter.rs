//! The three kinds of subword model that a pre-trained tokenizer may have, in a form that can be changed.

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::files::{PIPELINE, damaged};
use super::learning::Merge;
use crate::Result;
use crate::text::tokenize::sentencepiece::PieceList;

/// How much likelier, as a logarithm, a new piece of a unigram model is than its parts.
const PREFERENCE: f64 = 0.1;

/// What splits text into pieces.
pub(super) enum Splitter {
    /// The model of a `tokenizer.json` of BPE.
    Merges(Vec<[String; 2]>),
    /// That of a unigram model.
    Scores(HashMap<String, f64>),
    /// A SentencePiece model.
    Pieces(PieceList),
}

impl Splitter {
    pub(super) fn of_pipeline(model: &Value) -> Result<Self> {
        let Some(merges) = model["merges"].as_array() else {
            let scored: Vec<(String, f64)> = serde_json::from_value(model["vocab"].clone())
                .map_err(|cause| {
                    damaged(PIPELINE, format!("it is neither BPE nor unigram: {cause}"))
                })?;
            return Ok(Self::Scores(scored.into_iter().collect()));
        };
        let pair = |merge: &Value| {
            let joined = merge.as_str().and_then(|text| text.split_once(' '));
            let (first, second) = joined.or(merge[0].as_str().zip(merge[1].as_str()))?;
            Some([first.to_owned(), second.to_owned()])
        };
        Ok(Self::Merges(merges.iter().filter_map(pair).collect()))
    }

    /// Whether BPE builds each piece from smaller ones, which must then be kept with it.
    pub(super) fn merges(&self) -> bool {
        match self {
            Self::Merges(_) => true,
            Self::Scores(_) => false,
            Self::Pieces(list) => list.is_bpe(),
        }
    }

    /// Adds `characters`, as the least likely pieces.
    pub(super) fn add_characters(&mut self, characters: &[String]) {
        match self {
            Self::Merges(_) => {}
            Self::Scores(scores) => {
                let least = scores.values().copied().fold(0.0, f64::min);
                for character in characters {
                    scores.entry(character.clone()).or_insert(least);
                }
            }
            Self::Pieces(list) => {
                let least = list.least_score();
                characters.iter().for_each(|character| list.add(character, least));
            }
        }
    }

    /// Adds a piece that is taken where the two parts of `merge` were.
    pub(super) fn add_merge(&mut self, merge: &Merge) {
        let piece = merge.parts.concat();
        let score = |of_parts: f64| merge.share.ln().max(of_parts + PREFERENCE);
        match self {
            Self::Merges(merges) => merges.push(merge.parts.clone()),
            Self::Scores(scores) => {
                let of_parts = merge.parts.iter().filter_map(|part| scores.get(part)).sum();
                scores.entry(piece).or_insert(score(of_parts));
            }
            // The highest score is merged first.
            Self::Pieces(list) if list.is_bpe() => list.add(&piece, list.least_score() - 1.0),
            Self::Pieces(list) => {
                let of_parts: f32 = merge.parts.iter().filter_map(|part| list.score(part)).sum();
                list.add(&piece, score(of_parts.into()) as f32);
            }
        }
    }

    pub(super) fn retain(&mut self, kept: &HashSet<String>) {
        match self {
            Self::Merges(merges) => merges.retain(|parts| {
                parts.iter().all(|part| kept.contains(part)) && kept.contains(&parts.concat())
            }),
            Self::Scores(scores) => scores.retain(|piece, _| kept.contains(piece)),
            Self::Pieces(list) => list.retain(|piece| kept.contains(piece)),
        }
    }
}
