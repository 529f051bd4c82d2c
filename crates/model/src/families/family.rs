//! What the rest of the program needs to know of a kind of model.

use std::path::Path;

use clap::ValueEnum;

use crate::formats::{LazyTensor, LazyTensors, native};
use crate::{
    Description, Error, ExportFormat, ExportType, Layout, ModelFile, Result, Seq2Seq, Settings,
};

/// A kind of model. With [`name`](Self::name) and [`declare`](Self::declare) alone, its checkpoints
/// can be resumed, inspected, averaged and exported as safetensors.
pub trait Family: Send + Sync {
    /// The name under which its files are stored.
    fn name(&self) -> &str;

    /// Declares the weights of the model that `description` describes.
    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()>;

    /// Whether this `--arch` is one of the family's. By default its name is the only one.
    fn has_architecture(&self, architecture: &str) -> bool {
        architecture == self.name()
    }

    /// The settings that decide what the weights mean. A run is not resumed, and checkpoints are not
    /// averaged, across a change to them. By default they are all of the family's flags.
    fn identity(&self, description: &Description) -> Result<Settings> {
        description.model_flags()
    }

    /// Further settings on which checkpoints must agree to be averaged, though a run may go on across
    /// a change to them.
    #[doc(hidden)]
    fn identity_for_averaging(&self, _description: &Description) -> Result<Settings> {
        Ok(Settings::default())
    }

    /// Whether a `.pt`, which names no family, has this family's tensors.
    fn recognizes(&self, _file: &ModelFile) -> bool {
        false
    }

    /// Declares the weights of the model in `file`. Returns the settings that an export or an average
    /// keeps, which by default are all of the file's.
    fn read(&self, file: &ModelFile, layout: &mut Layout) -> Result<Settings> {
        self.declare(file.description(), layout)?;
        Ok(file.description().settings.clone())
    }

    /// Writes a model for other tools. By default the only format is safetensors.
    fn export(&self, export: &Export<'_>) -> Result<()> {
        if export.format != ExportFormat::Safetensors {
            let format = export.format.to_possible_value().expect("every format has a name");
            return Err(Error::settings(
                format!(
                    "{} holds a {} model, which has no --format {}",
                    export.file.path().display(),
                    self.name(),
                    format.get_name()
                ),
                "use --format safetensors",
            ));
        }
        export.write_safetensors()
    }

    /// Declares the weights of the model in `file`, and returns it for search, if it can translate.
    fn seq2seq(&self, file: &ModelFile, _layout: &mut Layout) -> Result<Box<dyn Seq2Seq>> {
        let task = file.description().task().unwrap_or("unknown");
        let architecture = file.description().architecture().unwrap_or(self.name());
        Err(Error::input(
            format!(
                "{}: its task is {task}, and a {architecture} model does not translate",
                file.path().display()
            ),
            "this command takes a checkpoint of --task translation",
        ))
    }
}

/// Whether `file` holds a model of `family`.
pub(super) fn holds(file: &ModelFile, family: &dyn Family) -> bool {
    let description = file.description();
    match &description.family {
        Some(name) => name == family.name(),
        // The first release named only the architecture.
        None if file.is_native() => {
            description.architecture().is_some_and(|name| family.has_architecture(name))
        }
        None => family.recognizes(file),
    }
}

/// A model that is to be written for other tools.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Export<'a> {
    /// The checkpoint. Its weights have been checked against the layout.
    pub file: &'a ModelFile,
    /// What the export should say of the model.
    pub description: &'a Description,
    /// The model's weights.
    pub layout: &'a Layout,
    /// The file or the folder to write.
    pub path: &'a Path,
    /// What it is for.
    pub format: ExportFormat,
    /// The type of its tensors.
    pub number_type: ExportType,
}

impl<'a> Export<'a> {
    /// Each weight under each of its names.
    pub(super) fn state_dictionary(&self) -> Result<LazyTensors<'a>> {
        let mut tensors = LazyTensors::new();
        for weight in self.layout.weights() {
            let stored = self.file.stored(weight)?;
            tensors.extend(weight.names.iter().map(|name| (name.clone(), LazyTensor::of(stored))));
        }
        Ok(tensors)
    }

    /// Writes the weights and the description as one file, which ferroseq opens like a checkpoint.
    pub fn write_safetensors(&self) -> Result<()> {
        self.write_tensors(&self.state_dictionary()?)
    }

    pub(super) fn write_tensors(&self, tensors: &LazyTensors<'_>) -> Result<()> {
        Ok(native::write(self.path, self.description, None, tensors, self.number_type)?.commit()?)
    }
}
