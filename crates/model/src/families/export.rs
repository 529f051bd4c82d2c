//! Exports: a model without its training state, in a format for other tools.

use std::path::Path;

use super::set::StoredModel;
use super::{Export, Families};
use crate::formats::int8;
use crate::{Error, ExportFormat, ExportType, Layout, ModelFile, Result};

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
        let file = &file.merged()?;
        let StoredModel { family, layout, description } = &self.read(file)?;
        if number_type == ExportType::Int8 {
            let mut for_decoding = Layout::default();
            let has_int8 =
                family.seq2seq(file, &mut for_decoding).is_ok() && for_decoding.is_packable();
            if !has_int8 || format != ExportFormat::Safetensors {
                return Err(Error::settings(
                    "--dtype int8 is only for a translation transformer, with --format safetensors",
                    "for other tools, export in f32 and quantise there",
                ));
            }
            return Ok(int8::write(path, description, file, layout)?.commit()?);
        }
        family.export(&Export { file, description, layout, path, format, number_type })
    }
}
