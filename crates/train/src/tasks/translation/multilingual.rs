//! The data of `translation_multi_simple_epoch`: several directions with one pair of dictionaries.

use std::collections::BTreeMap;

use ferroseq_data::{DataFolder, Dictionary, Sides, Tokenizer};
use ferroseq_model::{DICTIONARY_ROLES, Description, MULTILINGUAL_TASK, Tagging};

use super::pairs::{Direction, SentencePairs};
use crate::{Error, Result, TaskRequest};

impl TaskRequest<'_> {
    pub(super) fn multilingual_pairs(&self, tagging: &Tagging) -> Result<SentencePairs> {
        let pairs = self.chosen_pairs(tagging)?;
        let mut languages: Sides<Vec<&str>> = Sides {
            source: pairs.iter().map(|pair| &*pair.source).collect(),
            target: pairs.iter().map(|pair| &*pair.target).collect(),
        };
        for side in [&mut languages.source, &mut languages.target] {
            side.sort_unstable();
            side.dedup();
        }
        let has_choice = |pair: &Sides<String>| {
            pairs.iter().any(|other| other.source == pair.source && other != pair)
        };
        if !tagging.names_target() && pairs.iter().any(has_choice) {
            log::warn!(
                "no tag tells the model which language to translate into; add --encoder-langtok tgt or --decoder-langtok"
            );
        }

        let given = self.options.languages.many.dictionaries()?;
        let shared = |given: Option<Dictionary>, languages: &[&str]| {
            let mut dictionary = given.map_or_else(|| self.shared_dictionary(languages), Ok)?;
            tagging.added_symbols().iter().for_each(|symbol| dictionary.add_symbol(symbol));
            Ok::<_, Error>(dictionary)
        };
        let dictionaries = Sides {
            source: shared(given.source, &languages.source)?,
            target: shared(given.target, &languages.target)?,
        };
        let mut text = Description::default();
        text.dictionaries
            .extend(Sides::from(DICTIONARY_ROLES).map(str::to_owned).zip(dictionaries.clone()));
        text.tokenizers = self.tokenizers(&languages)?;

        let open = |pair: &Sides<String>| {
            let languages = pair.as_ref().map(|language| Some(&**language));
            let folder =
                DataFolder::open_with(self.data, languages, dictionaries.clone().map(Some))?;
            let tags = tagging.tags(languages, folder.dictionaries())?;
            Ok(Direction {
                folder,
                tags,
                tokenizer: text.tokenizer_of(DICTIONARY_ROLES[1], &pair.target).cloned(),
            })
        };
        let directions = pairs.iter().map(open).collect::<Result<_>>()?;
        Ok(SentencePairs::new(directions, text, self.max_lengths))
    }

    /// All of them or, to validate a trained model, the ones that `-s` and `-t` name.
    fn chosen_pairs(&self, tagging: &Tagging) -> Result<Vec<Sides<String>>> {
        let pairs = match self.options.languages.given() {
            _ if self.file.is_none() => tagging.pairs().to_vec(),
            Sides { source: Some(source), target: Some(target) } => {
                vec![Sides { source, target }.map(str::to_owned)]
            }
            given => tagging.pairs_with(given),
        };
        if pairs.is_empty() {
            return Err(Error::settings(
                format!("--task {MULTILINGUAL_TASK} has no direction"),
                "list them, as in --lang-pairs en-de,en-fr, and check -s and -t",
            ));
        }
        Ok(pairs)
    }

    /// The dictionary that all the `languages` of one side must have.
    fn shared_dictionary(&self, languages: &[&str]) -> Result<Dictionary> {
        let first = DataFolder::dictionary_of(self.data, languages[0])?;
        for language in &languages[1..] {
            if let Some(difference) =
                first.difference(&DataFolder::dictionary_of(self.data, language)?)
            {
                return Err(Error::input(
                    format!(
                        "{}: the dictionaries of {} and {language} differ: {difference}",
                        self.data.display(),
                        languages[0]
                    ),
                    "one model needs one dictionary for a side; `preprocess --lang-pairs` makes it",
                ));
            }
        }
        Ok(first)
    }

    /// By their roles. They are the trained model's or else the data's, but for what the flags say.
    fn tokenizers(&self, languages: &Sides<Vec<&str>>) -> Result<BTreeMap<String, Tokenizer>> {
        let all = [&languages.source[..], &languages.target].concat();
        let mut of_data = DataFolder::tokenizers_of(self.data, &all)?.into_iter();
        let mut tokenizers = BTreeMap::new();
        for (role, languages) in Sides::from(DICTIONARY_ROLES).zip(languages.as_ref()) {
            let mut each = Vec::new();
            for (language, of_data) in languages.iter().zip(of_data.by_ref()) {
                let trained = self
                    .file
                    .and_then(|file| file.description().tokenizer_of(role, language))
                    .cloned();
                each.push(self.options.tokenizers.build_on(language, trained.or(of_data))?);
            }
            if each.iter().any(|tokenizer| *tokenizer != each[0]) {
                for (language, tokenizer) in languages.iter().zip(&each) {
                    let tokenizer = tokenizer.clone().ok_or_else(|| {
                        Error::input(
                            format!(
                                "{}: {language} has no tokenizer, but other languages do",
                                self.data.display()
                            ),
                            "preprocess them all alike, with --lang-pairs",
                        )
                    })?;
                    tokenizers.insert(format!("{role}.{language}"), tokenizer);
                }
            }
            tokenizers.extend(each.swap_remove(0).map(|tokenizer| (role.to_owned(), tokenizer)));
        }
        Ok(tokenizers)
    }
}
