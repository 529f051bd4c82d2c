//! Exports: a model without its training state, in a format for other tools.

use std::path::Path;

use super::set::StoredModel;
use super::{Export, Families};
use crate::{ExportFormat, ExportType, ModelFile, Result};

/// Writes the model in `file`, of a built-in family, for other tools.
pub fn export(
    file: &ModelFile,
    path: &Path,
    format: ExportFormat,
    number_type: ExportType,
) -> Result<()> {
    Families::default().export(file, path, format, number_type)
}

impl Families {
    /// Writes the model in `file` for other tools.
    pub fn export(
        &self,
        file: &ModelFile,
        path: &Path,
        format: ExportFormat,
        number_type: ExportType,
    ) -> Result<()> {
        let StoredModel { family, layout, description } = &self.read(file)?;
        family.export(&Export { file, description, layout, path, format, number_type })
    }
}
