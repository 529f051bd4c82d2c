//! The recipe that a run leaves in its save folder, and that repeats it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use ferroseq_data::AtomicFile;
use ferroseq_model::{ArchitectureOptions, Settings};
use serde_json::{Value, json};

use super::value::MISSING;
use crate::config::{ScheduleOptions, TrainOptions};
use crate::{Result, RunSpec};

/// It also marks the file as ours to replace.
const HEADER: &str = "# This repeats the run in its folder: ferroseq train --config THIS_FILE --save-dir NEW_FOLDER\n";
/// The keys whose values are files.
const PATHS: [&str; 15] = [
    "data",
    "labels",
    "sentencepiece_model",
    "bpe_codes",
    "word_list",
    "restore_file",
    "continue_once",
    "finetune_from_model",
    "old_srcdict",
    "old_tgtdict",
    "ema_seed_model",
    "lang_dict",
    "fixed_dictionary",
    "source_dict",
    "target_dict",
];

/// The index of the task among the groups.
const TASK: usize = 1;

fn all(parts: impl IntoIterator<Item = Value>) -> Settings {
    let mut settings = Settings::default();
    for part in parts {
        settings.extend(Settings::with_nulls(&part));
    }
    settings
}

/// A path that is not UTF-8 has no JSON, and leaves its struct out.
fn fields(options: &impl serde::Serialize) -> Value {
    serde_json::to_value(options).unwrap_or_default()
}

