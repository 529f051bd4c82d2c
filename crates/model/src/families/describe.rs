//! Describing and checking a model file.

use super::Families;
use crate::formats::is_weight;
use crate::{ModelFile, Result, Settings, TrainingState};

impl ModelFile {
    /// What a file of a built-in family holds, a fact to a line. Every weight is read and checked.
    pub fn describe(&self) -> Result<Vec<String>> {
        Families::default().describe(self)
    }
}

impl Families {
    /// What `file` holds, a fact to a line. Every weight is read and checked.
    pub fn describe(&self, file: &ModelFile) -> Result<Vec<String>> {
        let description = file.description();
        let weights = || file.tensors().filter(|(name, _)| is_weight(name));
        file.check_finite()?;
        let element = match weights().next() {
            _ if file.is_int8() => "int8".to_owned(),
            Some((_, stored)) => format!("{:?}", stored.element()).to_lowercase(),
            None => String::new(),
        };
        if let Some(class) = description.transformers_class() {
            let count = file.tensors().count();
            return Ok(vec![format!(
                "an export for Transformers' {class}: {count} tensors in {element}"
            )]);
        }
        let model = self.read(file)?;
        let mut lines = vec![format!(
            "model: {} for {}, {} parameters in {element}",
            model.description.architecture().unwrap_or("unknown"),
            model.description.task().unwrap_or("unknown"),
            model.layout.count()
        )];
        lines.push(match file.training() {
            Some(state) => describe_training(state, &description.settings),
            None => "training: no state, as in an export".to_owned(),
        });
        if file.has_ema() {
            let is_used = description.settings.flag("use_ema")?;
            let choice = if is_used { "unless they have --no-ema" } else { "with --use-ema" };
            lines.push(format!("average of the weights: commands take it {choice}"));
        }
        for (role, dictionary) in &description.dictionaries {
            lines.push(format!("{role} dictionary: {} symbols", dictionary.size()));
        }
        for (role, tokenizer) in &description.tokenizers {
            lines.push(format!("{role} tokenizer: {}", tokenizer.summary()));
        }
        // A .pt has hundreds of settings that mean nothing here.
        let mut shown =
            if file.is_native() { description.settings.clone() } else { Settings::default() };
        shown.extend(model.description.settings);
        lines.push("settings:".to_owned());
        lines
            .extend(shown.keys().filter_map(|key| Some(format!("  {key}: {}", shown.value(key)?))));
        Ok(lines)
    }
}

fn describe_training(state: &TrainingState, settings: &Settings) -> String {
    let saved = state.optimizer().map(|optimizer| optimizer.name);
    let named = settings.value("optimizer").and_then(|name| name.as_str());
    let optimizer = match saved.as_deref().or(named) {
        None | Some("adam") => "Adam",
        Some(other) => other,
    };
    format!(
        "training: {} updates, {} batches into epoch {}, {} {optimizer}'s state{}",
        state.updates,
        state.batches_done,
        state.epoch,
        if saved.is_some() { "with" } else { "without" },
        state.best.map_or(String::new(), |best| format!(", best score {best}"))
    )
}
