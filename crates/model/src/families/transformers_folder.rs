//! What every family's folder for Transformers has.

use std::path::Path;

use ferroseq_data::AtomicFile;
use serde_json::json;

use super::Export;
use crate::formats::{LazyTensors, native};
use crate::{Description, Error, ModelFile, Result};

pub(super) const WEIGHTS: &str = "model.safetensors";

pub(super) fn json_file(path: &Path, value: &impl serde::Serialize) -> Result<AtomicFile> {
    Ok(AtomicFile::with_contents(path, format!("{:#}\n", json!(value)).as_bytes())?)
}

impl Export<'_> {
    /// The folder's file of weights, for the caller to commit. It and the `others` beside it replace
    /// only an earlier export.
    pub(super) fn transformers_weights(
        &self,
        class: &str,
        tensors: &LazyTensors<'_>,
        others: &[&str],
    ) -> Result<AtomicFile> {
        let path = self.path.join(WEIGHTS);
        let refuse = |what: String| {
            let message = format!("its export would replace {what}");
            Err(Error::settings(message, "choose another folder for --out"))
        };
        let is_an_export = |file: ModelFile| file.description().transformers_class().is_some();
        if path.exists() && !ModelFile::open(&path).is_ok_and(is_an_export) {
            return refuse(format!("{}, which is another kind of file", path.display()));
        }
        if !path.exists()
            && let Some(name) = others.iter().find(|name| self.path.join(name).exists())
        {
            return refuse(format!("the {name} of another model in {}", self.path.display()));
        }
        let mut marker = Description::default();
        marker.settings.set(Description::TRANSFORMERS_CLASS, class);
        native::write(&path, &marker, None, tensors, self.number_type)
    }
}
