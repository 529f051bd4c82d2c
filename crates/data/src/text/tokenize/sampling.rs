//! Splitting the words of binarised text anew, at random.

use std::sync::Arc;

use super::bpe_dropout;
use super::merges::{Merges, WORD_END};
use super::sentencepiece::{SPACE, SentencePiece, Unigrams};
use super::tokenizer::Subwords;
use crate::random::Draws;
use crate::{Dictionary, InputError, Result, Tokenizer, UNK};

/// How a word's split is drawn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SubwordSampling {
    /// With this probability of overlooking a merge.
    BpeDropout(f64),
    /// By its probability to this power (Kudo, 2018).
    Unigram(f64),
}

impl SubwordSampling {
    /// The flag that asks for it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::BpeDropout(_) => "--bpe-dropout",
            Self::Unigram(_) => "--unigram-alpha",
        }
    }

    fn value(self) -> f64 {
        let (Self::BpeDropout(value) | Self::Unigram(value)) = self;
        value
    }
}

/// Gives a sentence other ids that spell the same text, and never `<unk>` for what was known.
pub struct SubwordSampler {
    way: SubwordSampling,
    subwords: Arc<Subwords>,
    dictionary: Dictionary,
    /// For each id, whether the tokenizer makes it of text. Any other, such as a tag, stays as it is.
    is_piece: Vec<bool>,
    /// For unigram sampling, the pieces that the dictionary has.
    unigrams: Option<Unigrams>,
}

impl SubwordSampler {
    /// Takes the one of the `ways` that suits the `tokenizer`.
    pub fn new(
        tokenizer: Option<&Tokenizer>,
        dictionary: &Dictionary,
        ways: &[SubwordSampling],
    ) -> Result<Self> {
        let flags = ways.iter().map(|way| way.flag()).collect::<Vec<_>>().join(" or ");
        let Some(subwords) = tokenizer.and_then(Tokenizer::subword_stage) else {
            return Err(InputError::settings(
                format!(
                    "{flags} needs the subword model that split the text, and the data has none"
                ),
                "name it with --bpe-codes or --sentencepiece-model",
            ));
        };
        let symbols = (0..dictionary.size() as u32).map(|id| (id, dictionary.symbol(id)));
        let (is_bpe, mut is_piece): (bool, Vec<bool>) = match &*subwords {
            Subwords::Transformers(_) => (false, vec![false; dictionary.size()]),
            Subwords::Merges(merges) => {
                (true, symbols.map(|(id, symbol)| id > UNK && merges.can_make(symbol)).collect())
            }
            Subwords::SentencePiece(model) => {
                let is_piece = |(id, symbol)| id > UNK && model.score(symbol).is_some();
                (model.is_bpe(), symbols.map(is_piece).collect())
            }
        };
        let whole = tokenizer.into_iter().flat_map(Tokenizer::symbols);
        for id in whole.filter_map(|symbol| dictionary.find(symbol)) {
            is_piece[id as usize] = false;
        }
        let has_splits = is_piece.contains(&true);
        let suits =
            |way: &&SubwordSampling| is_bpe == matches!(way, SubwordSampling::BpeDropout(_));
        let Some(&way) = ways.iter().find(suits).filter(|_| has_splits) else {
            return Err(InputError::settings(
                format!(
                    "{flags} does not apply to {}",
                    tokenizer.map_or(String::new(), Tokenizer::summary)
                ),
                "--bpe-dropout is for BPE, and --unigram-alpha for a unigram model; --subword-sampling-side chooses one language",
            ));
        };
        let unigrams = match &*subwords {
            Subwords::SentencePiece(model) if !is_bpe => {
                let ids = (0..dictionary.size() as u32).filter(|&id| is_piece[id as usize]);
                let scored =
                    |id| Some((dictionary.symbol(id), model.score(dictionary.symbol(id))?));
                Some(Unigrams::new(&ids.filter_map(scored).collect::<Vec<_>>()))
            }
            _ => None,
        };
        Ok(Self { way, subwords, dictionary: dictionary.clone(), is_piece, unigrams })
    }

    /// The way that it has taken.
    pub fn way(&self) -> SubwordSampling {
        self.way
    }

    /// Fails unless the tokenizer is the one that split these `sentences`.
    pub fn check(&self, sentences: impl Iterator<Item = Vec<u32>>) -> Result<()> {
        let mut words = 0;
        let mut others = 0;
        for ids in sentences {
            for word in self.words(&ids).filter(|word| word.iter().all(|&id| id > UNK)) {
                words += 1;
                others += usize::from(self.split(word, None).as_deref() != Some(word));
            }
        }
        // A vocabulary threshold, a glossary or tags account for a few.
        if others * 4 > words {
            return Err(InputError::new(
                format!(
                    "the subword model splits {others} of {words} words otherwise than the data has them"
                ),
                "name the model that split the text, with --bpe-codes or --sentencepiece-model",
            ));
        }
        Ok(())
    }

