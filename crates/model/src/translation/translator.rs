//! Trained translation models, loaded together with the dictionaries that they need.

use std::sync::Arc;

use ferroseq_data::{
    DataFolder, Dictionary, Sides, Tags, Tokenizer, TokenizerOptions, without_padding,
};

use crate::{
    Compute, DICTIONARY_ROLES, Description, Ensemble, Error, Families, Layout, ModelFile,
    Parameters, Result, SearchOptions, Seq2Seq, Settings, Tagging,
};

/// Models with their weights, which translators of several directions can share.
#[derive(Debug, Clone)]
pub struct SharedModels(Arc<[(Box<dyn Seq2Seq>, Parameters)]>);

/// Models whose weights are still in their files.
struct Declared(Vec<(Box<dyn Seq2Seq>, Layout)>);

impl Declared {
    fn of(families: &Families, files: &[ModelFile]) -> Result<Self> {
        let mut declared = Vec::new();
        for file in files {
            let mut layout = Layout::default();
            let family = families.of_file(file)?;
            let model = family.seq2seq(file, &mut layout)?;
            if layout.weights().is_empty() {
                return Err(Error::settings(
                    format!("the family {} declares no weights in `seq2seq`", family.name()),
                    "call its `declare` there",
                ));
            }
            declared.push((model, layout));
        }
        Ok(Self(declared))
    }

    fn load(self, files: &[ModelFile], compute: &Compute) -> Result<SharedModels> {
        let mut models = Vec::new();
        for (file, (model, layout)) in files.iter().zip(self.0) {
            models.push((model, file.load_for_inference(layout, compute)?));
        }
        Ok(SharedModels(models.into()))
    }
}

impl SharedModels {
    /// Loads the models in `files`.
    pub fn load(families: &Families, files: &[ModelFile], compute: &Compute) -> Result<Self> {
        Declared::of(families, files)?.load(files, compute)
    }

    /// A translator with these models, which are those of `files`. It takes its text as
    /// [`Translator::load`] does.
    pub fn translator(
        &self,
        files: &[ModelFile],
        data: Option<&DataFolder>,
        flags: &TokenizerOptions,
    ) -> Result<Translator> {
        let sizes = self.0.iter().map(|(model, _)| model.vocabulary_sizes()).collect();
        Translator::new(files, text_of(files, data, flags)?, sizes, || Ok(self.clone()))
    }
}

fn text_of(
    files: &[ModelFile],
    data: Option<&DataFolder>,
    flags: &TokenizerOptions,
) -> Result<Description> {
    let mut text = files.first().map(|file| file.description().clone()).unwrap_or_default();
    text.take_text_from(data, flags)?;
    Ok(text)
}

/// Models that are ready to translate.
#[derive(Debug)]
pub struct Translator {
    models: SharedModels,
    dictionaries: [Dictionary; 2],
    tokenizers: [Option<Tokenizer>; 2],
    pub(super) source_language: Option<String>,
    pub(super) tags: Tags,
    /// Whether translations are spelt with their language's tag.
    pub(super) keeps_tag: bool,
    /// The first model's.
    settings: Settings,
}

impl Translator {
    /// Loads `files`, of a built-in family; [`load_with`](Self::load_with) takes others too. The
    /// dictionaries are those of `data`, or else the first file's. The tokenizers are those of the
    /// `flags`, or else that file's, or else the data's.
    pub fn load(
        files: &[ModelFile],
        data: Option<&DataFolder>,
        flags: &TokenizerOptions,
        compute: &Compute,
    ) -> Result<Self> {
        Self::load_with(&Families::default(), files, data, flags, compute)
    }

    /// The same for models of these `families`.
    pub fn load_with(
        families: &Families,
        files: &[ModelFile],
        data: Option<&DataFolder>,
        flags: &TokenizerOptions,
        compute: &Compute,
    ) -> Result<Self> {
        let text = text_of(files, data, flags)?;
        let declared = Declared::of(families, files)?;
        let sizes = declared.0.iter().map(|(model, _)| model.vocabulary_sizes()).collect();
        Self::new(files, text, sizes, || declared.load(files, compute))
    }

