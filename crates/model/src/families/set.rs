//! The families that a program has, and which of them a file holds.

use super::Family;
use super::family::holds;
use super::hubert::HubertKind;
use super::musicbert::MusicBertFamily;
use super::transformer::TransformerFamily;
use super::unnamed::Unnamed;
use crate::formats::is_of_ema;
use crate::{Description, Error, Layout, ModelFile, Result};

/// Families by name. The default has the built-in ones.
pub struct Families(Vec<Box<dyn Family>>);

impl Default for Families {
    fn default() -> Self {
        Self(vec![
            Box::new(TransformerFamily),
            Box::new(MusicBertFamily),
            Box::new(HubertKind::Audio),
            Box::new(HubertKind::AudioVisual),
        ])
    }
}

/// A file's model, whose weights have been checked.
pub(super) struct StoredModel<'a> {
    pub(super) family: &'a dyn Family,
    pub(super) layout: Layout,
    /// As an export or an average keeps it: with every default filled in, and no paths or devices.
    pub(super) description: Description,
}

impl Families {
    /// Adds one, which takes the place of any other of its name.
    pub fn add(&mut self, family: impl Family + 'static) {
        self.0.insert(0, Box::new(family));
    }

    fn iter(&self) -> impl Iterator<Item = &dyn Family> {
        self.0.iter().map(|family| &**family)
    }

    /// The family of this name.
    pub fn get(&self, name: &str) -> Result<&dyn Family> {
        self.iter()
            .find(|family| family.name() == name)
            .ok_or_else(|| Error::unknown_extension("model family", name))
    }

    /// The family that has this `--arch`.
    pub fn of_architecture(&self, architecture: &str) -> Option<&dyn Family> {
        self.iter().find(|family| family.has_architecture(architecture))
    }

    /// The family of the model in `file`.
    pub fn of_file(&self, file: &ModelFile) -> Result<&dyn Family> {
        let description = file.description();
        let found = if description.transformers_class().is_some() {
            Err(Error::input(
                "it is an export for Transformers",
                "name its folder, the checkpoint, or an export with --format safetensors",
            ))
        } else if let Some(name) = &description.family {
            self.get(name)
        } else if let Some(family) = self.iter().find(|&family| holds(file, family)) {
            Ok(family)
        } else if file.is_native() && file.is_task_known() {
            Ok(&Unnamed as &dyn Family)
        } else if file.is_native()
            && let Some(task) = description.task()
        {
            Err(Error::unknown_extension("task", task))
        } else {
            Err(Error::input(
                format!(
                    "its tensors are those of no model that this program has; its architecture is {}",
                    description.architecture().unwrap_or("not named")
                ),
                "name a checkpoint of the right kind of model; an extension can add more (docs/extensions.md)",
            ))
        };
        found.map_err(|error| error.within(file.path().display()))
    }

    /// `key: old -> new` for each change that would give the weights in `file` another meaning in the
    /// model of `description`.
    pub fn changes_of_meaning(
        &self,
        file: &ModelFile,
        description: &Description,
    ) -> Result<Vec<String>> {
        let family = match &description.family {
            Some(name) => self.get(name).ok(),
            None => description.architecture().and_then(|name| self.of_architecture(name)),
        };
        let family = family.unwrap_or(&Unnamed);
        let stored = file.description();
        // A `.pt` may have an architecture that we lack, which the flags then spell out.
        let old = family.identity(stored).unwrap_or_else(|_| stored.settings.clone());
        let mut changes = old.changes_to(&family.identity(description)?);
        if let (Some(old), Some(new)) = (&stored.family, &description.family)
            && old != new
        {
            changes.push(format!("family: {old} -> {new}"));
        }
        Ok(changes)
    }

    /// Gives each tied weight in `file` all of its names, in memory, so that a model which does not tie
    /// them can start from it.
    #[doc(hidden)]
    pub fn untie(&self, file: &mut ModelFile) {
        let mut layout = Layout::default();
        if self.of_file(file).and_then(|family| family.read(file, &mut layout)).is_ok() {
            file.repeat_tied_weights(&layout);
        }
    }

    pub(super) fn read(&self, file: &ModelFile) -> Result<StoredModel<'_>> {
        let family = self.of_file(file)?;
        let mut layout = Layout::default();
        let settings = family.read(file, &mut layout)?.filtered(|key| !is_of_ema(key));
        file.check_weights(&layout)?;
        let name = self.get(family.name()).is_ok().then(|| family.name().to_owned());
        let description = Description { family: name, settings, ..file.description().clone() };
        Ok(StoredModel { family, layout, description })
    }
}
