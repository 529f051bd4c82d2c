//! What a model file says about its model.

use std::collections::BTreeMap;

use ferroseq_data::{DataFolder, Dictionary, Sides, Tokenizer, TokenizerOptions};
use serde::de::DeserializeOwned;

use crate::config::TRANSFORMERS_TYPE;
use crate::{Error, Result, Settings};

/// The roles under which a translation model's dictionaries are stored.
pub const DICTIONARY_ROLES: [&str; 2] = ["source", "target"];

/// The role of the dictionary of a set of labels, by its place among a model's sets.
pub fn label_role(set: usize) -> String {
    format!("label.{set}")
}

/// What a model file says about its model.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Description {
    /// The name of its [`Family`](crate::Family). A `.pt` has none, nor has a file of the first release.
    pub family: Option<String>,
    /// The architecture, the task and the criterion.
    pub settings: Settings,
    /// By their role: `source` and `target` in translation. A `.pt` has only those of labels.
    pub dictionaries: BTreeMap<String, Dictionary>,
    /// Likewise, if the model was trained on raw text. Where a side's languages have different ones,
    /// each is also there under a role like `target.de`.
    pub tokenizers: BTreeMap<String, Tokenizer>,
}

impl Description {
    /// The setting that holds the flags of an added family.
    pub(crate) const MODEL_FLAGS: &str = "model_flags";
    /// The setting that marks the weights' file of an export for Transformers, and names the class.
    pub(crate) const TRANSFORMERS_CLASS: &str = "transformers_class";

    /// A setting that every checkpoint of a run has, and that no average keeps.
    pub(crate) const OF_CHECKPOINTS_ONLY: &str = "train_subset";

    fn text(&self, key: &str) -> Option<&str> {
        self.settings.value(key)?.as_str()
    }

    /// The name of the task that the model was trained on.
    pub fn task(&self) -> Option<&str> {
        self.text("task")
    }

    /// The model's `--arch`.
    pub fn architecture(&self) -> Option<&str> {
        self.text("arch")
    }

    pub(crate) fn transformers_class(&self) -> Option<&str> {
        self.text(Self::TRANSFORMERS_CLASS)
    }

    /// Whether the model began as one of Transformers.
    #[doc(hidden)]
    pub fn is_from_transformers(&self) -> bool {
        self.settings.contains(TRANSFORMERS_TYPE)
    }

    pub(crate) fn languages(&self) -> Sides<Option<&str>> {
        Sides { source: self.text("source_lang"), target: self.text("target_lang") }
    }

    /// The modules that `--freeze` named. It is stored only if there are any.
    #[doc(hidden)]
    pub fn frozen(&self) -> Result<Vec<String>> {
        Ok(self.settings.get("freeze")?.unwrap_or_default())
    }

    /// The flags of an added family, as the type that it was registered with.
    pub fn model_flags<F: DeserializeOwned>(&self) -> Result<F> {
        self.settings.get::<Settings>(Self::MODEL_FLAGS)?.unwrap_or_default().parse()
    }

    /// The dictionary in this `role`.
    pub fn dictionary(&self, role: &str) -> Result<&Dictionary> {
        self.dictionaries.get(role).ok_or_else(|| {
            Error::input(
                format!("the model has no {role} dictionary"),
                "its task must put one among the description's `dictionaries`",
            )
        })
    }

    /// The tokenizer of one `language` in this `role`.
    #[doc(hidden)]
    pub fn tokenizer_of(&self, role: &str, language: &str) -> Option<&Tokenizer> {
        self.tokenizers.get(&format!("{role}.{language}")).or(self.tokenizers.get(role))
    }

    /// Takes the languages and dictionaries of `data`, if there is any. The tokenizers become those
    /// of the `flags`, or stay the model's own, or else are the data's.
    #[doc(hidden)]
    pub fn take_text_from(
        &mut self,
        data: Option<&DataFolder>,
        flags: &TokenizerOptions,
    ) -> Result<()> {
        let roles = Sides::from(DICTIONARY_ROLES);
        let mut stored = roles.map(|role| self.tokenizers.remove(role));
        if let Some(data) = data {
            let [source, target] = data.languages();
            let is_other_direction = self.languages().source == Some(target);
            self.settings.set("source_lang", source.clone());
            self.settings.set("target_lang", target.clone());
            for (role, dictionary) in roles.into_iter().zip(data.dictionaries()) {
                self.dictionaries.insert(role.to_owned(), dictionary.clone());
            }
            if stored == Sides::default() || is_other_direction {
                stored = data.tokenizers()?.into();
            }
        }
        let languages = self.languages().map(|language| language.unwrap_or("en").to_owned());
        for ((role, language), stored) in roles.zip(languages).zip(stored) {
            let stored = self.tokenizer_of(role, &language).cloned().or(stored);
            if let Some(tokenizer) = flags.build_on(&language, stored)? {
                self.tokenizers.insert(role.to_owned(), tokenizer);
            }
        }
        Ok(())
    }
}
