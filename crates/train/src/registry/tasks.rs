//! Which task a command means, and making it. No flag is ignored without a word.

use std::path::Path;

use ferroseq_data::Sides;
use ferroseq_model::{Description, Family, ModelFile, Settings, TransformerFamily};

use super::added_flags::Kind;
use super::command_line::without_taken;
use super::entries::{Resolved, find};
use super::{Recorded, Registry, TaskRequest};
use crate::checkpoint::{Start, names_a_model};
use crate::config::flags::flags_of;
use crate::{Error, Result, Task, TaskOptions, TrainOptions};

const NO_LIMITS: Sides<usize> = Sides { source: usize::MAX, target: usize::MAX };

/// How a trained model's task differs from the one that it was trained on.
#[derive(Debug, Clone, Copy)]
pub struct StoredTask<'a> {
    /// The data to measure it on.
    pub data: &'a Path,
    /// The flags of the built-in tasks.
    pub options: &'a TaskOptions,
    /// The added flags that were given.
    pub added_flags: &'a Settings,
    /// Limits on the lengths of sentences, besides the model's.
    pub max_lengths: Sides<usize>,
}

impl TaskOptions {
    /// A task to train on `data`, with a model of the `architecture`'s flags. The model takes the
    /// shape that those leave open from the file that the `training` will start from.
    pub fn new_task(
        &self,
        data: &Path,
        architecture: Settings,
        training: &TrainOptions,
        registry: &Registry,
    ) -> Result<Box<dyn Task>> {
        let start = Start::preview(&training.checkpoints)?;
        let start = start.as_ref().map(Start::file);
        registry.new_task(data, architecture, self, training, start, &Settings::default())
    }

    /// The task that `file` was trained on, with `data`. Flags that are given replace its settings.
    pub fn task_of_file(
        &self,
        data: &Path,
        file: &mut ModelFile,
        registry: &Registry,
    ) -> Result<Box<dyn Task>> {
        registry.adopt(file);
        let task = StoredTask {
            data,
            options: self,
            added_flags: &Settings::default(),
            max_lengths: NO_LIMITS,
        };
        registry.stored_task(file, task)
    }
}

impl Registry {
    pub(crate) fn new_task(
        &self,
        data: &Path,
        architecture: Settings,
        options: &TaskOptions,
        training: &TrainOptions,
        start: Option<&ModelFile>,
        added: &Settings,
    ) -> Result<Box<dyn Task>> {
        let mut settings = self.expand_architecture(architecture)?;
        settings.extend(Settings::given(options));
        let settings = without_taken(&settings, added);
        let mut given = settings.clone();
        given.extend(added.clone());
        let family = match settings.get::<String>("arch")? {
            Some(name) => self.family_of(&name, options)?,
            // The transformer is left to the data, which may suit another family.
            None => start
                .filter(|_| names_a_model(&training.checkpoints))
                .and_then(|file| self.families.of_file(file).ok())
                .map(Family::name)
                .filter(|&name| name != TransformerFamily.name()),
        };
        let name = match &options.task {
            Some(name) => name,
            None => self.default_task(family, data, options),
        };
        let request = TaskRequest {
            data,
            settings: &settings,
            file: None,
            options,
            training: Some(training),
            start,
            max_lengths: NO_LIMITS,
            given: &given,
            registry: self,
        };
        let task = self.build_task(name, request)?;
        request.refuse_unused(&settings, &*task, name)?;
        self.refuse_unused_added(added, &task.description(), name, &training.optimizer.name)?;
        Ok(task)
    }

    /// The task of a trained model. As in fairseq, its loss is the checkpoint's whatever the flags say.
    #[doc(hidden)]
    pub fn stored_task(&self, file: &ModelFile, task: StoredTask<'_>) -> Result<Box<dyn Task>> {
        let StoredTask { data, options, added_flags, max_lengths } = task;
        let mut settings = file.description().settings.clone();
        settings.extend(Settings::given(&options.evaluation));
        let name = match file.description().task() {
            Some(name) if find(&self.tasks, name).is_none() => {
                let architecture = file.description().architecture().unwrap_or("not named");
                let place =
                    format!("{}, whose architecture is {architecture}", file.path().display());
                return Err(Error::unknown_extension("task", name).within(place));
            }
            Some(name) => name,
            None => self.default_task(Some(self.families.of_file(file)?.name()), data, options),
        };
        let request = TaskRequest {
            data,
            settings: &settings,
            file: Some(file),
            options,
            training: None,
            start: None,
            max_lengths,
            given: added_flags,
            registry: self,
        };
        let task = self.build_task(name, request)?;

        let in_force = flat(&task.description().settings);
        let mut given = Settings::given(options);
        given.extend(added_flags.clone());
        for key in given.keys() {
            if given.get::<serde_json::Value>(key)? != in_force.get(key)? {
                log::warn!(
                    "--{} has no effect here: the task and its loss are the checkpoint's",
                    key.replace('_', "-")
                );
            }
        }
        Ok(task)
    }

