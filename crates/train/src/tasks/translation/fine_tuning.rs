//! What a run takes over from the model that it starts from.

use std::path::Display;

use ferroseq_data::{PretrainedTokenizer, Tokenizer, TokenizerClass};
use ferroseq_model::{DICTIONARY_ROLES, Description, Settings, Transformer};

use super::options::SMOOTHED;
use crate::checkpoint::names_a_model;
use crate::{Error, Result, TaskRequest};

/// What NLLB, mBART and OPUS-MT were trained with, or near it.
const SMOOTHING: f64 = 0.1;
const SOURCE: &str = DICTIONARY_ROLES[0];
const TAGS: [&str; 3] = ["encoder_langtok", "decoder_langtok", "lang_tok_replacing_bos_eos"];

impl TaskRequest<'_> {
    /// The flags, and for what they leave open the settings of the model that the run starts from.
    pub(super) fn settings_with_inherited(&self) -> Result<Settings> {
        let Some(run) = self.training else { return Ok(self.settings.clone()) };
        if self.settings.contains("lora_rank")
            && self.start.is_none()
            && !names_a_model(&run.checkpoints)
        {
            return Err(Error::settings(
                "--lora-rank freezes the model, which here is not trained yet",
                "name a trained one with --finetune-from-model",
            ));
        }
        // No flags could describe a pre-trained model, so its run takes that from its last checkpoint.
        let pretrained = self.start.filter(|file| file.description().is_from_transformers());
        let mut settings = match self.inherited_model().or(pretrained) {
            Some(file) => Transformer::inherited_settings(
                file,
                self.settings.get::<String>("arch")?.as_deref(),
            )?,
            None => Settings::default(),
        };
        // As in fairseq, a flag for one side's tag also says that the other side has none.
        if pretrained.is_none() && TAGS.iter().any(|key| self.settings.contains(key)) {
            settings = settings.filtered(|key| !TAGS.contains(&key));
        }
        if pretrained.is_some() && !self.settings.contains("criterion") {
            settings.set("criterion", SMOOTHED);
            settings.set("label_smoothing", SMOOTHING);
        }
        if run.validation.best.is_by_chrf() {
            settings.set("eval_chrf", true);
        }
        settings.extend(self.settings.clone());
        Ok(settings)
    }

    /// Holds the data's `text` against the pre-trained tokenizer that the model may have.
    pub(super) fn check_tokenizer(&self, text: &Description, settings: &Settings) -> Result<()> {
        let Some(file) = self.start.filter(|file| tokenizer(file.description()).is_some()) else {
            return Ok(());
        };
        let [data, model] = [self.data, file.path()].map(|path| path.display());
        let Some(own) = tokenizer(text) else {
            warn_of_other_tokenizer(&data, &model);
            return Ok(());
        };
        let old = file.description().dictionary(SOURCE)?;
        // BART may have no row for its last token.
        let symbols = own.symbols(own.size() - 1);
        let is_foreign = |symbol: &str| old.find(symbol).is_none() && own.origins(symbol).is_none();
        if own.is_target() {
            log::warn!(
                "{model} is for the opposite direction, and could not be exported for Transformers"
            );
        } else if symbols.iter().any(|symbol| is_foreign(symbol)) {
            warn_of_other_tokenizer(&data, &model);
        }
        let has_tags = own.class() == TokenizerClass::Marian && !own.languages().is_empty();
        if has_tags && !settings.contains("encoder_langtok") {
            return Err(Error::settings(
                format!("{data} has language tags, and {model} was trained without any"),
                "add --encoder-langtok tgt or, if each source begins with its tag, --encoder-langtok none",
            ));
        }
        Ok(())
    }
}

fn tokenizer(description: &Description) -> Option<&PretrainedTokenizer> {
    description.tokenizers.get(SOURCE).and_then(Tokenizer::pretrained)
}

fn warn_of_other_tokenizer(data: &Display<'_>, model: &Display<'_>) {
    log::warn!(
        "{data} was not split by the tokenizer of {model}, so much of what the model knows will be lost; give `preprocess` the model as --vocab-from"
    );
}
