//! Choosing each side's tokenizer: from the flags, from beside its dictionary, or by learning.

use std::path::Path;

use super::corpus::Corpus;
use super::inputs::SideOptions;
use super::options::PreprocessOptions;
use super::split_files::SplitFiles;
use crate::corpus::file_names::tokenizer_path;
use crate::{InputError, Result, SubwordKind, SubwordLearningOptions, Tokenizer, WordKind};

/// Where a side's subword model comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SubwordModel<'a> {
    None,
    Given(SubwordKind, &'a Path),
    Learned(SubwordKind),
}

/// A tokenizer that still lacks its subword stage.
struct Plan<'a> {
    words: Tokenizer,
    subwords: SubwordModel<'a>,
}

/// `None` if the flags ask for no tokenizer on this side.
fn plan<'a>(side: &SideOptions<'a>, options: &PreprocessOptions) -> Result<Option<Plan<'a>>> {
    let flags = &options.tokenizers;
    let subwords = match (side.subword_kind.or(flags.subword_kind()?), side.subword_model) {
        (Some(kind), Some(path)) => SubwordModel::Given(kind, path),
        (Some(kind), None) => SubwordModel::Learned(kind),
        (None, None) => SubwordModel::None,
        (None, Some(_)) => {
            return Err(InputError::settings(
                "a subword model is given, but not its kind",
                "add --bpe sentencepiece, subword_nmt or fastbpe",
            ));
        }
    };
    if matches!(side.word_kind, None | Some(WordKind::Space)) && subwords == SubwordModel::None {
        return Ok(None);
    }
    let words = flags
        .words(side.word_kind, side.language.unwrap_or("en"))?
        .with_symbols(&options.symbols()?)?;
    Ok(Some(Plan { words, subwords }))
}