    /// The name of the family that has this `architecture`. The built-in tasks know only the built-in
    /// ones, so what they could not explain is refused here.
    fn family_of(&self, architecture: &str, options: &TaskOptions) -> Result<Option<&str>> {
        let family = self.families.of_architecture(architecture).map(|family| family.name());
        let added = self.added_names(Kind::Family);
        let is_task_added =
            options.task.as_ref().is_some_and(|task| self.flags_of(Kind::Task, task).is_some());
        match (family, &options.task) {
            _ if added.is_empty() || is_task_added => Ok(family),
            (None, _) => Err(Error::settings(
                format!("the architecture {architecture:?} is not supported"),
                format!("this program adds {}; `--help` lists the built-in ones", added.join(", ")),
            )),
            (Some(name), Some(task))
                if added.contains(&name) && find(&self.tasks, task).is_some() =>
            {
                Err(Error::settings(
                    format!("--task {task} cannot train a {name} model"),
                    "leave --task out",
                ))
            }
            _ => Ok(family),
        }
    }

    /// The task of the `family`, or else of the one that suits the data.
    fn default_task(
        &self,
        family: Option<&str>,
        data: &Path,
        options: &TaskOptions,
    ) -> &'static str {
        let entries = || self.family_entries.iter();
        let named = entries().find(|entry| Some(&*entry.name) == family);
        let entry = named.or_else(|| entries().find(|entry| (entry.suits)(data)));
        (entry.expect("the transformer suits any data").task)(options)
    }

    fn build_task(&self, name: &str, request: TaskRequest<'_>) -> Result<Box<dyn Task>> {
        let build =
            find(&self.tasks, name).ok_or_else(|| Error::unknown_extension("task", name))?;
        let Resolved { values, record } =
            self.resolve(Kind::Task, name, request.settings, request.given)?;
        Ok(Box::new(Recorded { task: build(request, &values)?, record }))
    }

    /// The `given` settings, with an added architecture's name replaced by what it stands for.
    fn expand_architecture(&self, given: Settings) -> Result<Settings> {
        let name = given.get::<String>("arch")?;
        let Some(defaults) = name.and_then(|name| find(&self.architectures, &name)) else {
            return Ok(given);
        };
        let mut settings = defaults.clone();
        settings.extend(given.filtered(|key| key != "arch"));
        Ok(settings)
    }

    /// Fails if one of the `added` flags belongs to nothing that the run has chosen.
    fn refuse_unused_added(
        &self,
        added: &Settings,
        description: &Description,
        task: &str,
        optimizer: &str,
    ) -> Result<()> {
        let mut used = flat(&description.settings);
        used.extend(self.resolve(Kind::Optimizer, optimizer, &Settings::default(), added)?.values);
        let is_unused = |key: &&str| !used.contains(key) && !is_fairseqs_default(key, added);
        let Some(key) = added.keys().find(is_unused) else { return Ok(()) };
        let flag = key.replace('_', "-");
        Err(match self.flags.iter().find(|flags| flags.has(key)) {
            Some(owner) => Error::settings(
                format!("--{flag} applies only to --{} {}", owner.kind.flag(), owner.name),
                "add that, or leave the flag out",
            ),
            None if self.built_in_flags.iter().any(|flags| flags.has(key)) => {
                not_for_task(key, task)
            }
            None => Error::settings(
                format!("nothing in the registry has a flag --{flag}"),
                "add what it belongs to",
            ),
        })
    }
}

impl TaskRequest<'_> {
    /// A task records every setting that it reads, so a `given` one that it has not recorded did nothing.
    pub(crate) fn refuse_unused(
        &self,
        given: &Settings,
        task: &dyn Task,
        name: &str,
    ) -> Result<()> {
        match self.options.first_unused(given, &flat(&task.description().settings)) {
            Some(key) => Err(not_for_task(key, name)),
            None => Ok(()),
        }
    }
}

fn not_for_task(key: &str, task: &str) -> Error {
    Error::settings(
        format!("--{} does not apply to --task {task} with this data", key.replace('_', "-")),
        "leave it out, or check --task and --arch",
    )
}

/// Whether a flag that only some families implement is `given` the value that the others accept.
fn is_fairseqs_default(key: &str, given: &Settings) -> bool {
    let Ok(Some(number)) = given.get::<f64>(key) else { return false };
    flags_of("train")
        .any(|flag| flag.name == key.replace('_', "-") && flag.accepts(&number.to_string()))
}

/// The `settings`, with the added flags among them under their own names.
fn flat(settings: &Settings) -> Settings {
    let mut flat = settings.clone();
    for kind in Kind::ALL {
        flat.extend(settings.get(kind.stored_as()).ok().flatten().unwrap_or_default());
    }
    flat
}
