//! The steps of `preprocess`, in their order.

use std::path::Path;

use super::cleaning::Cleaner;
use super::corpus::{Corpus, Tokenized};
use super::dictionaries::{self, build_dictionary};
use super::inputs::{SideOptions, directions, sides};
use super::options::PreprocessOptions;
use super::outputs::{spare_inputs, write_vocabularies};
use super::scan::{ScannedFile, WordCounts};
use super::tokenizers::{shared_tokenizers, tokenizers};
use super::vocabulary::{Vocabulary, VocabularyEdits};
use super::workspace::Workspace;
use crate::{AtomicFile, Dictionary, InputError, Result, Sides, Tokenizer};

/// Applies the tokenizers, builds or loads the dictionaries and binarises each split.
///
/// All of the text is checked before anything is written, and the files take their names only when
/// all are complete.
pub fn preprocess(options: &PreprocessOptions) -> Result<()> {
    run(options, None)
}

/// Gives a trained model's vocabularies for a direction.
type Model<'a> = &'a dyn Fn(Sides<&str>) -> Result<Sides<Vocabulary>>;

/// The same with the vocabularies of a trained `model`, once the `edits` have been made to them.
pub fn preprocess_for(
    options: &PreprocessOptions,
    model: Model<'_>,
    edits: &VocabularyEdits,
) -> Result<()> {
    options.refuse_own_vocabulary()?;
    run(options, Some((model, edits)))
}

