//! The mean of several checkpoints.

use std::path::Path;

use super::Families;
use super::set::StoredModel;
use crate::formats::{LazyTensor, LazyTensors, native, slot_prefix};
use crate::{Description, Error, ExportType, ModelFile, Result, Settings, TrainingState};

/// Writes a checkpoint with the mean of the files' weights, and all else as in the first. They are
/// of a built-in family.
pub fn average(files: &[ModelFile], path: &Path) -> Result<()> {
    Families::default().average(files, path)
}

impl StoredModel<'_> {
    /// The settings on which two files must agree to be the same model.
    fn identity(&self) -> Result<Settings> {
        let mut identity = self.family.identity(&self.description)?;
        identity.extend(self.family.identity_for_averaging(&self.description)?);
        identity.set("family", self.family.name());
        if let Some(task) = self.description.task() {
            identity.set("task", task);
        }
        Ok(identity)
    }

    fn difference(&self, other: &Self) -> Result<Option<String>> {
        let mut dictionaries = self.description.dictionaries.iter();
        let difference = dictionaries
            .find_map(|(role, own)| own.difference(other.description.dictionaries.get(role)?));
        Ok(difference.or(self.identity()?.changes_to(&other.identity()?).pop()))
    }
}

impl Families {
    /// Writes a checkpoint with the mean of the files' weights, and all else as in the first.
    pub fn average(&self, files: &[ModelFile], path: &Path) -> Result<()> {
        // The mean of two products is not the product of their factors' means.
        let files = &files.iter().map(ModelFile::merged).collect::<Result<Vec<_>>>()?;
        let Some((first, others)) = files.split_first() else {
            return Err(Error::settings(
                "there are no checkpoints to average",
                "name some with --inputs",
            ));
        };
        let mut model = self.read(first)?;
        let settings = &mut model.description.settings;
        *settings = settings.filtered(|key| key != Description::OF_CHECKPOINTS_ONLY);
        for file in others {
            if let Some(difference) = model.difference(&self.read(file)?)? {
                return Err(Error::input(
                    format!(
                        "{} and {} are different models: {difference}",
                        first.path().display(),
                        file.path().display()
                    ),
                    "average checkpoints of one run; different models can form an ensemble with --path A:B",
                ));
            }
        }
        let optimizer = first.training().and_then(TrainingState::optimizer);
        let slots = optimizer.map_or_else(Vec::new, |state| state.slots);
        let mut tensors = LazyTensors::new();
        for weight in model.layout.weights() {
            let parts = files.iter().map(|file| file.stored(weight)).collect::<Result<Vec<_>>>()?;
            let mean = move || {
                let mut sums = parts[0].values();
                for part in &parts[1..] {
                    for (sum, value) in sums.iter_mut().zip(part.values()) {
                        *sum += value;
                    }
                }
                Ok(sums.into_iter().map(|sum| sum / parts.len() as f32).collect())
            };
            let mean = LazyTensor { shape: weight.shape().to_vec(), values: Box::new(mean) };
            tensors.insert(weight.name().to_owned(), mean);
            for prefix in slots.iter().map(|slot| slot_prefix(slot)) {
                if let Some(stored) = first.find(&prefix, weight)? {
                    tensors.insert(prefix + weight.name(), LazyTensor::of(stored));
                }
            }
        }
        let file =
            native::write(path, &model.description, first.training(), &tensors, ExportType::F32)?;
        Ok(file.commit()?)
    }
}
