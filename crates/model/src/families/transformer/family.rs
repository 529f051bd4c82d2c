//! The transformer as a [`Family`].

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::ARCHITECTURES;
use super::{Transformer, TransformerConfig, export};
use crate::formats::TABLES;
use crate::{
    DICTIONARY_ROLES, Description, Export, Family, Layout, ModelFile, Result, Seq2Seq, Settings,
    Tagging,
};

/// fairseq's `transformer`, in all of its architectures.
#[derive(Debug, Clone, Copy)]
pub struct TransformerFamily;

/// What an export keeps of the task, so that it is validated as the checkpoint was.
#[derive(Serialize, Deserialize)]
struct Objective {
    task: Option<Value>,
    task_flags: Option<Value>,
    source_lang: Option<Value>,
    target_lang: Option<Value>,
    criterion: Option<Value>,
    criterion_flags: Option<Value>,
    label_smoothing: Option<Value>,
    sentence_avg: Option<Value>,
    truncate_source: Option<Value>,
}

impl Family for TransformerFamily {
    fn name(&self) -> &str {
        "transformer"
    }

    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()> {
        let config = TransformerConfig::from_settings(&description.settings)?;
        let [source, target] = DICTIONARY_ROLES.map(|role| description.dictionary(role));
        Transformer::new(config, [source?.size(), target?.size()], layout).map(drop)
    }

    fn has_architecture(&self, architecture: &str) -> bool {
        ARCHITECTURES.contains(&architecture)
    }

    fn identity(&self, description: &Description) -> Result<Settings> {
        let config = TransformerConfig::from_settings(&description.settings)?;
        let mut identity = Settings::flattened(&config.architecture);
        identity.extend(Settings::flattened(&serde_json::json!({"lora": config.lora})));
        let languages = description.languages();
        identity.extend(Settings::of(
            &serde_json::json!({"source_lang": languages.source, "target_lang": languages.target}),
        ));
        Ok(identity)
    }

    fn identity_for_averaging(&self, description: &Description) -> Result<Settings> {
        let config = TransformerConfig::from_settings(&description.settings)?;
        Ok(Settings::of(&config.architecture.sharing))
    }

    fn recognizes(&self, file: &ModelFile) -> bool {
        file.shape(TABLES.source).is_some()
    }

    fn read(&self, file: &ModelFile, layout: &mut Layout) -> Result<Settings> {
        let model = Transformer::of_file(file, layout)?;
        // Neither changes the model, and fairseq would act on both.
        let mut settings = model
            .config()
            .settings()
            .filtered(|key| key != "checkpoint_activations" && key != "decoder_input_dim");
        settings.extend(Settings::of(&file.description().settings.parse::<Objective>()?));
        settings.extend(Tagging::stored(&file.description().settings)?);
        Ok(settings)
    }

    fn export(&self, export: &Export<'_>) -> Result<()> {
        export::write(export)
    }

    fn seq2seq(&self, file: &ModelFile, layout: &mut Layout) -> Result<Box<dyn Seq2Seq>> {
        let model = Transformer::of_file(file, layout)?;
        layout.allow_packing();
        Ok(Box::new(model))
    }
}
