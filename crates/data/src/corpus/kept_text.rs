//! The text of a split, which `preprocess` keeps because ids lose what the dictionary does not know.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::parallel_corpus::Part;
use crate::io::with_suffix;
use crate::{
    DataFolder, Dataset, Dictionary, Lines, ParallelCorpus, Result, Sides, SubwordMarks, Tokenizer,
    UNK,
};

pub(super) fn kept_text_path(prefix: &Path) -> PathBuf {
    with_suffix(prefix, "txt")
}

/// One side of a split, a line for each sentence, as it was given to `preprocess`.
pub struct KeptText {
    lines: Vec<String>,
    /// What made the dataset's tokens of them. Without it, they are those tokens.
    tokenizer: Option<Tokenizer>,
}

impl KeptText {
    /// A sentence's tokens, the unknown ones included.
    pub fn tokens(&self, sentence: u32) -> String {
        let line = &self.lines[sentence as usize];
        self.tokenizer.as_ref().map_or_else(|| line.clone(), |tokenizer| tokenizer.encode(line))
    }

    /// A sentence in the form of translations whose tokens have been joined by `marks` and `tokenizer`.
    pub fn plain_text(
        &self,
        sentence: u32,
        marks: SubwordMarks,
        tokenizer: Option<&Tokenizer>,
    ) -> String {
        if tokenizer.is_some() && tokenizer == self.tokenizer.as_ref() {
            return self.lines[sentence as usize].clone();
        }
        marks.plain_text(&self.tokens(sentence), tokenizer)
    }

    /// `None` unless every dataset has text beside it that gives its ids. Another program may have
    /// written the dataset again and left the text.
    fn read(
        datasets: &[&Dataset],
        dictionary: &Dictionary,
        tokenizer: Option<Tokenizer>,
    ) -> Result<Option<Self>> {
        let mut lines = Vec::new();
        for dataset in datasets {
            let is_text = dataset.path().extension().is_none_or(|ending| ending != "bin");
            let prefix =
                if is_text { dataset.path().to_owned() } else { dataset.path().with_extension("") };
            let Some(path) =
                [kept_text_path(&prefix), prefix].into_iter().find(|path| path.is_file())
            else {
                return Ok(None);
            };
            lines.extend(Lines::open(&path)?.collect::<Result<Vec<_>>>()?);
        }
        let sentences: Vec<_> = datasets
            .iter()
            .flat_map(|dataset| (0..dataset.count()).map(move |index| (dataset, index)))
            .collect();
        let mut text = Self { lines, tokenizer };
        let fits = |text: &Self| {
            text.lines.len() == sentences.len()
                && sentences.par_iter().enumerate().all(|(line, (dataset, index))| {
                    dictionary.encode(&text.tokens(line as u32)) == dataset.get(*index)
                })
        };
        // Text that was already tokenised may lie in a folder that has a tokenizer.
        let is_found = fits(&text) || text.tokenizer.take().is_some() && fits(&text);
        Ok(is_found.then_some(text))
    }
}

impl DataFolder {
    /// The text of the sources of one of this folder's splits, if it has been kept.
    #[doc(hidden)]
    pub fn source_text(&self, corpus: &ParallelCorpus) -> Result<Option<KeptText>> {
        let datasets: Vec<_> = corpus.parts.iter().map(|part| &part.source).collect();
        KeptText::read(&datasets, &self.dictionaries()[0], Sides::from(self.tokenizers()?).source)
    }

    /// The text of its targets. If that has not been kept, and ids are not as good, it warns.
    #[doc(hidden)]
    pub fn references(&self, corpus: &ParallelCorpus) -> Result<Option<KeptText>> {
        let targets = corpus.parts.iter().map(|Part { target, .. }| target.as_ref());
        let Some(datasets) = targets.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let tokenizer = Self::tokenizers_of(self.path(), &[&self.languages()[1]])?.pop().flatten();
        let has_tokenizer = tokenizer.is_some();
        let text = KeptText::read(&datasets, &self.dictionaries()[1], tokenizer)?;
        let has_unknown = |dataset: &&Dataset| {
            (0..dataset.count()).any(|index| dataset.get(index).contains(&UNK))
        };
        if text.is_none() && (has_tokenizer || datasets.iter().any(has_unknown)) {
            log::warn!(
                "{} has no text beside it, so BLEU is against references that went through the dictionary, and is not the true score; run `preprocess` again, which keeps that of valid and test, or use `score` with the real references",
                datasets[0].path().display()
            );
        }
        Ok(text)
    }
}
