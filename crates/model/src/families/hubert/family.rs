//! The two kinds as [`Family`]s, and reading one from its file.

use std::path::Path;

use ferroseq_data::speech::read_label_dictionary;

use super::audio_visual::VIDEO;
use super::config::{RECOGNIZERS, label_names, refuse_recognition};
use super::head::LABEL_EMBEDDINGS;
use super::waveform::WAVEFORM;
use super::{Hubert, HubertConfig, HubertKind, export, stored_keys};
use crate::families::family::holds;
use crate::{
    Description, Error, Export, ExportFormat, Family, Layout, ModelFile, Result, Settings,
    label_role,
};

impl Family for HubertKind {
    fn name(&self) -> &str {
        self.arch()
    }

    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()> {
        Hubert::new(HubertConfig::from_settings(*self, &description.settings)?, layout);
        Ok(())
    }

    /// Those for recognition are claimed too, to be refused by name.
    fn has_architecture(&self, architecture: &str) -> bool {
        architecture == self.arch()
            || RECOGNIZERS.contains(&architecture) && architecture.starts_with(self.arch())
    }

    fn identity(&self, description: &Description) -> Result<Settings> {
        Ok(HubertConfig::from_settings(*self, &description.settings)?.identity())
    }

    fn recognizes(&self, file: &ModelFile) -> bool {
        let front_end = match self {
            Self::Audio => WAVEFORM,
            Self::AudioVisual => VIDEO,
        };
        let has_front_end =
            file.weight_names().any(|name| name.split('.').next() == Some(front_end));
        let is_named =
            file.description().architecture().is_some_and(|name| self.has_architecture(name));
        is_named || has_front_end && file.shape(LABEL_EMBEDDINGS).is_some()
    }

    fn read(&self, file: &ModelFile, layout: &mut Layout) -> Result<Settings> {
        let stored = self.settings_of(file)?;
        let config = self.config_of(file)?;
        let keys = stored_keys::groups(*self).map(|(_, keys)| keys).concat();
        let mut settings = stored.filtered(|key| keys.contains(&key) || key == "fix_faults");
        settings.extend(config.settings().filtered(|key| key != "checkpoint_activations"));
        settings.set("task", self.task());
        settings.set("criterion", self.arch());
        Hubert::new(config, layout);
        Ok(settings)
    }

    fn export(&self, export: &Export<'_>) -> Result<()> {
        match export.format {
            ExportFormat::Safetensors => export.write_safetensors(),
            ExportFormat::Hf => export::write_folder(*self, export),
            ExportFormat::Fairseq => export::write_pt(*self, export),
        }
    }
}

impl HubertKind {
    /// That of the model in `file`, if it is one of these.
    pub fn of(file: &ModelFile) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| holds(file, kind))
    }

    /// The settings of the model in `file`. Its tensors say how many classes it has.
    pub fn settings_of(self, file: &ModelFile) -> Result<Settings> {
        let path = file.path().display();
        let description = file.description();
        if let Some(name) = description.architecture().filter(|name| RECOGNIZERS.contains(name)) {
            return Err(refuse_recognition(format_args!("{path}: its architecture, {name},")));
        }
        let Some(&[classes, _]) = file.shape(LABEL_EMBEDDINGS) else {
            return Err(Error::input(
                format!(
                    "{path} has no {LABEL_EMBEDDINGS}, so it holds no pre-trained {}",
                    self.arch()
                ),
                "name a checkpoint of pre-training",
            ));
        };
        let mut settings = description.settings.clone();
        settings.set(HubertConfig::CLASSES, classes);
        if let Some(names) = label_names(&settings).map_err(|error| error.within(path))? {
            settings.set("labels", names);
        }
        Ok(settings)
    }

    /// The shape of the model in `file`.
    pub fn config_of(self, file: &ModelFile) -> Result<HubertConfig> {
        HubertConfig::from_settings(self, &self.settings_of(file)?)
            .map_err(|error| error.within(file.path().display()))
    }

    /// Gives `file` its labels' dictionaries from `folder`. An old `.pt` has none.
    pub fn take_dictionaries(self, file: &mut ModelFile, folder: &Path) -> Result<()> {
        let names = label_names(&file.description().settings)?.unwrap_or_default();
        let mut classes = 0;
        for (set, name) in names.iter().enumerate() {
            let dictionary = read_label_dictionary(folder, name)?;
            file.check_dictionary(&label_role(set), &dictionary)?;
            classes += dictionary.size();
            file.description_mut().dictionaries.insert(label_role(set), dictionary);
        }
        let own = self.config_of(file)?.classes;
        if classes == own {
            return Ok(());
        }
        Err(Error::input(
            format!(
                "{} has {own} classes, but the dictionaries of {names:?} in {} make {classes}",
                file.path().display(),
                folder.display()
            ),
            "name the folder of the labels that it was trained on",
        ))
    }
}
