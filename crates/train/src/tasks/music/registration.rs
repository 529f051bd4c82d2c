//! Which of the tasks a command means, the settings that it gets, and its working defaults.

use std::path::Path;

use ferroseq_data::music::{Field, HiddenFields, holds_midi};
use ferroseq_model::{Family, ModelFile, MusicBert, MusicBertFamily, Settings};

use super::classes::{MULTILABEL, SINGLE_LABEL};
use super::classification::Classification;
use super::masked_lm::{MASKED_LM, MaskedLm};
use super::midi_corpus::{fit_windows, has_same_songs, split_settings, warn_of_other_songs};
use super::note_prediction::{NOTE_PREDICTION, NotePrediction};
use crate::checkpoint::is_last_checkpoint;
use crate::config::{BatchSize, Tuning, WorkingDefaults};
use crate::registry::FamilyEntry;
use crate::{Error, Registry, Result, Task, TaskRequest};

pub(crate) fn register(registry: &mut Registry) {
    registry.add_family_entry(FamilyEntry {
        name: MusicBertFamily.name().to_owned(),
        suits: holds_midi,
        task: Box::new(|options| match (&options.music.note_labels, &options.music.labels) {
            (Some(_), _) => NOTE_PREDICTION,
            (None, Some(_)) => SINGLE_LABEL,
            (None, None) => MASKED_LM,
        }),
        working_defaults,
    });
    for name in [MASKED_LM, SINGLE_LABEL, MULTILABEL, NOTE_PREDICTION] {
        registry.add_task(
            name,
            Box::new(move |request, _| match request.file {
                Some(file) => task_of_file(name, request, file),
                None => new_task(name, request),
            }),
        );
    }
}

fn working_defaults(data: &Path, settings: &Settings) -> WorkingDefaults {
    // A folder of songs is small beside a corpus that has been binarised.
    let longest_warm_up = if holds_midi(data) { 500 } else { 4000 };
    // One linear layer takes a far higher rate than an encoder.
    let is_probe = settings.contains("linear_probe");
    WorkingDefaults {
        batch: BatchSize::Examples(8),
        adam: Tuning {
            rate: if is_probe { |_| 1e-2 } else { |_| 5e-4 },
            longest_warm_up,
            weight_decay: Some(0.01),
            ..WorkingDefaults::TEXT.adam
        },
        muon: Tuning {
            rate: |width| (0.512 / width as f64).min(0.004),
            longest_warm_up,
            ..WorkingDefaults::TEXT.muon
        },
        prefers_muon: !is_probe,
        adam_eps: Some(1e-6),
        is_pretrained: false,
    }
}

/// The model takes the shape that the flags leave open from the file that the run starts from.
fn new_task(name: &str, request: TaskRequest<'_>) -> Result<Box<dyn Task>> {
    let architecture = request.settings.get::<String>("arch")?;
    let mut settings = match request.start {
        Some(file) => MusicBert::inherited_settings(file, architecture.as_deref())?,
        None => Settings::default(),
    };
    warn_of_shown_fields(&settings, request.settings)?;
    settings.extend(request.settings.clone());
    if request.options.music.linear_probe && request.start.is_none() {
        log::warn!(
            "the probe reads an untrained encoder; name a trained one with --finetune-from-model"
        );
    }
    if let Some(limit) = request.training.and_then(|training| training.batching.max_tokens)
        && request.options.music.tokens_per_sample.is_none()
        && holds_midi(request.data)
    {
        fit_windows(&mut settings, limit)?;
    }
    let Some(file) = request.start.filter(|file| file.description().task() == Some(name)) else {
        return build(name, request, settings);
    };
    // A model of binarised data has no split of songs to keep.
    let has_split =
        ["held_out", "label_column"].iter().any(|key| file.description().settings.contains(key));
    let stored = split_settings(file).filtered(|_| has_split);
    let with = |mut stored: Settings| {
        stored.extend(settings.clone());
        build(name, request, stored)
    };
    let checkpoints = request.training.map(|training| &training.checkpoints);
    let is_own =
        checkpoints.is_some_and(|checkpoints| is_last_checkpoint(file.path(), checkpoints));
    if is_own {
        refuse_other_folds(file, &settings)?;
        if stored.contains("label_column") && request.options.music.labels.is_none() {
            return Err(Error::settings(
                format!("the labels and splits of {} came from a table", file.path().display()),
                "name it with --labels, or for a new run choose another --save-dir",
            ));
        }
    }
    let continues = checkpoints.is_some_and(|checkpoints| {
        checkpoints.finetune_from_model.is_none() && checkpoints.resets().is_empty()
    });
    let task = if is_own || continues {
        with(stored)?
    } else if stored.contains("held_out") {
        // A new run holds the same songs out. A split by order does that only while the songs are the same.
        let task = with(stored.filtered(|key| !key.ends_with("_column")))?;
        let is_by_order = stored.get::<String>("split_by")?.is_some_and(|by| by == "order");
        match has_same_songs(file, &task.description())? {
            Some(false) if is_by_order => with(Settings::default())?,
            _ => task,
        }
    } else {
        with(Settings::default())?
    };
    warn_of_other_songs(file, &task.description())?;
    Ok(task)
}