    /// The same `key` gives the same result.
    pub fn sample(&self, ids: &[u32], key: [u32; 4]) -> Vec<u32> {
        let mut draws = Draws::keyed(key);
        let mut sampled = Vec::with_capacity(2 * ids.len());
        for word in self.words(ids) {
            sampled.extend(self.split(word, Some(&mut draws)).as_deref().unwrap_or(word));
        }
        sampled
    }

    fn words<'a>(&'a self, ids: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        let is_piece = |id: u32| self.is_piece[id as usize];
        ids.chunk_by(move |&left, &right| match &*self.subwords {
            Subwords::Merges(merges) => self.dictionary.symbol(left).ends_with(merges.separator()),
            Subwords::SentencePiece(_) | Subwords::Transformers(_) => {
                is_piece(left)
                    && is_piece(right)
                    && !self.dictionary.symbol(right).starts_with(SPACE)
            }
        })
    }

    /// A new split of a `word` or, without `draws`, the tokenizer's own. `None` if that would need a
    /// symbol which the dictionary lacks, or if the word is not all the tokenizer's.
    fn split(&self, word: &[u32], draws: Option<&mut Draws>) -> Option<Vec<u32>> {
        if !word.iter().all(|&id| self.is_piece[id as usize]) {
            return None;
        }
        match &*self.subwords {
            Subwords::Merges(merges) => self.split_by_merges(merges, word, draws),
            Subwords::SentencePiece(model) => self.split_into_pieces(model, word, draws),
            Subwords::Transformers(_) => None,
        }
    }

    fn split_by_merges(
        &self,
        merges: &Merges,
        word: &[u32],
        draws: Option<&mut Draws>,
    ) -> Option<Vec<u32>> {
        let separator = merges.separator();
        let (&last, inner) = word.split_last()?;
        if self.dictionary.symbol(last).ends_with(separator) {
            return None;
        }
        let stem = |&id: &u32| self.dictionary.symbol(id).strip_suffix(separator);
        let mut text: String = inner.iter().map(stem).collect::<Option<_>>()?;
        text += self.dictionary.symbol(last);
        let length = text.len();
        text += WORD_END;
        let letters: Vec<_> = merges.letters(&text[..length]).chain([text.len()]).collect();
        let rank = |pair| merges.rank(&text, pair);
        let bounds = bpe_dropout::merge(&letters, rank, self.dropping(draws));
        let parts = bounds.windows(2).filter(|part| part[0] < length);
        parts
            .map(|part| match part[1] {
                end if end < length => self.piece(&format!("{}{separator}", &text[part[0]..end])),
                _ => self.piece(&text[part[0]..length]),
            })
            .collect()
    }

    fn split_into_pieces(
        &self,
        model: &SentencePiece,
        word: &[u32],
        draws: Option<&mut Draws>,
    ) -> Option<Vec<u32>> {
        let text: String = word.iter().map(|&id| self.dictionary.symbol(id)).collect();
        let bounds = match (&self.unigrams, draws) {
            (Some(unigrams), Some(draws)) => unigrams.sample(&text, self.way.value(), draws)?,
            (Some(unigrams), None) => {
                let ends = unigrams.best(&text, None).into_iter().map(|(bytes, _)| bytes.end);
                [0].into_iter().chain(ends).collect()
            }
            (None, draws) => {
                let letters: Vec<_> =
                    text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
                let rank = |[start, _, end]: [usize; 3]| model.merge_rank(&text[start..end]);
                bpe_dropout::merge(&letters, rank, self.dropping(draws))
            }
        };
        bounds.windows(2).map(|part| self.piece(&text[part[0]..part[1]])).collect()
    }

    /// Decides, for one merge after another, whether it is overlooked.
    fn dropping(&self, mut draws: Option<&mut Draws>) -> impl FnMut() -> bool {
        move || draws.as_mut().is_some_and(|draws| draws.uniform() < self.way.value())
    }

    fn piece(&self, symbol: &str) -> Option<u32> {
        self.dictionary.find(symbol).filter(|&id| self.is_piece[id as usize])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::tokenizer::SubwordConfig;
    use super::*;
    use crate::SubwordKind;

    const DRAWS: u32 = 20_000;

    fn sampler(
        kind: SubwordKind,
        model: &[u8],
        symbols: &str,
        way: SubwordSampling,
    ) -> SubwordSampler {
        let tokenizer = Tokenizer::new(None, Some(SubwordConfig::new(kind, model, "@@"))).unwrap();
        let lines: String = symbols.split(' ').map(|symbol| format!("{symbol} 1\n")).collect();
        SubwordSampler::new(Some(&tokenizer), &Dictionary::parse(&lines, "dict").unwrap(), &[way])
            .unwrap()
    }

    /// A SentencePiece model of this type.
    fn model(model_type: u8, pieces: &[(&str, f32)]) -> Vec<u8> {
        let mut bytes = b"\x0A\x09\x0A\x05<unk>\x18\x02".to_vec();
        for (piece, score) in pieces {
            let length = piece.len() as u8;
            bytes.extend(
                [
                    &[0x0A, length + 7, 0x0A, length],
                    piece.as_bytes(),
                    &[0x15],
                    &score.to_le_bytes(),
                ]
                .concat(),
            );
        }
        bytes.extend([0x12, 2, 0x18, model_type, 0x1A, 0]);
        bytes
    }

    #[track_caller]
    fn assert_shares(sampler: &SubwordSampler, text: &str, expected: &[(&str, f64)]) {
        let ids = sampler.dictionary.encode(text);
        let mut shares = BTreeMap::<String, f64>::new();
        for draw in 0..DRAWS {
            let sampled = sampler.sample(&ids, [1, 1, draw, 0]);
            *shares.entry(sampler.dictionary.decode(&sampled, "<unk>")).or_default() +=
                1.0 / f64::from(DRAWS);
        }
        assert_eq!(shares.len(), expected.len(), "{shares:?}");
        for (split, share) in expected {
            assert!((shares[*split] - share).abs() < 0.012, "{split}: {shares:?}");
        }
    }

    const CODES: &[u8] = b"#version: 0.2\na b\nb c</w>\nab c</w>\n";

    #[test]
    fn each_step_of_bpe_overlooks_each_merge_with_the_rate() {
        let way = SubwordSampling::BpeDropout(0.25);
        let expected = [0.75 * 0.75, 0.75 * 0.25, 0.25 * 0.75, 0.25 * 0.25];
        let of_codes = sampler(SubwordKind::SubwordNmt, CODES, "abc ab@@ a@@ b@@ bc c", way);
        let splits = ["abc", "ab@@ c", "a@@ bc", "a@@ b@@ c"];
        assert_shares(&of_codes, "abc", &splits.into_iter().zip(expected).collect::<Vec<_>>());

        let pieces =
            model(2, &[("▁a", -1.0), ("▁ab", -2.0), ("▁", -3.0), ("a", -4.0), ("b", -5.0)]);
        let of_pieces = sampler(SubwordKind::Sentencepiece, &pieces, "▁ab ▁a ▁ a b", way);
        assert_shares(&of_pieces, "▁ab", &[("▁ab", 0.5625), ("▁a b", 0.1875), ("▁ a b", 0.25)]);
    }

    #[test]
    fn what_the_dictionary_or_the_tokenizer_lacks_stays_as_it_is() {
        let way = SubwordSampling::BpeDropout(0.25);
        let sampler = sampler(SubwordKind::SubwordNmt, CODES, "abc ab@@ a@@ b@@ c cab c@@ b", way);
        // There is no `bc`, and `cab` is a tag.
        let expected = [
            ("cab a@@ <unk> abc", 0.75),
            ("cab a@@ <unk> ab@@ c", 0.1875),
            ("cab a@@ <unk> a@@ b@@ c", 0.0625),
        ];
        assert_shares(&sampler, "cab a@@ z abc", &expected);
        assert!(sampler.check([sampler.dictionary.encode("abc abc")].into_iter()).is_ok());
        assert!(sampler.check([sampler.dictionary.encode("a@@ b@@ c")].into_iter()).is_err());
    }

    #[test]
    fn a_unigram_split_is_drawn_by_its_probability_to_the_power() {
        let pieces =
            [("▁ab", -3.0), ("▁a", -1.0), ("b", -1.0), ("▁", -2.0), ("ab", -2.0), ("a", -0.1)];
        let way = SubwordSampling::Unigram(0.5);
        // Without `a`, the split into letters is not there to be drawn.
        let sampler = sampler(SubwordKind::Sentencepiece, &model(1, &pieces), "▁ab ▁a b ▁ ab", way);
        let weights = [("▁ab", -3.0), ("▁a b", -2.0), ("▁ ab", -4.0)]
            .map(|(split, score): (_, f64)| (split, (0.5 * score).exp()));
        let sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
        assert_shares(&sampler, "▁a b", &weights.map(|(split, weight)| (split, weight / sum)));
    }
}
