//! `--replace-unk`: putting a word of the source in the place of each `<unk>` of a translation.

use std::collections::HashMap;
use std::path::PathBuf;

use ferroseq_data::{BOS, EOS, Lines, UNK, words};

use super::{Translation, Translator};
use crate::{Error, Hypothesis, Result};

/// The flag that replaces `<unk>`.
#[derive(Debug, Clone, Default, clap::Args)]
#[non_exhaustive]
pub struct UnknownWordOptions {
    /// Put the source word that the model attended to in the place of each unknown word, or what this
    /// file of `source target` lines has for it
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    pub replace_unk: Option<Option<PathBuf>>,
}

/// What source words become. One that is not here is copied.
pub type Glossary = HashMap<String, String>;

impl UnknownWordOptions {
    /// `None` if unknown words stay.
    #[doc(hidden)]
    pub fn glossary(&self) -> Result<Option<Glossary>> {
        let Some(Some(path)) = &self.replace_unk else {
            return Ok(self.replace_unk.as_ref().map(|_| Glossary::new()));
        };
        let mut glossary = Glossary::new();
        for (number, line) in (1..).zip(Lines::open(path)?) {
            match words(&line?).collect::<Vec<_>>()[..] {
                [] => {}
                [source, target, ..] => _ = glossary.insert(source.to_owned(), target.to_owned()),
                [word] => {
                    return Err(Error::input(
                        format!("{}, line {number}: {word} has no translation", path.display()),
                        "each line is a source word, a space and a target word",
                    ));
                }
            }
        }
        Ok(Some(glossary))
    }
}

impl Translator {
    /// The tokens of `hypothesis`, with `<unk>` replaced if there is a `glossary`.
    #[doc(hidden)]
    pub fn spell(
        &self,
        translation: &Translation,
        hypothesis: &Hypothesis,
        glossary: Option<&Glossary>,
    ) -> Result<String> {
        let [_, dictionary] = self.dictionaries();
        let source = &translation.request.source;
        let source_words = &translation.source_words;
        let tokens = &hypothesis.tokens;
        let Some(glossary) = glossary.filter(|_| tokens.contains(&UNK) && !source_words.is_empty())
        else {
            return Ok(dictionary.decode(&self.shown(tokens), "<unk>"));
        };
        if self.tags.start.is_some() {
            return Err(Error::settings(
                "--replace-unk does not work for a model with --lang-tok-replacing-bos-eos",
                "leave it out",
            ));
        }
        // A tag is no word of the source.
        let first = source.len() - 1 - source_words.len();
        let mut attention = self.ensemble()?.attention(source, tokens)?;
        attention.iter_mut().for_each(|row| drop(row.drain(..first)));
        let origins = align(&source[first..source.len() - 1], tokens, &attention);
        let hidden = [Some(BOS), Some(EOS), if self.keeps_tag { None } else { self.tags.target }];
        let spelt = tokens.iter().zip(origins).filter(|&(&id, _)| !hidden.contains(&Some(id))).map(
            |(&id, origin)| match origin {
                Some(origin) => {
                    glossary.get(&source_words[origin]).unwrap_or(&source_words[origin])
                }
                None => dictionary.symbol(id),
            },
        );
        Ok(spelt.collect::<Vec<&str>>().join(" "))
    }
}

/// For each `<unk>` of `target`, a position in `source`. Words that are unknown there too are handed out
/// first, each once; the rest get whatever they attend to most.
fn align(source: &[u32], target: &[u32], attention: &[Vec<f32>]) -> Vec<Option<usize>> {
    let unknown = || (0..target.len()).filter(|&row| target[row] == UNK);
    let mut pairs: Vec<_> =
        unknown().flat_map(|row| (0..source.len()).map(move |column| (row, column))).collect();
    pairs.sort_by(|a, b| attention[b.0][b.1].total_cmp(&attention[a.0][a.1]));
    let mut origins = vec![None; target.len()];
    let mut is_free: Vec<bool> = source.iter().map(|&id| id == UNK).collect();
    for &(row, column) in &pairs {
        if origins[row].is_none() && std::mem::take(&mut is_free[column]) {
            origins[row] = Some(column);
        }
    }
    for (row, column) in pairs {
        origins[row].get_or_insert(column);
    }
    origins
}

#[test]
fn unknown_source_words_go_first_and_attention_decides_the_rest() {
    let attention = [vec![0.1, 0.7, 0.2], vec![0.3; 3], vec![0.4, 0.5, 0.1]];
    assert_eq!(align(&[UNK, 7, 8], &[UNK, 9, UNK], &attention), [Some(1), None, Some(0)]);
}