/// Each side's tokenizer, learned from the training text where no model is given.
pub(super) fn tokenizers(
    options: &PreprocessOptions,
    sides: &[SideOptions<'_>],
    splits: &[SplitFiles],
) -> Result<Vec<Option<Tokenizer>>> {
    let flags = &options.tokenizers;
    let word_kinds: Vec<_> = sides.iter().map(|side| side.word_kind).collect();
    flags.refuse_unused_word_list(&word_kinds)?;
    let plans = sides.iter().map(|side| plan(side, options)).collect::<Result<Vec<_>>>()?;
    if !plans.iter().flatten().any(|plan| matches!(plan.subwords, SubwordModel::Learned(_))) {
        options.learning.refuse_if_given()?;
    }
    if plans.iter().all(Option::is_none) {
        // `--tokenizer space` says that the text is already tokenised.
        if flags.tokenizer.is_some() {
            return Ok(vec![None; sides.len()]);
        }
        return sides.iter().map(|side| beside_its_dictionary(side, options)).collect();
    }
    check_text(splits)?;

    // The same command into the same folder keeps the tokenizers that an earlier release stored.
    let stored: Vec<_> = sides
        .iter()
        .map(|side| Tokenizer::load(&tokenizer_path(&options.destdir, side.language)).ok())
        .collect();
    let tokenizers = carry_out(&plans, options, &options.learning, splits, &stored)?;
    if stored.iter().zip(&tokenizers).all(|(stored, new)| stored.is_none() || stored == new) {
        return Ok(tokenizers);
    }
    carry_out(&plans, options, &options.learning.with_unlimited_rounds(), splits, &stored)
}

fn carry_out(
    plans: &[Option<Plan<'_>>],
    options: &PreprocessOptions,
    learning: &SubwordLearningOptions,
    splits: &[SplitFiles],
    stored: &[Option<Tokenizer>],
) -> Result<Vec<Option<Tokenizer>>> {
    let flags = &options.tokenizers;
    let joined_model = learn_joined(options, learning, plans, splits)?;
    let mut tokenizers = Vec::new();
    for (side, plan) in plans.iter().enumerate() {
        let Some(Plan { words, subwords }) = plan else {
            tokenizers.push(None);
            continue;
        };
        let tokenizer = match (*subwords, &joined_model) {
            (SubwordModel::None, _) => words.clone(),
            (SubwordModel::Given(kind, path), _) => flags.add_subword_file(words, kind, path)?,
            (SubwordModel::Learned(kind), Some(model)) => flags.add_subwords(words, kind, model)?,
            (SubwordModel::Learned(kind), None) => {
                let texts = training_text(splits, side, words)?;
                flags.add_subwords(words, kind, &learning.learn(kind, &texts)?)?
            }
        };
        let earlier = tokenizer.in_first_version()?;
        tokenizers.push(Some(if stored[side].as_ref() == Some(&earlier) {
            earlier
        } else {
            tokenizer
        }));
    }
    Ok(tokenizers)
}

/// One model from the text of both sides, if they are to share it and learn the same kind.
fn learn_joined(
    options: &PreprocessOptions,
    learning: &SubwordLearningOptions,
    plans: &[Option<Plan<'_>>],
    splits: &[SplitFiles],
) -> Result<Option<Vec<u8>>> {
    if (options.joined_dictionary || options.each_side.joined_tokenizer)
        && let [Some(source), Some(target)] = plans
        && let SubwordModel::Learned(kind) = source.subwords
        && target.subwords == source.subwords
    {
        let mut texts = training_text(splits, 0, &source.words)?;
        texts.extend(training_text(splits, 1, &target.words)?);
        return learning.learn(kind, &texts).map(Some);
    }
    Ok(None)
}

/// The files of one `side` that subwords are learned from, each with what splits it into `words`.
fn training_text<'a>(
    splits: &'a [SplitFiles],
    side: usize,
    words: &'a Tokenizer,
) -> Result<Vec<(&'a Path, &'a Tokenizer)>> {
    let training = splits.iter().filter(|split| split.is_training());
    let texts: Vec<_> = training.map(|split| (&*split.paths[side], words)).collect();
    if texts.is_empty() {
        return Err(InputError::settings(
            "there is no text to learn subwords from",
            "give --trainpref, or a model with --sentencepiece-model or --bpe-codes",
        ));
    }
    Ok(texts)
}

/// For each of the `corpora`, its sides' tokenizers. A subword model that is learned serves them all.
pub(super) fn shared_tokenizers(corpora: &[Corpus<'_>]) -> Result<Vec<Vec<Option<Tokenizer>>>> {
    let options = corpora[0].options;
    let Some(Plan { subwords: SubwordModel::Learned(kind), .. }) =
        plan(&corpora[0].sides[0], options)?
    else {
        return corpora
            .iter()
            .map(|own| tokenizers(own.options, &own.sides, &own.splits))
            .collect();
    };
    options.tokenizers.refuse_unused_word_list(&[options.tokenizers.tokenizer])?;
    let mut word_stages = Vec::new();
    for corpus in corpora {
        check_text(&corpus.splits)?;
        let plans =
            corpus.sides.iter().map(|side| plan(side, options)).collect::<Result<Vec<_>>>()?;
        word_stages.push(plans.into_iter().flatten().map(|plan| plan.words).collect::<Vec<_>>());
    }
    let mut texts = Vec::new();
    for (corpus, stages) in corpora.iter().zip(&word_stages) {
        for (side, words) in stages.iter().enumerate() {
            texts.extend(training_text(&corpus.splits, side, words)?);
        }
    }
    // A file that several directions share counts once.
    texts.sort_by_key(|(path, _)| *path);
    texts.dedup_by_key(|(path, _)| *path);
    let model = options.learning.learn(kind, &texts)?;
    let finish = |words: &Tokenizer| options.tokenizers.add_subwords(words, kind, &model).map(Some);
    word_stages.iter().map(|stages| stages.iter().map(finish).collect()).collect()
}

/// Learning takes a while, so faults in any of the text are found first.
fn check_text(splits: &[SplitFiles]) -> Result<()> {
    splits.iter().try_for_each(|split| split.count_lines().map(drop))
}

/// The tokenizer that was stored with the side's given dictionary, which fits no other tokens.
fn beside_its_dictionary(
    side: &SideOptions<'_>,
    options: &PreprocessOptions,
) -> Result<Option<Tokenizer>> {
    let mut dictionary = side.given_dictionary;
    if options.joined_dictionary {
        dictionary = dictionary.or(options.srcdict.as_deref());
    }
    let Some(folder) = dictionary.and_then(Path::parent) else { return Ok(None) };
    let path = tokenizer_path(folder, side.language);
    if !path.exists() {
        return Ok(None);
    }
    log::info!(
        "applying {}; if the text is already tokenised, add --tokenizer space",
        path.display()
    );
    let stored = Tokenizer::load(&path)?;
    // A pre-trained one has its symbols in its own files.
    let symbols = if stored.pretrained().is_some() { Vec::new() } else { options.symbols()? };
    stored.with_symbols(&symbols).map(Some)
}
