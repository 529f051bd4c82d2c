//! The two tasks and their flags, the settings that a command gives one, and its working defaults.

use std::path::Path;

use ferroseq_data::speech::Manifest;
use ferroseq_model::{
    HubertKind, ModelFile, RECOGNIZERS, Settings, label_role, refuse_recognition,
};

use super::flags::{DATA_HEADING, DataFlags, MODEL_HEADING, ModelFlags};
use super::task::Pretraining;
use crate::config::{BatchSize, Tuning, WorkingDefaults};
use crate::registry::FamilyEntry;
use crate::{Registry, Result, Task, TaskRequest};

pub(crate) fn register(registry: &mut Registry) {
    registry.add_task_flags::<DataFlags>(DATA_HEADING);
    registry.add_model_flags::<ModelFlags>(MODEL_HEADING);
    registry.add_family_entry(FamilyEntry {
        suits: |data| Manifest::peek(data) == Some(false),
        working_defaults: |_, _| working_defaults(1_400_000),
        ..FamilyEntry::new(HubertKind::Audio.arch(), HubertKind::Audio.task())
    });
    registry.add_family_entry(FamilyEntry {
        suits: |data| Manifest::peek(data) == Some(true),
        working_defaults: |_, _| working_defaults(1000),
        ..FamilyEntry::new(HubertKind::AudioVisual.arch(), HubertKind::AudioVisual.task())
    });
    for kind in HubertKind::ALL {
        registry.add_task(
            kind.task(),
            Box::new(move |request, _| match request.file {
                Some(file) => task_of_file(kind, request, file),
                None => new_task(kind, request),
            }),
        );
    }
    for name in RECOGNIZERS {
        registry.refuse_architecture(name, |name| refuse_recognition(name));
    }
}

/// Those of the published base models.
fn working_defaults(tokens: usize) -> WorkingDefaults {
    WorkingDefaults {
        batch: BatchSize::Tokens(tokens),
        adam: Tuning {
            rate: |_| 5e-4,
            warm_up_share: 0.08,
            longest_warm_up: 32_000,
            weight_decay: Some(0.01),
        },
        adam_eps: Some(1e-6),
        ..WorkingDefaults::TEXT
    }
}

/// The flags, among them `--labels`, which for music names a table.
fn given(request: TaskRequest<'_>) -> Settings {
    let mut given = Settings::given(request.options);
    given.extend(request.given.clone());
    if let Some(labels) = &request.options.music.labels {
        given.set("labels", labels.to_string_lossy());
    }
    given
}

/// The model takes the shape that the flags leave open from the file that the run starts from.
fn new_task(kind: HubertKind, request: TaskRequest<'_>) -> Result<Box<dyn Task>> {
    let mut settings = match request.start.filter(|&file| HubertKind::of(file) == Some(kind)) {
        Some(file) => kind.config_of(file)?.identity(),
        None => Settings::default(),
    };
    let flags = given(request);
    settings.extend(flags.clone());
    Ok(Box::new(Pretraining::new(kind, request.data, settings, &flags)?))
}

/// Flags that are given replace the file's settings.
fn task_of_file(
    kind: HubertKind,
    request: TaskRequest<'_>,
    file: &ModelFile,
) -> Result<Box<dyn Task>> {
    let stored = kind.settings_of(file)?;
    // Its folders may be another machine's.
    let is_missing = |key: &str| {
        let folder = stored.get::<String>(key).ok().flatten();
        folder.is_some_and(|folder| !Path::new(&folder).is_dir())
    };
    let mut settings =
        stored.filtered(|key| !(["label_dir", "noise_wav"].contains(&key) && is_missing(key)));
    let flags = given(request);
    if let Some(folder) =
        settings.get::<String>("label_dir")?.filter(|_| !flags.contains("label_dir"))
    {
        log::info!("the labels are those in {folder}, as in training; --label-dir names others");
    }
    settings.extend(flags.filtered(|key| !["task", "criterion"].contains(&key)));
    let task = Pretraining::new(kind, request.data, settings, &flags)?;
    let dictionaries = task.description().dictionaries;
    for role in (0..dictionaries.len()).map(label_role) {
        file.check_dictionary(&role, &dictionaries[&role])?;
    }
    Ok(Box::new(task))
}
