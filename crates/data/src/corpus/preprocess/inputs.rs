//! The languages and the splits that the flags name.

use std::path::{Path, PathBuf};

use super::options::PreprocessOptions;
use super::split_files::SYNTHETIC;
use crate::corpus::file_names::numbered_split;
use crate::text::{Selection, find};
use crate::{InputError, Result, Sides, SubwordKind, WordKind, language_pairs, rejoin_paths};

/// The flags that apply to one language. A corpus of one side need not name it.
pub(super) struct SideOptions<'a> {
    pub(super) language: Option<&'a str>,
    pub(super) column: Option<&'a str>,
    pub(super) given_dictionary: Option<&'a Path>,
    pub(super) selection: Selection,
    pub(super) word_kind: Option<WordKind>,
    /// This side's own flag, without what `--bpe` says of both.
    pub(super) subword_kind: Option<SubwordKind>,
    pub(super) subword_model: Option<&'a Path>,
}

impl SideOptions<'_> {
    pub(super) fn file(&self, prefix: &str) -> String {
        self.language.map_or_else(|| prefix.to_owned(), |language| format!("{prefix}.{language}"))
    }
}

/// The `options` of each direction that is asked for.
pub(super) fn directions(options: &PreprocessOptions) -> Result<Vec<PreprocessOptions>> {
    if options.lang_pairs.is_empty() {
        return Ok(vec![options.clone()]);
    }
    if options.tells_sides_apart() {
        return Err(InputError::settings(
            "--lang-pairs gives all languages the same tokenizer, so no flag can be for one side",
            "use --tokenizer and --bpe",
        ));
    }
    let of_pair = |pair: Sides<String>| {
        let Sides { source, target } = pair;
        let of_direction = |prefix: &str| {
            let exists = |name: String| find(Path::new(&name)).is_file();
            for own in
                [format!("{prefix}.{source}-{target}"), format!("{prefix}.{target}-{source}")]
            {
                if exists(format!("{own}.{source}")) {
                    return own;
                }
            }
            prefix.to_owned()
        };
        let of_each =
            |list: &String| list.split(',').map(of_direction).collect::<Vec<_>>().join(",");
        PreprocessOptions {
            trainpref: options.trainpref.as_deref().map(of_direction),
            syntheticpref: options.syntheticpref.as_deref().map(of_direction),
            validpref: options.validpref.as_ref().map(of_each),
            testpref: options.testpref.as_ref().map(of_each),
            source_lang: Some(source),
            target_lang: Some(target),
            joined_dictionary: true,
            ..options.clone()
        }
    };
    Ok(language_pairs(&options.lang_pairs)?.into_iter().map(of_pair).collect())
}

pub(super) fn sides(options: &PreprocessOptions) -> Result<Vec<SideOptions<'_>>> {
    let selection = |least_count, most: i64| Selection {
        least_count,
        most_symbols: usize::try_from(most).ok().filter(|&most| most > 0),
        padding_factor: options.padding_factor.into(),
    };
    let srcdict = options.srcdict.as_deref();
    let tgtdict = options.tgtdict.as_deref();
    let shared = &options.tokenizers;
    if options.joined_dictionary && srcdict.is_some() && tgtdict.is_some() {
        return Err(InputError::settings(
            "--joined-dictionary takes one dictionary, but --srcdict and --tgtdict are both given",
            "drop one of the three flags",
        ));
    }
    let source = SideOptions {
        language: options.source_lang.as_deref(),
        column: options.source_column.as_deref(),
        given_dictionary: if options.joined_dictionary { srcdict.or(tgtdict) } else { srcdict },
        selection: selection(options.thresholdsrc, options.nwordssrc),
        word_kind: options.each_side.tokenizer_src.or(shared.tokenizer),
        subword_kind: options.each_side.bpe_src,
        subword_model: options.each_side.bpe_model_src.as_deref().or(shared.subword_model()),
    };
    if options.only_source {
        return Ok(vec![source]);
    }
    let target = SideOptions {
        language: options.target_lang.as_deref(),
        column: options.target_column.as_deref(),
        given_dictionary: tgtdict,
        selection: selection(options.thresholdtgt, options.nwordstgt),
        word_kind: options.each_side.tokenizer_tgt.or(shared.tokenizer),
        subword_kind: options.each_side.bpe_tgt,
        subword_model: options.each_side.bpe_model_tgt.as_deref().or(shared.subword_model()),
    };
    if source.language.is_none() || target.language.is_none() || source.language == target.language
    {
        return Err(InputError::settings(
            "--source-lang and --target-lang must name two different file endings",
            "for train.en and train.de give `-s en -t de`; for one side give --only-source",
        ));
    }
    Ok(vec![source, target])
}

/// The name of each split and the prefix of its text files.
pub(super) fn splits(
    options: &PreprocessOptions,
    source: &SideOptions<'_>,
) -> Vec<(String, String)> {
    let mut splits: Vec<_> =
        options.trainpref.iter().map(|prefix| ("train".to_owned(), prefix.clone())).collect();
    splits
        .extend(options.syntheticpref.iter().map(|prefix| (SYNTHETIC.to_owned(), prefix.clone())));
    let exists = |prefix: &Path| {
        prefix.is_file() || find(Path::new(&source.file(&prefix.to_string_lossy()))).exists()
    };
    for (name, prefixes) in [("valid", &options.validpref), ("test", &options.testpref)] {
        let parts: Vec<_> =
            prefixes.iter().flat_map(|list| list.split(',')).map(PathBuf::from).collect();
        for (number, prefix) in rejoin_paths(&parts, ",", exists).iter().enumerate() {
            splits.push((numbered_split(name, number), prefix.to_string_lossy().into_owned()));
        }
    }
    splits
}
