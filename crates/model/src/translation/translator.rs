//! Trained translation models, loaded together with the dictionaries that they need.

use ferroseq_data::{DataFolder, Dictionary, Tokenizer, TokenizerOptions, without_padding};

use crate::{
    Compute, DICTIONARY_ROLES, Ensemble, Error, Families, Layout, ModelFile, Parameters, Result,
    Seq2Seq,
};

/// Models that are ready to translate.
#[derive(Debug)]
pub struct Translator {
    models: Vec<(Box<dyn Seq2Seq>, Parameters)>,
    dictionaries: [Dictionary; 2],
    tokenizers: [Option<Tokenizer>; 2],
    pub(super) source_language: Option<String>,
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
        let mut text = files.first().map(|file| file.description().clone()).unwrap_or_default();
        text.take_text_from(data, flags)?;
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
        let mut models = Vec::new();
        for (file, (model, layout)) in files.iter().zip(declared) {
            file.check_vocabularies(model.vocabulary_sizes(), &dictionaries)?;
            models.push((model, file.load_for_inference(layout, compute)?));
        }
        let source_language = text.languages().source.map(str::to_owned);
        Ok(Self { models, dictionaries, tokenizers, source_language })
    }

    /// Where and in what type the first model computes.
    #[doc(hidden)]
    pub fn compute(&self) -> &Compute {
        self.models[0].1.compute()
    }

    /// The source and target dictionaries.
    pub fn dictionaries(&self) -> &[Dictionary; 2] {
        &self.dictionaries
    }

    /// The source's and the target's tokenizer, if the model has them.
    pub fn tokenizers(&self) -> &[Option<Tokenizer>; 2] {
        &self.tokenizers
    }

    /// The ids of a line of the source language, ending in `</s>`.
    pub fn encode(&self, line: &str) -> Vec<u32> {
        without_padding(self.dictionaries[0].encode(&self.tokens(line)))
    }

    pub(super) fn tokens(&self, line: &str) -> String {
        let [tokenizer, _] = &self.tokenizers;
        tokenizer.as_ref().map_or_else(|| line.to_owned(), |tokenizer| tokenizer.encode(line))
    }

    /// The models, for searching.
    pub fn ensemble(&self) -> Result<Ensemble<'_>> {
        Ensemble::of(self.models.iter().map(|(model, parameters)| (&**model, parameters)).collect())
    }
}
