//! Writing the folder.

use ferroseq_data::AtomicFile;

use super::class::Class;
use super::configuration::{self, json_file};
use super::order::Order;
use super::{tokenizer, weights};
use crate::formats::transformers::{CONFIG, GENERATION_CONFIG};
use crate::formats::{LazyTensors, TABLES, native};
use crate::{Description, Error, Export, ModelFile, Result, TransformerConfig};

/// Writes the model whose state dictionary is `tensors`, all files or none.
pub(in crate::families::transformer) fn write(
    export: &Export<'_>,
    config: &TransformerConfig,
    tensors: LazyTensors<'_>,
) -> Result<()> {
    let folder = export.path;
    let description = export.description;
    let order = Order::of(description, TABLES.map(|table| tensors[table].shape[0]))?;
    let class = match Class::of_origin(&description.settings) {
        // A new source dictionary may have grown beyond what that class can hold.
        Some(Class::M2m100) | None => Class::choose(&config.architecture, order.sizes)?,
        Some(class) => class,
    };
    if description.settings.flag("lang_tok_replacing_bos_eos")? {
        return Err(Error::settings(
            "no tokenizer of Transformers puts tags where --lang-tok-replacing-bos-eos does",
            "use --format safetensors or --format fairseq",
        ));
    }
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
    if !weights_path.exists() && folder.join(CONFIG).exists() {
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
    let mut tensors = tensors;
    order.apply(&mut tensors);
    let tensors = weights::convert(class, config, order.sizes, tensors);
    let mut files = vec![
        native::write(&weights_path, &marker, None, &tensors, export.number_type)?,
        json_file(&folder.join(CONFIG), &configuration::model(class, export, config, &order))?,
        json_file(
            &folder.join(GENERATION_CONFIG),
            &configuration::generation(description, config, &order)?,
        )?,
    ];
    files.extend(match order.tokenizer {
        Some(own) => tokenizer::write_pretrained(folder, description, own)?,
        None => tokenizer::write(folder, description, config.max_lengths.source)?,
    });
    if weights_path.exists() {
        tokenizer::remove_earlier(folder);
    }
    log::info!("Transformers loads it as {}", class.name());
    Ok(AtomicFile::commit_all(files)?)
}