/// Every flag that decides a run's results, by its group in a recipe. Where it writes is left out.
fn groups(
    spec: &RunSpec,
    options: &TrainOptions,
    model: Settings,
) -> [(&'static str, Settings); 9] {
    let RunSpec { task, compute, .. } = spec;
    let TrainOptions { batching, optimizer, schedule, distributed, .. } = options;
    let common = json!({
        "seed": options.seed, "log_interval": options.log_interval,
        "cpu": compute.cpu, "fp16": compute.fp16, "bf16": compute.bf16, "tf32": compute.tf32,
    });
    let paths = json!({
        "data": spec.data.to_string_lossy(),
        "labels": task.music.labels.as_deref().map(Path::to_string_lossy),
    });
    let dataset = json!({
        "train_subset": options.train_subset, "curriculum": options.curriculum,
        "skip_invalid_size_inputs_valid_test": batching.skip_invalid_size_inputs_valid_test,
    });
    let optimization = json!({
        "max_epoch": options.max_epoch, "max_update": options.max_update,
        "stop_time_hours": options.stop_time_hours, "stop_min_lr": schedule.stop_min_lr,
        "update_freq": options.update_freq, "skip_remainder_batch": options.skip_remainder_batch,
        "freeze": options.freeze, "unfreeze": options.unfreeze,
        "optimizer_overrides": optimizer.optimizer_overrides,
    });
    let ranks = json!({
        "distributed_world_size": distributed.distributed_world_size,
        "overlap_gradient_sums": distributed.overlap_gradient_sums,
    });
    [
        ("common", all([common, fields(&options.loss_scale), fields(&spec.added_flags)])),
        ("task", all([paths, fields(task), fields(&task.tokenizers)])),
        ("model", model),
        ("dataset", all([dataset, fields(batching), fields(&options.validation)])),
        (
            "optimization",
            all([
                optimization,
                fields(optimizer),
                fields(&optimizer.adam),
                fields(&optimizer.muon),
            ]),
        ),
        ("lr_scheduler", Settings::with_nulls(schedule)),
        ("ema", all([fields(&options.ema)])),
        ("checkpoint", Settings::with_nulls(&options.checkpoints)),
        ("distributed_training", all([ranks])),
    ]
}

/// JSON is YAML too, but for what a recipe would take for a reference.
fn yaml(key: &str, value: &Value) -> String {
    let Some(text) = value.as_str() else { return value.to_string() };
    let path = Some(text).filter(|_| PATHS.contains(&key)).filter(|path| Path::new(path).exists());
    let path = path.and_then(|path| std::path::absolute(path).ok());
    let text = path.as_deref().map_or(text.into(), Path::to_string_lossy);
    let mut escaped = String::new();
    for (index, part) in text.split("${").enumerate() {
        if index > 0 {
            let backslashes = escaped.len() - escaped.trim_end_matches('\\').len();
            escaped += &"\\".repeat(backslashes + 1);
            escaped += "${";
        }
        escaped += part;
    }
    Value::from(escaped).to_string()
}

impl RunSpec {
    /// Writes the run that has these `options` and this `schedule`, and whose checkpoints have the `stored`
    /// settings.
    pub(crate) fn write_recipe(
        &self,
        options: &TrainOptions,
        schedule: &ScheduleOptions,
        stored: &Settings,
        has_start: bool,
    ) -> Result<()> {
        let checkpoints = &options.checkpoints;
        let path =
            checkpoints.save_dir.join(format!("recipe{}.yaml", checkpoints.checkpoint_suffix));
        if let Ok(real) = path.canonicalize() {
            let is_it = |input: &PathBuf| input.canonicalize().is_ok_and(|input| input == real);
            if self.recipe.files.iter().any(is_it) {
                return Ok(());
            }
            if !std::fs::read(&real).is_ok_and(|text| text.starts_with(HEADER.as_bytes())) {
                log::warn!(
                    "{} is not ours to replace, so this run's recipe is not written",
                    path.display()
                );
                return Ok(());
            }
        }
        let mut options = TrainOptions { schedule: schedule.clone(), ..options.clone() };
        options.distributed.distributed_world_size = stored.get("distributed_world_size")?;
        // It has begun anew from a last checkpoint that is now among the earlier ones.
        let has_earlier =
            has_start && !checkpoints.resets().is_empty() && checkpoints.continue_once.is_none();
        if has_earlier && checkpoints.restore_file.is_none() {
            options.checkpoints.restore_file = Some(MISSING.into());
        }
        let flags = Settings::with_nulls(&ArchitectureOptions::default());
        let mut model = self.model.settings();
        model.extend(stored.filtered(|key| flags.contains(key)));

        // A resumed run takes its split from its checkpoint.
        // Stored labels are HuBERT's names, which must not be taken for a file.
        let music = Settings::with_nulls(&self.task.music);
        let mut own = groups(self, &options, model);
        own[TASK].1.extend(stored.filtered(|key| music.contains(key) || key == "labels"));

        // A switch that is off must say so if the architecture would turn it on.
        let flags = flags.filtered(|key| !self.recipe.switched_off.contains(key));
        let defaults = groups(&Self::new(""), &TrainOptions::default(), flags);
        let mut text = HEADER.to_owned();
        for ((group, settings), (_, defaults)) in own.iter().zip(defaults) {
            let mut heading = Some(group);
            for key in settings.keys() {
                let default = defaults.get::<Value>(key)?;
                let value = settings.get::<Value>(key)?;
                let Some(value) = value.filter(|value| Some(value) != default.as_ref()) else {
                    continue;
                };
                if let Some(group) = heading.take() {
                    let _ = writeln!(text, "{group}:");
                }
                let _ = writeln!(text, "  {key}: {}", yaml(key, &value));
            }
        }
        Ok(AtomicFile::with_contents(&path, text.as_bytes())?.commit()?)
    }
}

#[test]
fn no_flag_that_decides_the_results_is_forgotten() {
    let left_out = "config switch_off help save_dir tensorboard_logdir log_format log_file no_progress_bar device_id \
        distributed_rank distributed_init_method distributed_no_spawn distributed_port \
        distributed_listen_address nprocs_per_node";
    let model = Settings::with_nulls(&ArchitectureOptions::default());
    let options = TrainOptions::default();
    let groups = groups(&RunSpec::new(""), &options, model);
    // The flags that a registry adds are written as one.
    let command =
        <crate::config::flags::TrainFlags as clap::Args>::augment_args(clap::Command::new("train"));
    let flags = command
        .get_arguments()
        .filter(|flag| !flag.is_hide_set())
        .map(|flag| flag.get_id().as_str());
    let mut forgotten: Vec<_> =
        flags.filter(|flag| groups.iter().all(|(_, settings)| !settings.contains(flag))).collect();
    forgotten.retain(|flag| !left_out.split_whitespace().any(|name| name == *flag));
    assert_eq!(forgotten, [""; 0]);
}
