//! What a recipe says that its flags cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ferroseq_model::{
    ArchitectureOptions, Error, ErrorKind, ModelFile, Result, Settings, TransformerConfig,
};

use crate::config::flags::is_switch;

/// The sizes that fairseq's flags pass from the encoder to the decoder, and its nested keys do not, with
/// what a `decoder:` table has for them.
const DECODER_SIZES: [(&str, usize); 2] = [("embed_dim", 512), ("ffn_embed_dim", 2048)];

/// It is empty for a run without a recipe.
#[derive(Debug, Clone, Default)]
pub(crate) struct RecipeRemarks {
    /// For each flag, the place that gave it.
    pub(super) origins: BTreeMap<String, String>,
    /// The files that its values came from.
    pub(super) files: BTreeSet<PathBuf>,
    /// The settings that it gives as false, which no flag can say.
    pub(super) switched_off: BTreeSet<String>,
    pub(super) has_encoder_table: bool,
    pub(super) has_decoder_table: bool,
}

impl RecipeRemarks {
    /// Takes these `flags` out of the recipe's `arguments`, and the switches among them for false.
    pub(crate) fn switch_off(&mut self, flags: &[&clap::Arg], arguments: &mut Vec<String>) {
        for flag in flags {
            let spelled = format!("--{}", flag.get_long().unwrap_or_default());
            arguments.retain(|argument| argument.split('=').next() != Some(&spelled));
            if is_switch(flag) {
                self.switched_off.insert(flag.get_id().to_string());
            }
        }
    }

    pub(crate) fn is_switched_off(&self, key: &str) -> bool {
        self.switched_off.contains(key)
    }

    /// Gives a transformer's decoder the sizes that `model` leaves out, where they must not follow the
    /// encoder's. A run that has a `start` keeps that model's.
    pub(crate) fn size_decoder(
        &self,
        model: &mut Settings,
        start: Option<&ModelFile>,
    ) -> Result<()> {
        // With one table for both, fairseq has no model of two widths.
        let is_shared = model.get("share_all_embeddings")?.unwrap_or(false);
        if !(self.has_encoder_table || self.has_decoder_table) || is_shared {
            return Ok(());
        }
        let Ok(architecture) =
            TransformerConfig::from_settings(&model.filtered(|key| key == "arch"))
        else {
            return Ok(());
        };
        let Ok(following) = TransformerConfig::from_settings(model) else { return Ok(()) };
        for (size, of_table) in DECODER_SIZES {
            let key = format!("decoder_{size}");
            let own = architecture.settings().get::<usize>(&key)?;
            let followed = following.settings().get::<usize>(&key)?;
            if model.contains(&key) || own == followed {
                continue;
            }
            let value = match start {
                Some(file) => file.description().settings.get(&key)?,
                None if self.has_decoder_table => Some(of_table),
                None => own,
            };
            let Some(value) = value.filter(|&value| Some(value) != followed) else { continue };
            model.set(&key, value);
            if start.is_none() {
                log::warn!(
                    "model.decoder.{size} is {value}: as in fairseq, a recipe's decoder does not take the encoder's sizes"
                );
            }
        }
        Ok(())
    }

    /// The model's switches that the recipe turns off, and that an architecture or a file has turned on in the
    /// settings `in_force`. A run that is `resumed` keeps what it has.
    pub(crate) fn overruled(&self, in_force: &Settings, resumed: Option<&ModelFile>) -> Settings {
        let switches = Settings::with_nulls(&ArchitectureOptions::default());
        let is_on = |settings: &Settings, key| settings.flag(key).unwrap_or(false);
        let mut overruled = Settings::default();
        for key in self.switched_off.iter().filter(|key| switches.contains(key)) {
            if is_on(in_force, key)
                && !resumed.is_some_and(|file| is_on(&file.description().settings, key))
            {
                overruled.set(key, false);
            }
        }
        overruled
    }

    /// Puts the place in the recipe before an error that is about one of its flags.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let message = format!("{error} {}", error.help());
        let mut words =
            message.split(|character: char| !character.is_alphanumeric() && character != '-');
        match words.find_map(|word| self.origins.get(word.strip_prefix("--")?)) {
            Some(origin) if error.kind() == ErrorKind::BadSettings => error.within(origin),
            _ => error,
        }
    }
}
