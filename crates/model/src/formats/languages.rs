//! The flags that name a direction of translation, and say how languages are marked.

use std::path::Path;

use ferroseq_data::{DataFolder, Dictionary, Lines, Sides};

use super::{Description, ModelFile};
use crate::{Error, Result, Settings, Tagging};

/// The flags that name a direction of translation.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct LanguageOptions {
    /// Source language [default: from the checkpoint or the data's file names]
    #[arg(short, long, value_name = "LANG")]
    pub source_lang: Option<String>,
    /// Target language
    #[arg(short, long, value_name = "LANG")]
    pub target_lang: Option<String>,
    /// The flags of a model with many directions.
    #[command(flatten)]
    #[serde(flatten)]
    pub many: ManyLanguageOptions,
}

/// fairseq's flags for a model with many directions. A trained model remembers them.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct ManyLanguageOptions {
    /// The directions to train on, as in en-de,en-fr, or a file that lists them
    #[arg(long, value_name = "PAIRS", value_parser = listed_or_in_file, help_heading = HEADING)]
    pub lang_pairs: Option<String>,
    /// The languages whose tags are appended to the dictionaries [default: those of the pairs, sorted]
    #[arg(long, value_name = "LANGS", help_heading = HEADING)]
    pub langs: Option<String>,
    /// A file with one of those on each line
    #[arg(long, value_name = "FILE", conflicts_with = "langs", help_heading = HEADING)]
    pub lang_dict: Option<String>,
    /// Whose tag goes before each source
    #[arg(long, value_name = "SIDE", value_parser = ["src", "tgt", "none"], help_heading = HEADING)]
    pub encoder_langtok: Option<String>,
    /// Put the target language's tag before each target
    #[arg(long, help_heading = HEADING)]
    pub decoder_langtok: bool,
    /// How a tag is spelt: as __de__, in square brackets, as >>de<<, or as de [default: multilingual]
    #[arg(long, value_name = "STYLE", value_parser = ["multilingual", "mbart", "marian", "plain"], help_heading = HEADING)]
    pub lang_tok_style: Option<String>,
    /// Put the tags in the places of the source's end and of the decoder's first input
    #[arg(long, help_heading = HEADING)]
    pub lang_tok_replacing_bos_eos: bool,
    /// One dictionary for all languages, which already has their tags
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub fixed_dictionary: Option<String>,
    /// The dictionary of all source languages
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub source_dict: Option<String>,
    /// The dictionary of all target languages
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub target_dict: Option<String>,
}

const HEADING: &str = "Many languages";

fn listed_or_in_file(value: &str) -> ferroseq_data::Result<String> {
    if !Path::new(value).is_file() {
        return Ok(value.to_owned());
    }
    let text = Lines::open(Path::new(value))?.read_all()?;
    let pairs = text.split(|character: char| character == ',' || character.is_whitespace());
    Ok(pairs.filter(|pair| !pair.is_empty()).collect::<Vec<_>>().join(","))
}

impl ManyLanguageOptions {
    /// The dictionaries that the flags name in place of a data folder's.
    #[doc(hidden)]
    pub fn dictionaries(&self) -> Result<Sides<Option<Dictionary>>> {
        let load = |own: &Option<String>| {
            let path = self.fixed_dictionary.as_ref().or(own.as_ref());
            path.map(|path| Dictionary::load(Path::new(path))).transpose()
        };
        Ok(Sides { source: load(&self.source_dict)?, target: load(&self.target_dict)? })
    }

    /// Tells a `model` what it does not know, as a `.pt` may not. Fails if the flags contradict it.
    #[doc(hidden)]
    pub fn complete(&self, model: &mut Description) -> Result<()> {
        let given = Settings::given(self);
        let rules = given.filtered(|key| Tagging::RULES.contains(&key));
        let mut changes = model.settings.changes_to(&rules);
        // Marian's tags may be typed into the text instead.
        changes.retain(|_| self.encoder_langtok.as_deref() != Some("none"));
        if !changes.is_empty() {
            return Err(Error::settings(
                format!(
                    "the model was trained with other tags than the flags give: {}",
                    changes.join("; ")
                ),
                "leave those flags out",
            ));
        }
        // A model that has its dictionaries has the tags in them.
        let is_needed =
            |key: &str| model.dictionaries.is_empty() || rules.contains(key) || key == "lang_pairs";
        model.settings.extend(given.filtered(is_needed));
        Ok(())
    }
}

impl LanguageOptions {
    /// Sets the direction in which the `files` translate, and opens the `folder`, if one is named.
    #[doc(hidden)]
    pub fn choose(
        &self,
        folder: Option<&Path>,
        files: &mut [ModelFile],
    ) -> Result<Option<DataFolder>> {
        let model = files[0].description_mut();
        self.many.complete(model)?;
        let tagging = Tagging::of(&model.settings)?;
        let languages = self.direction(&tagging);
        let given = Settings::of(
            &serde_json::json!({"source_lang": languages.source, "target_lang": languages.target}),
        );
        if tagging.is_multilingual() {
            model.settings.extend(given);
        } else if folder.is_none() {
            let changes = model.settings.changes_to(&given);
            if !changes.is_empty() {
                return Err(Error::settings(
                    format!("the model has other languages than the flags: {}", changes.join("; ")),
                    "this model translates in one direction; leave out -s and -t",
                ));
            }
        }
        let flags =
            Self { source_lang: languages.source, target_lang: languages.target, ..self.clone() };
        folder.map(|folder| flags.open(folder, &model.settings)).transpose()
    }

    /// The flags' languages.
    #[doc(hidden)]
    pub fn given(&self) -> Sides<Option<&str>> {
        Sides { source: self.source_lang.as_deref(), target: self.target_lang.as_deref() }
    }

    /// The same, where one that is left out is the only one that fits among the model's pairs.
    fn direction(&self, tagging: &Tagging) -> Sides<Option<String>> {
        let pairs = tagging.pairs_with(self.given());
        let only = |side: fn(&Sides<String>) -> &String| {
            let mut languages = pairs.iter().map(side);
            let first = languages.next()?;
            languages.all(|other| other == first).then(|| first.clone())
        };
        Sides {
            source: self.source_lang.clone().or_else(|| only(|pair| &pair.source)),
            target: self.target_lang.clone().or_else(|| only(|pair| &pair.target)),
        }
    }

    /// Opens a data folder in the direction that the flags give. If they give none, it is that of
    /// `model` when the folder has those languages, and else that of the folder's files. The
    /// dictionaries get the tags that the model adds to them.
    pub fn open(&self, folder: &Path, model: &Settings) -> Result<DataFolder> {
        let trained: Sides<Option<String>> =
            Sides { source: model.get("source_lang")?, target: model.get("target_lang")? };
        let is_there = |language: &Option<String>| {
            language.as_ref().is_some_and(|language| DataFolder::has_dictionary(folder, language))
        };
        let is_given = self.source_lang.is_some() || self.target_lang.is_some();
        let languages = if !is_given && is_there(&trained.source) && is_there(&trained.target) {
            trained.as_ref()
        } else {
            Sides { source: &self.source_lang, target: &self.target_lang }
        };
        let mut data = DataFolder::open_with(
            folder,
            languages.map(Option::as_deref),
            self.many.dictionaries()?,
        )?;
        Tagging::of(model)?.added_symbols().iter().for_each(|symbol| data.add_symbol(symbol));
        Ok(data)
    }
}
