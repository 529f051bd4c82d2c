//! Writing the folder.

use ferroseq_data::AtomicFile;

use super::class::Class;
use super::order::Order;
use super::{configuration, tokenizer, weights};
use crate::families::transformers_folder::{WEIGHTS, json_file};
use crate::formats::transformers::{CONFIG, GENERATION_CONFIG};
use crate::formats::{LazyTensors, TABLES};
use crate::{Error, Export, Result, TransformerConfig};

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
    let mut tensors = tensors;
    order.apply(&mut tensors);
    let tensors = weights::convert(class, config, order.sizes, tensors);
    let is_replaced = folder.join(WEIGHTS).exists();
    let mut files = vec![
        export.transformers_weights(&class.name(), &tensors, &[CONFIG])?,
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
    let written: Vec<_> = files.iter().map(|file| file.path().to_owned()).collect();
    AtomicFile::commit_all(files)?;
    if is_replaced {
        tokenizer::remove_earlier(folder, &written);
    }
    log::info!("Transformers loads it as {}", class.name());
    Ok(())
}