/// The `given` hidden fields take the place of the `inherited` ones, which is easily taken for adding to them.
fn warn_of_shown_fields(inherited: &Settings, given: &Settings) -> Result<()> {
    let hidden = |settings: &Settings| -> Result<_> {
        let names = settings.get::<String>("hide_fields")?;
        Ok(names.and_then(|names| HiddenFields::parse(&names).ok()))
    };
    let (Some(before), Some(now)) = (hidden(inherited)?, hidden(given)?) else { return Ok(()) };
    let shown: Vec<_> =
        before.iter().filter(|&field| !now.contains(field)).map(Field::name).collect();
    if !shown.is_empty() {
        log::warn!(
            "the model is now shown the {}, which it was trained without; --hide-fields lists all that is hidden",
            shown.join(" and ")
        );
    }
    Ok(())
}

/// A loop over folds that has one save folder would validate each fold on songs that were trained on.
fn refuse_other_folds(last: &ModelFile, given: &Settings) -> Result<()> {
    for key in ["valid_fold", "test_fold"] {
        let stored = last.description().settings.get::<String>(key)?;
        if let Some(fold) = given.get::<String>(key)?.filter(|fold| Some(fold) != stored.as_ref()) {
            return Err(Error::settings(
                format!(
                    "{} is of a run over other folds, and cannot go on with --{} {fold}",
                    last.path().display(),
                    key.replace('_', "-")
                ),
                "give each fold its own --save-dir or --checkpoint-suffix",
            ));
        }
    }
    Ok(())
}

/// Flags that are given replace the file's settings, the task included: a fine-tuned model still has
/// its masked-token head, and `--task masked_lm` measures that.
fn task_of_file(
    stored_name: &str,
    request: TaskRequest<'_>,
    file: &ModelFile,
) -> Result<Box<dyn Task>> {
    if request.max_lengths.into_iter().any(|limit| limit < usize::MAX) {
        log::warn!(
            "--max-source-positions and --max-target-positions have no effect on MusicBERT; its flag is --tokens-per-sample"
        );
    }
    let given = Settings::given(request.options);
    let mut settings = MusicBert::settings_of(file)?;
    settings.extend(split_settings(file));
    settings.extend(given.clone());
    let name = request.options.task.as_deref().unwrap_or(stored_name);
    let task = build(name, request, settings.filtered(|key| key != "criterion"))?;
    request.refuse_unused(&given, &*task, name)?;
    warn_of_other_songs(file, &task.description())?;
    Ok(task)
}

fn build(name: &str, request: TaskRequest<'_>, settings: Settings) -> Result<Box<dyn Task>> {
    let labels = request.options.music.labels.as_deref();
    let hides = settings.get::<String>("hide_fields")?.is_some_and(|names| names != "none");
    if hides && name != NOTE_PREDICTION && !holds_midi(request.data) {
        return Err(Error::settings(
            "the model has hidden fields, and the order of binarised notes would give them away",
            "name the MIDI files instead, or add --hide-fields none",
        ));
    }
    Ok(match name {
        MASKED_LM => Box::new(MaskedLm::new(request.data, settings, request.file.is_some())?),
        SINGLE_LABEL | MULTILABEL => Box::new(Classification::new(
            request.data,
            labels,
            settings,
            name == MULTILABEL,
            request.file,
        )?),
        NOTE_PREDICTION => Box::new(NotePrediction::new(request, settings)?),
        _ => {
            return Err(Error::settings(
                format!("a MusicBERT cannot be validated with --task {name}"),
                format!("choose {MASKED_LM}, {SINGLE_LABEL}, {MULTILABEL} or {NOTE_PREDICTION}"),
            ));
        }
    })
}
