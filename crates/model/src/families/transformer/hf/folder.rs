//! Writing the folder.

use ferroseq_data::AtomicFile;

use super::class::Class;
use super::configuration::{self, json_file};
use super::{tokenizer, weights};
use crate::families::transformer::build::TABLES;
use crate::formats::{LazyTensors, native};
use crate::{Description, Error, Export, ModelFile, Result, TransformerConfig};

/// Writes the model whose state dictionary is `tensors`, all files or none.
pub(in crate::families::transformer) fn write(
    export: &Export<'_>,
    config: &TransformerConfig,
    tensors: LazyTensors<'_>,
) -> Result<()> {
    let folder = export.path;
    let vocabularies = TABLES.map(|table| tensors[table].shape[0]);
    let class = Class::choose(&config.architecture, vocabularies)?;
    let weights_path = folder.join("model.safetensors");
    let is_an_export = |file: ModelFile| file.description().transformers_class().is_some();
    if weights_path.exists() && !ModelFile::open(&weights_path).is_ok_and(is_an_export) {
        return Err(Error::settings(
            format!(
                "its export would replace {}, which is another kind of file",
                weights_path.display()
            ),
            "choose another folder for --out",
        ));
    }
    if !weights_path.exists() && folder.join("config.json").exists() {
        return Err(Error::settings(
            format!(
                "its export would replace the config.json of another model in {}",
                folder.display()
            ),
            "choose another folder for --out",
        ));
    }
    let mut marker = Description::default();
    marker.settings.set(Description::TRANSFORMERS_CLASS, class.name());
    let tensors = weights::convert(class, config, vocabularies, tensors);
    let mut files = vec![
        native::write(&weights_path, &marker, None, &tensors, export.number_type)?,
        json_file(
            &folder.join("config.json"),
            &configuration::model(class, export, config, vocabularies),
        )?,
        json_file(&folder.join("generation_config.json"), &configuration::generation(config))?,
    ];
    files.extend(tokenizer::write(folder, export.description, config.max_lengths.source)?);
    tokenizer::remove_earlier(folder);
    log::info!("Transformers loads it as {}", class.name());
    Ok(AtomicFile::commit_all(files)?)
}