fn run(options: &PreprocessOptions, model: Option<(Model<'_>, &VocabularyEdits)>) -> Result<()> {
    let directions = directions(options)?;
    let mut inputs: Vec<_> = options.tokenizers.word_files().map(Path::to_owned).collect();
    let mut cleaner = Cleaner::new(&options.cleaning)?;
    let mut workspace = Workspace::new(&options.destdir);
    let mut corpora = Vec::new();
    for options in &directions {
        let sides = sides(options)?;
        if model.is_none() {
            dictionaries::check_given(options, &sides)?;
        }
        inputs.extend(sides.iter().filter_map(|side| side.subword_model).map(Path::to_owned));
        let mut corpus = Corpus::find(options, sides, &mut workspace)?;
        inputs.extend(corpus.splits.iter().flat_map(|split| split.paths.clone()));
        cleaner.clean(&mut corpus.splits, &mut workspace)?;
        corpus.tag_synthetic(&mut workspace)?;
        corpora.push(corpus);
    }

    let tokenized = if let Some((model, edits)) = model {
        inputs.extend(edits.files().map(Path::to_owned));
        let texts = Sides { source: 0, target: 1 }
            .map(|side| corpora.iter().flat_map(|corpus| corpus.training_text(side)).collect());
        let mut tokenized = Vec::new();
        // Editing takes a while, and most models have one tokenizer for all their languages.
        let mut last: Option<(Sides<Option<Tokenizer>>, Sides<Vocabulary>)> = None;
        for corpus in &corpora {
            let languages =
                Sides { source: &corpus.options.source_lang, target: &corpus.options.target_lang };
            let own = model(languages.map(|language| language.as_deref().unwrap_or_default()))?;
            let tokenizers = own.as_ref().map(|side| side.tokenizer.clone());
            let edited = match last.filter(|(earlier, _)| *earlier == tokenizers) {
                Some((_, edited)) => edited,
                None => edits.apply(own, &options.symbols()?, &texts)?,
            };
            tokenized.push(tokenize_for(corpus, &edited, &mut workspace)?);
            last = Some((tokenizers, edited));
        }
        tokenized
    } else if options.lang_pairs.is_empty() {
        vec![tokenize_alone(&corpora[0], &mut workspace)?]
    } else {
        tokenize_together(&corpora, &mut workspace)?
    };

    let all = || corpora.iter().zip(&tokenized);
    let sides = all().flat_map(|(corpus, tokens)| corpus.sides.iter().zip(&tokens.vocabularies));
    let mut files = write_vocabularies(sides, &options.destdir)?;
    if !options.dict_only {
        for (corpus, tokens) in all() {
            files.extend(corpus.write(tokens)?);
        }
    }
    files.extend(cleaner.report);
    let given: Vec<_> =
        [&options.srcdict, &options.tgtdict].into_iter().flatten().map(|path| &**path).collect();
    AtomicFile::commit_all(spare_inputs(files, inputs.iter().map(|path| &**path), &given)?)?;
    log::info!("wrote the data to {}", options.destdir.display());
    Ok(())
}

/// One direction, with the vocabularies of a `model`.
fn tokenize_for(
    corpus: &Corpus<'_>,
    model: &Sides<Vocabulary>,
    workspace: &mut Workspace,
) -> Result<Tokenized> {
    let vocabularies: Vec<_> = model.clone().into_iter().take(corpus.sides.len()).collect();
    for (index, (side, vocabulary)) in corpus.sides.iter().zip(&vocabularies).enumerate() {
        side.language.map_or(Ok(()), |language| vocabulary.check_language(language, index == 1))?;
    }
    let tokenizers: Vec<_> = vocabularies.iter().map(|side| side.tokenizer.clone()).collect();
    let splits = corpus.scan(&tokenizers, workspace, &mut [], |_| None)?;
    Ok(Tokenized { splits, vocabularies, is_built: vec![false; 2] })
}

/// One direction, with a vocabulary of its own.
fn tokenize_alone(corpus: &Corpus<'_>, workspace: &mut Workspace) -> Result<Tokenized> {
    let Corpus { options, sides, splits } = corpus;
    // Sides with a joined dictionary all use the first.
    let owner = |side: usize| if options.joined_dictionary { 0 } else { side };
    let owners = &sides[..=owner(sides.len() - 1)];
    let given = owners.iter().map(dictionaries::load_given).collect::<Result<Vec<_>>>()?;
    let is_built = |side: usize| given[owner(side)].is_none();
    let tokenizers = tokenizers(options, sides, splits)?;

    let mut counts = vec![WordCounts::default(); owners.len()];
    let scanned = corpus
        .scan(&tokenizers, workspace, &mut counts, |side| is_built(side).then(|| owner(side)))?;
    // A joined dictionary has the target's words even when only the source is written.
    if options.joined_dictionary
        && options.only_source
        && is_built(0)
        && let Some(prefix) = &options.trainpref
        && let Some(language) = &options.target_lang
    {
        if tokenizers[0].is_some() {
            return Err(InputError::settings(
                "--only-source tokenises one side, but --joined-dictionary counts both",
                "leave out one of the two flags, or give --srcdict",
            ));
        }
        ScannedFile::read(Path::new(&format!("{prefix}.{language}")), Some(&mut counts[0]))?;
    }
    let mut built = Vec::new();
    for (index, counts) in counts.into_iter().enumerate() {
        let users = (0..sides.len()).filter(|&side| owner(side) == index);
        let pieces = users.flat_map(|side| &tokenizers[side]).flat_map(Tokenizer::pieces);
        built.push(match &given[index] {
            Some(given) => dictionaries::with_all_symbols(given.clone(), options, index == 0)?,
            None => build_dictionary(counts, pieces, &sides[index], options)?,
        });
    }
    let vocabulary = |(side, tokenizer)| Vocabulary {
        dictionary: Dictionary::clone(&built[owner(side)]),
        tokenizer,
    };
    Ok(Tokenized {
        splits: scanned,
        vocabularies: tokenizers.into_iter().enumerate().map(vocabulary).collect(),
        is_built: (0..sides.len()).map(is_built).collect(),
    })
}

/// Several directions, whose languages all have one dictionary and one subword model.
fn tokenize_together(corpora: &[Corpus<'_>], workspace: &mut Workspace) -> Result<Vec<Tokenized>> {
    let first: &SideOptions<'_> = &corpora[0].sides[0];
    let options = corpora[0].options;
    let given = dictionaries::load_given(first)?;
    let is_built = given.is_none();
    let tokenizers = shared_tokenizers(corpora)?;
    let mut counts = [WordCounts::default()];
    let mut scanned = Vec::new();
    for (corpus, tokenizers) in corpora.iter().zip(&tokenizers) {
        scanned.push(corpus.scan(tokenizers, workspace, &mut counts, |_| is_built.then_some(0))?);
    }
    let [counts] = counts;
    let pieces = tokenizers.iter().flatten().flatten().flat_map(Tokenizer::pieces);
    let dictionary = match given {
        Some(given) => dictionaries::with_all_symbols(given, options, true)?,
        None => build_dictionary(counts, pieces, first, options)?,
    };
    let vocabulary = |tokenizer| Vocabulary { dictionary: dictionary.clone(), tokenizer };
    let tokenized = |(splits, tokenizers): (_, Vec<_>)| Tokenized {
        splits,
        vocabularies: tokenizers.into_iter().map(vocabulary).collect(),
        is_built: vec![is_built; 2],
    };
    Ok(scanned.into_iter().zip(tokenizers).map(tokenized).collect())
}
