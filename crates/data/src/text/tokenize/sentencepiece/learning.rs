//! Learning a unigram model (Kudo, 2018): start from many substrings, and in turn estimate their
//! probabilities and drop those that the text can best do without.

use foldhash::HashMap;
use prost::Message;
use rayon::prelude::*;

use super::lattice::Unigrams;
use super::normalizer::{SPACE, tidying_spec};
use super::proto::{CONTROL, ModelProto, NORMAL, PieceProto, TrainerSpec, UNIGRAM, UNKNOWN};
use crate::{InputError, Result};

const SPECIALS: [(&str, i32); 3] = [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL)];
const LONGEST_PIECE: usize = 16;
const MOST_SEEDS: usize = 1_000_000;
const KEPT_EACH_ROUND: f64 = 0.8;
/// Sums are taken in this many parts whatever the number of threads, so the model is always the same.
const PARTS: usize = 16;

type Counted = Vec<(String, u64)>;
/// Pieces and their log-probabilities. The single characters come first, and are never dropped.
type Pieces = Vec<(String, f32)>;

/// The bytes of a `.model` with `size` pieces, from normalised words and their counts. If there are too
/// many pieces to get there in `rounds`, each round drops a larger share.
pub(in crate::text::tokenize) fn learn(
    words: &[(String, u64)],
    size: usize,
    coverage: f64,
    rounds: u32,
) -> Result<Vec<u8>> {
    let alphabet = alphabet(words, coverage);
    let letters = alphabet.len();
    let wanted = size.saturating_sub(SPECIALS.len());
    if wanted < letters {
        return Err(InputError::settings(
            format!("--vocab-size {size} has no room for the text's {letters} characters"),
            format!("give more than {}, or lower --character-coverage", letters + SPECIALS.len()),
        ));
    }
    let runs = runs(words, &alphabet);
    let seeds: Vec<_> = alphabet
        .into_iter()
        .map(|(character, count)| (character.to_string(), count))
        .chain(repeated_substrings(&runs))
        .collect();
    let mut pieces =
        with_scores(seeds.into_iter().map(|(piece, count)| (piece, count as f64)).collect());
    for rounds_left in (0..=rounds).rev() {
        for _ in 0..2 {
            crate::check_cancelled()?;
            pieces = reestimate(pieces, &runs, letters, wanted);
        }
        if pieces.len() <= wanted {
            break;
        }
        let needed = (wanted as f64 / pieces.len() as f64).powf(1.0 / f64::from(rounds_left));
        let share = KEPT_EACH_ROUND.min(needed);
        let kept = if rounds_left == 1 {
            wanted
        } else {
            wanted.max((pieces.len() as f64 * share) as usize)
        };
        pieces = prune(pieces, &runs, letters, kept);
    }
    if pieces.len() < wanted {
        log::warn!(
            "the text has material for only {} pieces, not {size}",
            pieces.len() + SPECIALS.len()
        );
    }
    pieces.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(serialize(&pieces))
}

