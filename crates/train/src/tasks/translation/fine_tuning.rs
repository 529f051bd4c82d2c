//! What a run takes over from the model that it starts from.

use ferroseq_data::Tokenizer;
use ferroseq_model::{Description, Settings, Transformer};

use super::options::SMOOTHED;
use crate::checkpoint::names_a_model;
use crate::{Error, Result, TaskRequest};

/// What NLLB, mBART and OPUS-MT were trained with, or near it.
const SMOOTHING: f64 = 0.1;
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

    /// Warns if the model has a pre-trained tokenizer, and the data's `text` was split by another.
    pub(super) fn warn_of_other_tokenizer(&self, text: &Description) {
        let has_one = |own: &Description| {
            own.tokenizers.get("source").and_then(Tokenizer::pretrained).is_some()
        };
        if let Some(file) = self.start.filter(|file| has_one(file.description()) && !has_one(text))
        {
            log::warn!(
                "{} was not split by the tokenizer of {}, so much of what the model knows will be lost; give `preprocess` the model as --vocab-from",
                self.data.display(),
                file.path().display()
            );
        }
    }
}
