//! The model of a task, by its family's name.

use ferroseq_data::Dictionary;
use ferroseq_model::{Description, Layout, ModelFile, Settings};

use super::TaskRequest;
use super::added_flags::Kind;
use crate::{Error, Result};

/// A model that has no values yet. A task returns these from its methods of the same names.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeclaredModel {
    /// Its family, its flags and its dictionaries.
    pub description: Description,
    /// Its weights.
    pub layout: Layout,
}

impl TaskRequest<'_> {
    /// Declares a model of the `family` with that name, from the flags or from the trained model. The
    /// `dictionaries` are the data's, each with a role such as `target`; checkpoints keep them, and
    /// refuse data with others.
    pub fn model(
        &self,
        family: &str,
        dictionaries: &[(&str, &Dictionary)],
    ) -> Result<DeclaredModel> {
        self.sized_model(family, dictionaries, &Settings::default())
    }

    /// The same for an added family whose shape also depends on `sizes` that the data decides, such as
    /// a table's columns. They are a struct's fields, which [`Description::model_flags`] gives back.
    pub fn sized_model(
        &self,
        family: &str,
        dictionaries: &[(&str, &Dictionary)],
        sizes: &impl serde::Serialize,
    ) -> Result<DeclaredModel> {
        let families = &self.registry.families;
        let family = families.get(family)?;
        let architecture = self.settings.get::<String>("arch")?;
        if let Some(name) = architecture.as_deref().filter(|name| !family.has_architecture(name)) {
            return Err(Error::settings(
                format!("this task needs a {} model, and {name} is not one", family.name()),
                "check --task and --arch",
            ));
        }
        let mut description = Description::default();
        description.family = Some(family.name().to_owned());
        description.settings = match self.registry.flags_of(Kind::Family, family.name()) {
            Some(flags) => {
                let stored = self
                    .inherited_model()
                    .map(ModelFile::description)
                    .filter(|stored| stored.family == description.family)
                    .map_or(self.settings, |stored| &stored.settings);
                let mut values = flags.values(stored, self.given)?;
                let sizes = Settings::of(sizes);
                if let Some(file) = self.file
                    && let Some(change) = values.changes_to(&sizes).pop()
                {
                    return Err(Error::input(
                        format!(
                            "{} was trained on data of another size: {change}",
                            file.path().display()
                        ),
                        "give it data like that which it was trained on",
                    ));
                }
                values.extend(sizes);
                flags.record(&values)
            }
            None => self.settings.clone(),
        };
        if let Some(name) = architecture {
            description.settings.set("arch", name);
        }
        for &(role, dictionary) in dictionaries {
            if let Some(file) = self.file {
                file.check_dictionary(role, dictionary)?;
            }
            description.dictionaries.insert(role.to_owned(), dictionary.clone());
        }
        let mut layout = Layout::default();
        family
            .declare(&description, &mut layout)
            .map_err(|error| error.in_code_of(format_args!("the family {}", family.name())))?;
        Ok(DeclaredModel { description, layout })
    }
}
