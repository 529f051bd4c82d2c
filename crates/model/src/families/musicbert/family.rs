//! MusicBERT as a [`Family`], and reading one from its file.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::{Architecture, read_hidden_fields};
use super::model::ENCODER;
use super::{MusicBert, MusicBertConfig, export};
use crate::families::family::holds;
use crate::formats::HEADS;
use crate::layers::FIRST_POSITION;
use crate::{
    Description, Error, Export, ExportFormat, Family, Layout, ModelFile, Resolver, Result, Settings,
};

/// MusicBERT, in all of its sizes.
#[derive(Debug, Clone, Copy)]
pub struct MusicBertFamily;

/// What an export keeps of the task, so that it is validated as the checkpoint was.
#[derive(Serialize, Deserialize)]
struct Objective {
    task: Option<Value>,
    task_flags: Option<Value>,
    criterion: Option<Value>,
    tokens_per_sample: Option<Value>,
    sample_break_mode: Option<Value>,
    mask_strategy: Option<Value>,
    mask_prob: Option<Value>,
    leave_unmasked_prob: Option<Value>,
    random_token_prob: Option<Value>,
    held_out: Option<Value>,
    split_seed: Option<Value>,
    split_by: Option<Value>,
    keep_duplicates: Option<Value>,
    dealt_songs: Option<Value>,
    label_column: Option<Value>,
    fold_column: Option<Value>,
    valid_fold: Option<Value>,
    test_fold: Option<Value>,
    keep_bars: Option<Value>,
    note_labels: Option<Value>,
    rename_labels: Option<Value>,
    group_column: Option<Value>,
    group_size: Option<Value>,
    positive_label: Option<Value>,
    hits_at: Option<Value>,
}

impl Family for MusicBertFamily {
    fn name(&self) -> &str {
        "musicbert"
    }

    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()> {
        MusicBert::new(MusicBertConfig::from_settings(&description.settings)?, layout);
        Ok(())
    }

    fn has_architecture(&self, architecture: &str) -> bool {
        architecture.starts_with(self.name())
    }

    fn identity(&self, description: &Description) -> Result<Settings> {
        let architecture =
            Architecture::read(&mut Resolver::new(&description.settings), &description.settings)?;
        Ok(Settings::flattened(&architecture))
    }

    fn identity_for_averaging(&self, description: &Description) -> Result<Settings> {
        let config = MusicBertConfig::from_settings(&description.settings)?;
        let mut identity = Settings::of(&config.head);
        identity.set("field_softmax", config.has_field_softmax());
        identity.set("hide_fields", config.hidden_fields().to_string());
        Ok(identity)
    }

    fn recognizes(&self, file: &ModelFile) -> bool {
        file.tensors().any(|(name, _)| name.starts_with(ENCODER))
    }

    fn read(&self, file: &ModelFile, layout: &mut Layout) -> Result<Settings> {
        let model = MusicBert::of_file(file, layout)?;
        let mut settings =
            model.config().settings().filtered(|key| key != "checkpoint_activations");
        settings.extend(Settings::of(&file.description().settings.parse::<Objective>()?));
        Ok(settings)
    }

    fn export(&self, export: &Export<'_>) -> Result<()> {
        match export.format {
            ExportFormat::Safetensors => export.write_safetensors(),
            ExportFormat::Hf => export::write_folder(export),
            ExportFormat::Fairseq => export::write_pt(export),
        }
    }
}

impl MusicBert {
    /// Whether `file` holds a MusicBERT.
    pub fn is_in(file: &ModelFile) -> bool {
        holds(file, &MusicBertFamily)
    }

    /// The settings of the model in `file`. Its tensors say how many positions it has, and which head.
    pub fn settings_of(file: &ModelFile) -> Result<Settings> {
        let rows = |name: &str| file.shape(name)?.first().copied();
        if rows(&format!("{ENCODER}.downsampling.0.weight")).is_none() {
            return Err(Error::input(
                format!(
                    "{} does not hold a MusicBERT over octuples; its architecture is {}",
                    file.path().display(),
                    file.description().architecture().unwrap_or("not named")
                ),
                "name a checkpoint of --arch musicbert_*; those trained with disable_cp are not supported",
            ));
        }
        let mut settings = file.description().settings.filtered(|key| key != "num_classes");
        let positions = rows(&format!("{ENCODER}.embed_positions.weight")).unwrap_or(0);
        settings.set("max_positions", positions.saturating_sub(FIRST_POSITION as usize));
        let heads: Vec<_> = file
            .tensors()
            .filter_map(|(name, _)| name.strip_prefix(HEADS)?.strip_suffix(".out_proj.weight"))
            .collect();
        let named = settings.get::<String>("classification_head_name")?;
        if let Some(head) =
            heads.iter().find(|&&head| Some(head) == named.as_deref()).or(heads.last())
        {
            settings.set("classification_head_name", *head);
            settings.set("num_classes", rows(&format!("{HEADS}{head}.out_proj.weight")));
        }
        Ok(settings)
    }

    /// The model that `file` holds.
    pub fn of_file(file: &ModelFile, layout: &mut Layout) -> Result<Self> {
        let config = MusicBertConfig::from_settings(&Self::settings_of(file)?);
        Ok(Self::new(config.map_err(|error| error.within(file.path().display()))?, layout))
    }

    /// The settings that a run which starts from `file` takes over, unless it asks for another
    /// `architecture` by name.
    #[doc(hidden)]
    pub fn inherited_settings(file: &ModelFile, architecture: Option<&str>) -> Result<Settings> {
        let settings = Self::settings_of(file)?;
        let mut reader = Resolver::new(&settings);
        if architecture.is_none() || file.description().architecture() == architecture {
            Architecture::read(&mut reader, &settings)?;
        }
        read_hidden_fields(&mut reader)?;
        Ok(reader.finish())
    }
}