/// The commonest characters, which between them make up `coverage` of the text.
fn alphabet(words: &[(String, u64)], coverage: f64) -> Vec<(char, u64)> {
    let mut counts: HashMap<char, u64> = HashMap::default();
    for (word, count) in words {
        for character in word.chars().chain([SPACE]).filter(|&character| character != '\0') {
            *counts.entry(character).or_default() += count;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by_key(|&(character, count)| {
        (character != SPACE, std::cmp::Reverse(count), character)
    });
    let mut missing = (counts.iter().map(|entry| entry.1).sum::<u64>() as f64 * coverage) as u64;
    let mut alphabet = Vec::new();
    for (character, count) in counts {
        if missing == 0 {
            break;
        }
        missing = missing.saturating_sub(count);
        alphabet.push((character, count));
    }
    alphabet
}

/// A piece stays within one script; digits and punctuation count as one more.
fn script(character: char) -> u32 {
    match u32::from(character) {
        0x3040..=0x30FF | 0x3400..=0x9FFF => 0x3040,
        0xAC00..=0xD7AF => 0xAC00,
        // These blocks' vowel and tone marks are not all letters to Unicode.
        code @ 0x900..=0x109F => code & !0x7F,
        0x300..=0x36F => 1,
        _ if !character.is_alphabetic() => 0,
        ..0x300 | 0x1E00..=0x1EFF => 1,
        code => code & !0xFF,
    }
}

/// The stretches of the words that a piece may span, with their counts.
fn runs(words: &[(String, u64)], alphabet: &[(char, u64)]) -> Counted {
    let known: foldhash::HashSet<char> = alphabet.iter().map(|entry| entry.0).collect();
    let mut counts: HashMap<String, u64> = HashMap::default();
    for (word, count) in words {
        let characters: Vec<char> = [SPACE].into_iter().chain(word.chars()).collect();
        for stretch in characters.split(|character| !known.contains(character)) {
            for run in stretch.chunk_by(|&a, &b| a == SPACE || script(a) == script(b)) {
                *counts.entry(run.iter().collect()).or_default() += count;
            }
        }
    }
    let mut runs = Vec::from_iter(counts);
    runs.sort_unstable();
    runs
}

/// Substrings that occur twice or more, and not only as the start of one longer substring. Each
/// comes with its count times its length.
fn repeated_substrings(runs: &Counted) -> Counted {
    /// A substring that grows by a character in each round.
    struct Candidate<'a> {
        /// A run from some character to its end.
        suffix: &'a str,
        /// The bytes of `suffix` taken so far.
        taken: usize,
        count: u64,
    }
    let mut candidates = Vec::new();
    for (run, count) in runs {
        for (at, _) in run.char_indices() {
            candidates.push(Candidate { suffix: &run[at..], taken: 0, count: *count });
        }
    }
    let mut seeds: Vec<(&str, u64)> = Vec::new();
    let mut shorter: HashMap<&str, u64> = HashMap::default();
    // The last round has no candidates, and only collects those of the round before.
    for length in 1..=LONGEST_PIECE + 1 {
        candidates.retain_mut(|Candidate { suffix, taken, .. }| {
            match suffix[*taken..].chars().next() {
                Some(next) if length <= LONGEST_PIECE => {
                    *taken += next.len_utf8();
                    true
                }
                _ => false,
            }
        });
        let mut counts: HashMap<&str, u64> = HashMap::default();
        for &Candidate { suffix, taken, count } in &candidates {
            *counts.entry(&suffix[..taken]).or_default() += count;
        }
        counts.retain(|_, count| *count >= 2);
        candidates.retain(|&Candidate { suffix, taken, .. }| counts.contains_key(&suffix[..taken]));
        for (text, count) in &counts {
            let start = &text[..text.char_indices().next_back().map_or(0, |(at, _)| at)];
            if shorter.get(start) == Some(count) {
                shorter.remove(start);
            }
        }
        // Single characters are in the alphabet already.
        let shorter_length = length as u64 - 1;
        if shorter_length > 1 {
            seeds.extend(shorter.into_iter().map(|(text, count)| (text, count * shorter_length)));
        }
        shorter = counts;
    }
    seeds.sort_unstable_by_key(|&(text, weight)| (std::cmp::Reverse(weight), text));
    seeds.into_iter().take(MOST_SEEDS).map(|(text, weight)| (text.to_owned(), weight)).collect()
}

fn with_scores(counts: Vec<(String, f64)>) -> Pieces {
    // Nearly the digamma function, which holds a piece's rareness against it more than a logarithm does.
    let discounted =
        |count: f64| (count - 0.5).max(count * count / 2.0 / count.max(1.0)).max(1e-3).ln();
    let total = discounted(counts.iter().map(|entry| entry.1).sum());
    counts.into_iter().map(|(piece, count)| (piece, (discounted(count) - total) as f32)).collect()
}

fn sum_over_runs(
    runs: &Counted,
    pieces: usize,
    add: impl Fn(&str, f64, &mut [f64]) + Sync,
) -> Vec<f64> {
    let of_part = |part: &[(String, u64)]| {
        let mut counts = vec![0.0; pieces];
        for (run, count) in part {
            add(run, *count as f64, &mut counts);
        }
        counts
    };
    let parts: Vec<_> = runs.par_chunks(runs.len().div_ceil(PARTS).max(1)).map(of_part).collect();
    (0..pieces).map(|piece| parts.iter().map(|counts| counts[piece]).sum()).collect()
}

/// One step of expectation and maximisation. Pieces that are hardly used go, while there are enough.
fn reestimate(pieces: Pieces, runs: &Counted, letters: usize, wanted: usize) -> Pieces {
    let model = Unigrams::new(&pieces);
    let counts = sum_over_runs(runs, pieces.len(), |run, weight, counts| {
        model.add_expected(run, weight, counts)
    });
    let is_used = |index: usize| index < letters || counts[index] >= 0.5;
    let has_enough = (0..pieces.len()).filter(|&index| is_used(index)).count() >= wanted;
    let kept = pieces.into_iter().enumerate().filter(|&(index, _)| is_used(index) || !has_enough);
    with_scores(kept.map(|(index, (piece, _))| (piece, counts[index])).collect())
}

/// Keeps the `kept` pieces whose loss would cost the text the most likelihood.
fn prune(pieces: Pieces, runs: &Counted, letters: usize, kept: usize) -> Pieces {
    let model = Unigrams::new(&pieces);
    let spelling = |text: &str, without| {
        model.best(text, without).into_iter().filter_map(|(_, piece)| Some(piece? as usize))
    };
    let uses = sum_over_runs(runs, pieces.len(), |run, weight, counts| {
        for piece in spelling(run, None) {
            counts[piece] += weight;
        }
    });
    let total: f64 = uses.iter().sum();
    let cost = |index: usize| match uses[index] {
        _ if index < letters => f64::INFINITY,
        0.0 => f64::NEG_INFINITY,
        own => {
            let others: Vec<_> = spelling(&pieces[index].0, Some(index as u32)).collect();
            let new_total = total + own * (others.len() as f64 - 1.0);
            own * ((own / total).ln()
                - others.iter().map(|&other| ((uses[other] + own) / new_total).ln()).sum::<f64>())
        }
    };
    let mut ranked: Vec<_> =
        (0..pieces.len()).into_par_iter().map(|index| (cost(index), index)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked[..kept].iter().map(|&(_, index)| pieces[index].clone()).collect()
}

fn serialize(pieces: &Pieces) -> Vec<u8> {
    let encode = |text: &str, score, kind| {
        PieceProto { piece: Some(text.to_owned()), score: Some(score), kind: Some(kind) }
            .encode_to_vec()
    };
    let specials = SPECIALS.into_iter().map(|(text, kind)| encode(text, 0.0, kind));
    let learned = pieces.iter().map(|(text, score)| encode(text, *score, NORMAL));
    let trainer = TrainerSpec {
        model_type: Some(UNIGRAM),
        vocab_size: Some((SPECIALS.len() + pieces.len()) as i32),
        ..TrainerSpec::default()
    };
    let model = ModelProto {
        pieces: specials.chain(learned).collect(),
        trainer_spec: Some(trainer.encode_to_vec()),
        normalizer_spec: Some(tidying_spec().encode_to_vec()),
        denormalizer_spec: None,
    };
    model.encode_to_vec()
}