    /// Checks the `text` against the `files`, whose vocabularies have these `sizes`, before it `load`s them.
    fn new(
        files: &[ModelFile],
        mut text: Description,
        sizes: Vec<Sides<usize>>,
        load: impl FnOnce() -> Result<SharedModels>,
    ) -> Result<Self> {
        let [Some(source), Some(target)] =
            DICTIONARY_ROLES.map(|role| text.dictionaries.remove(role))
        else {
            return Err(Error::settings(
                "the model's file holds no dictionaries",
                "name the folder that has its dict.*.txt files: before the flags, or for `translate` with --data",
            ));
        };
        let dictionaries = [source, target];
        let tokenizers = DICTIONARY_ROLES.map(|role| text.tokenizers.remove(role));
        for (file, sizes) in files.iter().zip(sizes) {
            file.check_vocabularies(sizes, &dictionaries)?;
        }
        let tags = direction_tags(files, &text, &dictionaries)?;
        let models = load()?;
        let source_language = text.languages().source.map(str::to_owned);
        let settings = text.settings;
        Ok(Self {
            models,
            dictionaries,
            tokenizers,
            source_language,
            tags,
            keeps_tag: false,
            settings,
        })
    }

    /// The `flags` of a search, completed by the model's own generation configuration if it has one.
    #[doc(hidden)]
    pub fn search_options(&self, flags: &SearchOptions) -> Result<SearchOptions> {
        flags.for_model(&self.settings, &self.dictionaries[1])
    }

    /// Spells translations and references with their language's tag from now on.
    #[doc(hidden)]
    pub fn keep_tag(&mut self) {
        self.keeps_tag = true;
    }

    /// The ids of a translation or a reference that are shown.
    #[doc(hidden)]
    pub fn shown(&self, ids: &[u32]) -> Vec<u32> {
        if self.keeps_tag { ids.to_vec() } else { self.tags.untagged(ids) }
    }

    /// Where and in what type the first model computes.
    #[doc(hidden)]
    pub fn compute(&self) -> &Compute {
        self.models.0[0].1.compute()
    }

    /// The source and target dictionaries.
    pub fn dictionaries(&self) -> &[Dictionary; 2] {
        &self.dictionaries
    }

    /// The source's and the target's tokenizer, if the model has them.
    pub fn tokenizers(&self) -> &[Option<Tokenizer>; 2] {
        &self.tokenizers
    }

    /// The ids of a line of the source language, ending in `</s>`, with any tag that the model needs.
    pub fn encode(&self, line: &str) -> Vec<u32> {
        self.tags.tag_source(without_padding(self.dictionaries[0].encode(&self.tokens(line))))
    }

    pub(super) fn tokens(&self, line: &str) -> String {
        let [tokenizer, _] = &self.tokenizers;
        tokenizer.as_ref().map_or_else(|| line.to_owned(), |tokenizer| tokenizer.encode(line))
    }

    /// The models, for searching.
    pub fn ensemble(&self) -> Result<Ensemble<'_>> {
        Ensemble::of(
            self.models.0.iter().map(|(model, parameters)| (&**model, parameters)).collect(),
        )
    }
}

/// The tags of the direction that `text`, which is the first of the `files`', has been given.
fn direction_tags(
    files: &[ModelFile],
    text: &Description,
    dictionaries: &[Dictionary; 2],
) -> Result<Tags> {
    let tagging = Tagging::of(&text.settings)?;
    let languages = text.languages();
    let tags = tagging.tags(languages, dictionaries)?;
    for file in &files[1..] {
        if Tagging::of(&file.description().settings)?.tags(languages, dictionaries)? != tags {
            return Err(Error::input(
                format!(
                    "{} marks languages otherwise than {}",
                    file.path().display(),
                    files[0].path().display()
                ),
                "translate with each model alone",
            ));
        }
    }
    for (role, language) in Sides::from(DICTIONARY_ROLES).zip(languages) {
        if language.is_none()
            && text.tokenizers.keys().any(|key| key.starts_with(&format!("{role}.")))
        {
            return Err(Error::settings(
                format!(
                    "the model has a tokenizer for each {role} language, and --{role}-lang does not say which"
                ),
                "give it",
            ));
        }
    }
    if let Sides { source: Some(source), target: Some(target) } = languages
        && tagging.is_multilingual()
    {
        log::info!("translating from {source} to {target}");
    }
    if !tagging.pairs().is_empty() && tagging.pairs_with(languages).is_empty() {
        let pairs: Vec<_> =
            tagging.pairs().iter().map(|pair| format!("{}-{}", pair.source, pair.target)).collect();
        let fact =
            format!("the model was trained on {}, and not on this direction", pairs.join(", "));
        let has_target = !tagging.pairs_with(Sides { source: None, ..languages }).is_empty();
        if !tagging.names_target() && !has_target {
            return Err(Error::settings(fact, "no tag can ask it for another language; check -t"));
        }
        log::warn!("{fact}");
    }
    Ok(tags)
}
