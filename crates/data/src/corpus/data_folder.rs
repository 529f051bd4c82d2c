//! A folder of preprocessed translation data: its languages, dictionaries and splits.

use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::file_names::{dictionary_path, file_names, numbered_split, tokenizer_path};
use super::parallel_corpus::Part;
use crate::{
    Dataset, Dictionary, ErrorKind, InputError, ParallelCorpus, Result, Sides, Tokenizer, map_file,
};

/// The output of `preprocess` for one direction of translation.
#[derive(Debug, Clone)]
pub struct DataFolder {
    path: PathBuf,
    languages: [String; 2],
    dictionaries: [Dictionary; 2],
}

impl DataFolder {
    /// Whether `folder` has a dictionary, of any language or of none.
    #[doc(hidden)]
    pub fn has_any_dictionary(folder: &Path) -> bool {
        let is_dictionary =
            |entry: std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"dict.");
        folder.read_dir().is_ok_and(|entries| entries.flatten().any(is_dictionary))
    }

    /// Loads the dictionaries. A language that is not given is taken from the files' names.
    pub fn open(path: &Path, source: Option<&str>, target: Option<&str>) -> Result<Self> {
        Self::open_with(path, Sides { source, target }, Sides::default())
    }

    /// The same with these `dictionaries`, where there are any, in place of the folder's.
    #[doc(hidden)]
    pub fn open_with(
        path: &Path,
        languages: Sides<Option<&str>>,
        dictionaries: Sides<Option<Dictionary>>,
    ) -> Result<Self> {
        let names = file_names(path)?;
        let languages = match (languages.source, languages.target) {
            (Some(source), Some(target)) => Sides { source, target },
            (source, target) => {
                guess_languages(&names, source, target).map_err(|e| e.within(path.display()))?
            }
        };
        let load = |given: Option<Dictionary>, language: &str| {
            given.map_or_else(|| Self::dictionary_of(path, language), Ok)
        };
        Ok(Self {
            path: path.to_owned(),
            languages: languages.map(str::to_owned).into(),
            dictionaries: [
                load(dictionaries.source, languages.source)?,
                load(dictionaries.target, languages.target)?,
            ],
        })
    }

    /// The dictionary of `language` in the folder at `path`.
    #[doc(hidden)]
    pub fn dictionary_of(path: &Path, language: &str) -> Result<Dictionary> {
        Dictionary::load(&dictionary_path(path, language))
    }

    /// Gives both dictionaries a `symbol`, unless they have it.
    #[doc(hidden)]
    pub fn add_symbol(&mut self, symbol: &str) {
        self.dictionaries.iter_mut().for_each(|dictionary| dictionary.add_symbol(symbol));
    }

    /// Whether the folder at `path` has a dictionary for `language`.
    #[doc(hidden)]
    pub fn has_dictionary(path: &Path, language: &str) -> bool {
        dictionary_path(path, language).exists()
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The source language and the target language.
    pub fn languages(&self) -> &[String; 2] {
        &self.languages
    }

    /// The source dictionary and the target dictionary.
    pub fn dictionaries(&self) -> &[Dictionary; 2] {
        &self.dictionaries
    }

    /// The source's and the target's tokenizer, if `preprocess` applied any.
    pub fn tokenizers(&self) -> Result<[Option<Tokenizer>; 2]> {
        let [source, target] = &self.languages;
        let mut tokenizers = Self::tokenizers_of(&self.path, &[source, target])?.into_iter();
        Ok([tokenizers.next().flatten(), tokenizers.next().flatten()])
    }

    /// That of each of the `languages` in the folder at `path`. Equal files are parsed once.
    #[doc(hidden)]
    pub fn tokenizers_of(path: &Path, languages: &[&str]) -> Result<Vec<Option<Tokenizer>>> {
        let mut parsed: Vec<(Mmap, Tokenizer)> = Vec::new();
        let mut tokenizers = Vec::new();
        for language in languages {
            let path = tokenizer_path(path, Some(language));
            if !path.exists() {
                tokenizers.push(None);
                continue;
            }
            let bytes = map_file(&path)?;
            if let Some((_, same)) = parsed.iter().find(|(earlier, _)| **earlier == *bytes) {
                tokenizers.push(Some(same.clone()));
                continue;
            }
            let tokenizer = Tokenizer::load(&path)?;
            tokenizers.push(Some(tokenizer.clone()));
            parsed.push((bytes, tokenizer));
        }
        Ok(tokenizers)
    }

    /// Opens a split. Its target side may be missing.
    pub fn split(&self, name: &str) -> Result<ParallelCorpus> {
        let part = self.part(name)?.ok_or_else(|| {
            let [source, target] = &self.languages;
            InputError::new(
                format!(
                    "{} has no split named {name:?}: there is no {name}.{source}-{target}.{source}.idx",
                    self.path.display()
                ),
                "make it with `preprocess` (--trainpref, --validpref, --testpref), or name another \
                 with --train-subset, --valid-subset or --gen-subset",
            ).with_kind(ErrorKind::NotFound)
        })?;
        ParallelCorpus::new(vec![part], name != "test")
    }

    /// Opens a split with `NAME1`, `NAME2` and so on appended to it.
    pub fn combined_split(&self, name: &str) -> Result<ParallelCorpus> {
        let mut parts = self.split(name)?.parts;
        while let Some(part) = self.part(&numbered_split(name, parts.len()))? {
            parts.push(part);
        }
        ParallelCorpus::new(parts, name != "test")
    }

    fn part(&self, name: &str) -> Result<Option<Part>> {
        let [source, target] = &self.languages;
        let prefix = |pair: &str, language| self.path.join(format!("{name}.{pair}.{language}"));
        let pairs = [format!("{source}-{target}"), format!("{target}-{source}")];
        let Some(pair) = pairs.iter().find(|pair| Dataset::exists(&prefix(pair, source))) else {
            return Ok(None);
        };
        let [source_dictionary, target_dictionary] = &self.dictionaries;
        let target_prefix = prefix(pair, target);
        let source = Dataset::open(&prefix(pair, source), source_dictionary)?;
        if !Dataset::exists(&target_prefix) {
            return Ok(Some(Part::new(source, None)));
        }
        let target = Dataset::open(&target_prefix, target_dictionary)?;
        if target.count() != source.count() {
            return Err(InputError::new(
                format!(
                    "{} has {} sentences but {} has {}",
                    source.path().display(),
                    source.count(),
                    target.path().display(),
                    target.count()
                ),
                "sentence N of one side must translate sentence N of the other; mend the text \
                 and run `preprocess` again",
            ));
        }
        Ok(Some(Part::new(source, Some(target))))
    }
}

