//! A model whose task declares its own weights and names no family.

use super::Family;
use crate::formats::is_weight;
use crate::{Description, Error, Layout, ModelFile, Result, Settings};

/// All that is known of such a model is the tensors in its file.
pub(super) struct Unnamed;

impl Family for Unnamed {
    fn name(&self) -> &str {
        "custom"
    }

    fn declare(&self, _: &Description, _: &mut Layout) -> Result<()> {
        Err(Error::settings(
            "only its task can declare this model's weights",
            "give the model a family",
        ))
    }

    fn read(&self, file: &ModelFile, layout: &mut Layout) -> Result<Settings> {
        for (name, tensor) in file.tensors().filter(|(name, _)| is_weight(name)) {
            layout.declare_constant(name, tensor.shape(), 0.0);
        }
        Ok(file.description().settings.clone())
    }
}
