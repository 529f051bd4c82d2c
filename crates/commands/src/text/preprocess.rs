//! `preprocess`, which may take its vocabulary from a trained model.

use std::path::{Path, PathBuf};

use ferroseq_data::{
    PreprocessOptions, Sides, Vocabulary, VocabularyEdits, preprocess, preprocess_for,
};
use ferroseq_model::{DICTIONARY_ROLES, ModelFile, Result};

/// Tokenising and binarising text.
#[derive(Debug, clap::Args)]
pub struct Preprocess {
    #[command(flatten)]
    options: PreprocessOptions,
    /// Take the tokenizers and dictionaries of this model: a checkpoint, or a folder or a hub name of Transformers
    #[arg(long, value_name = "MODEL", help_heading = "A trained model's vocabulary")]
    vocab_from: Option<PathBuf>,
    #[command(flatten)]
    edits: VocabularyEdits,
}

impl Preprocess {
    /// The folder that it writes.
    pub fn destination(&self) -> &Path {
        self.options.destination()
    }

    /// Carries the command out.
    pub fn run(&self) -> Result<()> {
        let Some(path) = &self.vocab_from else { return Ok(preprocess(&self.options)?) };
        let model = ModelFile::read_description(path)?;
        let of_side = |role: &str, language: &str| {
            let dictionary = model.dictionaries.get(role).cloned().ok_or_else(|| has_none(path))?;
            Ok(Vocabulary { dictionary, tokenizer: model.tokenizer_of(role, language).cloned() })
        };
        let of_direction = |languages: Sides<&str>| {
            let [source, target] = DICTIONARY_ROLES;
            Ok(Sides {
                source: of_side(source, languages.source)?,
                target: of_side(target, languages.target)?,
            })
        };
        Ok(preprocess_for(&self.options, &of_direction, &self.edits)?)
    }
}

fn has_none(path: &Path) -> ferroseq_data::InputError {
    ferroseq_data::InputError::new(
        format!("{} holds no dictionaries for translation", path.display()),
        "for a fairseq .pt, give its dictionaries as --srcdict and --tgtdict",
    )
}