/// The two languages of a file that is named like `train.en-de.en.idx`.
fn language_pair(name: &str) -> Option<Sides<&str>> {
    let mut parts = name.split('.').skip(1);
    let (source, target) = parts.next()?.split_once('-')?;
    let language = parts.next()?;
    (language == source || language == target).then_some(Sides { source, target })
}

/// The one direction among the files' `names` that agrees with the languages that are given.
fn guess_languages<'a>(
    names: &'a [String],
    source: Option<&str>,
    target: Option<&str>,
) -> Result<Sides<&'a str>> {
    let fits = |pair: &Sides<&str>| {
        source.is_none_or(|source| source == pair.source)
            && target.is_none_or(|target| target == pair.target)
    };
    let mut pairs = Vec::new();
    for pair in names.iter().filter_map(|name| language_pair(name)) {
        let reversed = Sides { source: pair.target, target: pair.source };
        pairs.extend([pair, reversed].into_iter().find(fits));
    }
    pairs.sort_unstable_by_key(|pair| (pair.source, pair.target));
    pairs.dedup();
    match pairs[..] {
        [pair] => Ok(pair),
        [] => Err(InputError::new(
            "no file is named like SPLIT.SOURCE-TARGET.LANGUAGE.idx for these languages",
            "name the --destdir of `preprocess`, and check --source-lang and --target-lang",
        )
        .with_kind(ErrorKind::NotFound)),
        ref several => {
            let several: Vec<_> =
                several.iter().map(|pair| format!("{}-{}", pair.source, pair.target)).collect();
            Err(InputError::settings(
                format!("there is data for several language pairs: {}", several.join(", ")),
                "choose one with --source-lang and --target-lang",
            ))
        }
    }
}
