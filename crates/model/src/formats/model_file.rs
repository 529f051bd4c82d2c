//! Opening a model file of any kind.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferroseq_data::{Dictionary, InputError, Sides, map_file};

use super::contents::{Contents, is_weight};
use super::hub::HubName;
use super::stored::Stored;
use super::transformers::{self, Wanted};
use super::{DICTIONARY_ROLES, Description, TrainingState, native, torch};
use crate::{Error, Result, Settings};

/// The file that a checkpoint's name stands for: a missing `X.pt` means `X.safetensors`.
pub fn resolve_checkpoint(path: &Path) -> PathBuf {
    let twin = path.with_extension("safetensors");
    let is_pt = path.extension().is_some_and(|extension| extension == "pt");
    if is_pt && !path.exists() && twin.exists() { twin } else { path.to_owned() }
}

/// An opened and checked model file. Its tensors are read when they are asked for.
#[derive(Debug, Clone)]
pub struct ModelFile {
    path: PathBuf,
    is_native: bool,
    /// Whether the program has the task that the file names.
    is_task_known: bool,
    /// Whether the weights and their averages have changed places in the contents.
    pub(super) shows_ema: bool,
    pub(super) contents: Contents,
}

impl ModelFile {
    /// Opens a checkpoint, an export, a `.pt` or a folder of Transformers, whichever it is. A path like
    /// `OWNER/NAME` that does not exist is a model on the Hugging Face Hub, unless it ends in
    /// `.safetensors` or `.pt`. No code in it is run. If its run had `--use-ema`, its weights are the average.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_for(path, Wanted::Model)
    }

    /// What the same model says of itself. The hub's weights are not fetched for this.
    #[doc(hidden)]
    pub fn read_description(path: &Path) -> Result<Description> {
        Ok(Self::open_for(path, Wanted::Description)?.contents.description)
    }

    fn open_for(path: &Path, wanted: Wanted) -> Result<Self> {
        let path = resolve_checkpoint(path);
        let folder = match HubName::of(&path) {
            Some(name) => name.fetch(wanted, transformers::check)?,
            None if path.join(transformers::CONFIG).exists() => path.clone(),
            None if path.is_dir() => {
                return Err(Error::input(
                    format!(
                        "{} is a folder, and has no config.json of Transformers",
                        path.display()
                    ),
                    "name a file in it, such as checkpoint_best.safetensors",
                ));
            }
            None => return Self::open_file(path),
        };
        let contents = transformers::read(&folder, wanted)?;
        Ok(Self { path, is_native: false, is_task_known: false, shows_ema: false, contents })
    }

    fn open_file(path: PathBuf) -> Result<Self> {
        let bytes = Arc::new(map_file(&path)?);
        let is_native = native::recognizes(&bytes);
        let contents = if is_native {
            native::read(&bytes)
        } else if torch::recognizes(&bytes) {
            warn_of_newer_twin(&path);
            torch::read(&bytes)
        } else {
            Err(InputError::new(
                format!(
                    "its {} bytes are neither safetensors nor a fairseq checkpoint",
                    bytes.len()
                ),
                "name a checkpoint or an export, and unpack an archive first; if this is one, its download or its copy failed",
            ))
        };
        let mut file = Self {
            contents: contents.map_err(|error| error.within(path.display()))?,
            path,
            is_native,
            is_task_known: false,
            shows_ema: false,
        };
        if file.has_ema() && file.description().settings.flag("use_ema")? {
            file.use_ema(true)?;
        }
        Ok(file)
    }

    /// Whether the file at `path` says that ferroseq wrote it, or cannot be told to be another's.
    #[doc(hidden)]
    pub fn is_ours(path: &Path) -> bool {
        !map_file(path).is_ok_and(|bytes| native::is_foreign(&bytes))
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a checkpoint or an export of ours, and not another program's.
    #[doc(hidden)]
    pub fn is_native(&self) -> bool {
        self.is_native
    }

    /// Notes that the program has the file's task, which a built-in family would otherwise refuse.
    #[doc(hidden)]
    pub fn accept_task(&mut self) {
        self.is_task_known = true;
    }

    pub(crate) fn is_task_known(&self) -> bool {
        self.is_task_known
    }

    /// The settings and the dictionaries.
    pub fn description(&self) -> &Description {
        &self.contents.description
    }

    /// Adds or replaces settings, in memory.
    pub fn extend_settings(&mut self, settings: Settings) {
        self.contents.description.settings.extend(settings);
    }

    /// The description, to add what the file lacks, in memory.
    pub fn description_mut(&mut self) -> &mut Description {
        &mut self.contents.description
    }

    /// Replaces settings with those that a user has named, and may have misspelt.
    pub(crate) fn override_settings(&mut self, overrides: Settings) {
        let settings = &self.contents.description.settings;
        for key in overrides.keys().filter(|key| settings.value(key).is_none()) {
            log::warn!("{} has no setting named {key}", self.path.display());
        }
        self.extend_settings(overrides);
    }

    /// Where training stood. An export does not say.
    pub fn training(&self) -> Option<&TrainingState> {
        self.contents.training.as_ref()
    }

    /// Fails if the file has a dictionary in this `role` whose symbols are not those of `given`.
    pub fn check_dictionary(&self, role: &str, given: &Dictionary) -> Result<()> {
        let difference =
            self.description().dictionaries.get(role).and_then(|own| given.difference(own));
        difference.map_or(Ok(()), |difference| Err(self.other_dictionary(role, &difference)))
    }

    /// Fails unless the model in this file, whose vocabularies have these `sizes`, was trained with
    /// the `given` dictionaries. Of a `.pt`, only the sizes can be checked.
    #[doc(hidden)]
    pub fn check_vocabularies(&self, sizes: Sides<usize>, given: &[Dictionary; 2]) -> Result<()> {
        for ((role, given), size) in DICTIONARY_ROLES.iter().zip(given).zip(sizes) {
            if given.size() != size {
                return Err(self
                    .other_dictionary(role, &format!("{} symbols against {size}", given.size())));
            }
            self.check_dictionary(role, given)?;
        }
        Ok(())
    }

    fn other_dictionary(&self, role: &str, difference: &str) -> Error {
        let help = if role.starts_with("label") {
            "give it the labels that it was trained on, or for a new run choose another --save-dir"
        } else {
            "check the languages' direction, or run `preprocess` with --vocab-from and the model, or with its dictionaries as --srcdict and --tgtdict"
        };
        Error::input(
            format!(
                "the data's {role} dictionary is not that of {}: {difference}",
                self.path.display()
            ),
            help,
        )
    }

    /// The number of symbols of an embedding table.
    pub(crate) fn table_rows(&self, name: &str) -> Result<usize> {
        match self.shape(name) {
            Some(&[rows, _]) if rows > ferroseq_data::UNK as usize => Ok(rows),
            _ => Err(Error::input(
                format!("there is no embedding table named {name}"),
                "name a checkpoint of the right kind of model",
            )),
        }
    }

    /// Each tensor, with its name.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&str, &Stored)> {
        self.contents.tensors.iter().map(|(name, stored)| (&**name, stored))
    }

    /// The names of its weights, in order.
    #[doc(hidden)]
    pub fn weight_names(&self) -> impl Iterator<Item = &str> {
        self.tensors().map(|(name, _)| name).filter(|name| is_weight(name))
    }

    /// The elements of the weight called `name`, row after row, if the file has one.
    #[doc(hidden)]
    pub fn weight_values(&self, name: &str) -> Option<Vec<f32>> {
        let stored = self.contents.tensors.get(name).filter(|_| is_weight(name))?;
        let values = stored.values();
        stored.release();
        Some(values)
    }

    /// The shape of the tensor called `name`, if the file has one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.contents.tensors.get(name).map(Stored::shape)
    }
}

fn warn_of_newer_twin(path: &Path) {
    let twin = path.with_extension("safetensors");
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    if modified(&twin) > modified(path) {
        log::warn!("reading {}, although {} is newer", path.display(), twin.display());
    }
}
