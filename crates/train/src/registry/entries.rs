//! The registry, and how things are added to it.

use std::path::Path;

use ferroseq_data::{Sides, TokenizerOptions};
use ferroseq_model::{Compute, Description, Families, Family, ModelFile, Settings, Translator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::added_flags::{AddedFlags, Kind};
use crate::checkpoint::names_a_model;
use crate::config::WorkingDefaults;
use crate::{
    Criterion, Error, Optimizer, OptimizerOptions, Result, Task, TaskOptions, TrainOptions,
};

/// Each is given the values of its own added flags.
type BuildTask = Box<dyn Fn(TaskRequest<'_>, &Settings) -> Result<Box<dyn Task>>>;
type BuildCriterion = Box<dyn Fn(&Settings) -> Result<Box<dyn Criterion>>>;
/// It also returns the values in force of the built-in flags that it has read.
type BuildOptimizer =
    Box<dyn Fn(&OptimizerOptions, &Settings) -> Result<(Box<dyn Optimizer>, Settings)>>;

/// The error for a name.
type Refusal = fn(&str) -> Error;

/// The families, tasks, criteria and optimisers that a program has. The default has the built-in
/// ones. One that is added takes the place of any other of its kind and name.
///
/// Each has flags `F`: a struct that derives `clap::Args`, `Serialize` and `Deserialize`. They
/// appear in `--help`, work as a recipe's keys, and are kept in checkpoints.
pub struct Registry {
    pub(super) families: Families,
    pub(super) family_entries: Vec<FamilyEntry>,
    pub(super) tasks: Vec<Named<BuildTask>>,
    pub(super) criteria: Vec<Named<BuildCriterion>>,
    pub(super) optimizers: Vec<Named<BuildOptimizer>>,
    pub(super) architectures: Vec<Named<Settings>>,
    pub(super) flags: Vec<AddedFlags>,
    /// They yield to an extension's of the same name, which may be older.
    pub(super) built_in_flags: Vec<AddedFlags>,
    /// Names that fairseq has, each with why it is refused.
    pub(super) refused_architectures: Vec<Named<Refusal>>,
}

pub(super) struct Named<T> {
    pub(super) name: &'static str,
    pub(super) value: T,
}

/// The latest to be added under `name`.
pub(super) fn find<'a, T>(entries: &'a [Named<T>], name: &str) -> Option<&'a T> {
    entries.iter().rfind(|entry| entry.name == name).map(|entry| &entry.value)
}

/// What training needs to know of a family, besides the [`Family`] itself.
pub(crate) struct FamilyEntry {
    pub(crate) name: String,
    /// Whether it is the family for this data, when no `--arch` is given.
    pub(crate) suits: fn(&Path) -> bool,
    /// Its task, when no `--task` is given.
    pub(crate) task: Box<dyn Fn(&TaskOptions) -> &'static str>,
    /// What it trains with on this data, where no flag says.
    pub(crate) working_defaults: fn(&Path, &Settings) -> WorkingDefaults,
}

impl FamilyEntry {
    /// For a family that is only chosen by name, and has one task and the usual working defaults.
    pub(crate) fn new(name: &str, task: &'static str) -> Self {
        Self {
            name: name.to_owned(),
            suits: |_| false,
            task: Box::new(move |_| task),
            working_defaults: |_, _| WorkingDefaults::TEXT,
        }
    }
}

/// What a task is made from.
#[derive(Clone, Copy)]
pub struct TaskRequest<'a> {
    /// The command's data.
    pub data: &'a Path,
    /// The model's and the built-in tasks' flags that were given, or the trained model's.
    pub settings: &'a Settings,
    /// The trained model, when it is validated.
    pub file: Option<&'a ModelFile>,
    pub(crate) options: &'a TaskOptions,
    /// The rest of the run, when it is trained.
    pub(crate) training: Option<&'a TrainOptions>,
    /// The file that it will start from.
    pub(crate) start: Option<&'a ModelFile>,
    /// Limits on the lengths of sentences, besides the model's.
    pub(crate) max_lengths: Sides<usize>,
    /// All the given flags that an added struct of flags may have.
    pub(crate) given: &'a Settings,
    pub(super) registry: &'a Registry,
}

impl Registry {
    pub(super) fn without_tasks() -> Self {
        Self {
            families: Families::default(),
            family_entries: Vec::new(),
            tasks: Vec::new(),
            criteria: Vec::new(),
            optimizers: Vec::new(),
            architectures: Vec::new(),
            flags: Vec::new(),
            built_in_flags: Vec::new(),
            refused_architectures: Vec::new(),
        }
    }

    /// Adds a family, whose name becomes an `--arch`, and whose `--task` is by default `task`.
    #[must_use]
    pub fn family<F>(mut self, family: impl Family + 'static, task: &'static str) -> Self
    where
        F: clap::Args + Serialize + DeserializeOwned,
    {
        self.add_family_entry(FamilyEntry::new(family.name(), task));
        self.add_flags_of::<F>(Kind::Family, family.name());
        self.families.add(family);
        self
    }

    /// Adds `--task NAME`.
    #[must_use]
    pub fn task<F>(
        mut self,
        name: &'static str,
        build: impl Fn(TaskRequest<'_>, F) -> Result<Box<dyn Task>> + 'static,
    ) -> Self
    where
        F: clap::Args + Serialize + DeserializeOwned,
    {
        self.add_task(name, Box::new(move |request, values| build(request, values.parse()?)));
        self.add_flags_of::<F>(Kind::Task, name);
        self
    }

    /// Adds `--criterion NAME`, for translation.
    #[must_use]
    pub fn criterion<F>(
        mut self,
        name: &'static str,
        build: impl Fn(F) -> Result<Box<dyn Criterion>> + 'static,
    ) -> Self
    where
        F: clap::Args + Serialize + DeserializeOwned,
    {
        self.criteria.push(Named { name, value: Box::new(move |values| build(values.parse()?)) });
        self.add_flags_of::<F>(Kind::Criterion, name);
        self
    }

    /// Adds `--optimizer NAME`.
    #[must_use]
    pub fn optimizer<F>(
        mut self,
        name: &'static str,
        build: impl Fn(F) -> Result<Box<dyn Optimizer>> + 'static,
    ) -> Self
    where
        F: clap::Args + Serialize + DeserializeOwned,
    {
        self.add_optimizer(
            name,
            Box::new(move |_, values| Ok((build(values.parse()?)?, Settings::default()))),
        );
        self.add_flags_of::<F>(Kind::Optimizer, name);
        self
    }

    /// Adds `--arch NAME`: defaults for a model's flags, on top of those of the `arch` among them. Its
    /// checkpoints do not need this entry.
    #[must_use]
    pub fn architecture(mut self, name: &'static str, defaults: Settings) -> Self {
        self.architectures.push(Named { name, value: defaults });
        self
    }

    pub(crate) fn add_family_entry(&mut self, entry: FamilyEntry) {
        self.family_entries.insert(0, entry);
    }

    pub(crate) fn add_task(&mut self, name: &'static str, build: BuildTask) {
        self.tasks.push(Named { name, value: build });
    }

    pub(crate) fn add_optimizer(&mut self, name: &'static str, build: BuildOptimizer) {
        self.optimizers.push(Named { name, value: build });
    }

    /// Adds a built-in task's flags, to `train` and `validate`. It finds them in [`TaskRequest::given`].
    pub(crate) fn add_task_flags<F: clap::Args + Serialize>(&mut self, heading: &str) {
        self.built_in_flags.push(AddedFlags::built_in::<F>(Kind::Task, heading));
    }

    /// The same for flags that only `train` has.
    pub(crate) fn add_model_flags<F: clap::Args + Serialize>(&mut self, heading: &str) {
        self.built_in_flags.push(AddedFlags::built_in::<F>(Kind::Family, heading));
    }

    /// Refuses `--arch NAME` before the flags that go with it are found to be unknown.
    pub(crate) fn refuse_architecture(&mut self, name: &'static str, refusal: Refusal) {
        self.refused_architectures.push(Named { name, value: refusal });
    }

    fn add_flags_of<F: clap::Args + Serialize>(&mut self, kind: Kind, name: &str) {
        self.flags.retain(|flags| flags.kind != kind || flags.name != name);
        self.flags.push(AddedFlags::of::<F>(kind, name));
    }

    /// The families, which export, average, describe and load stored models.
    pub fn families(&self) -> &Families {
        &self.families
    }

    /// Opens a model file, whose task may be an added one.
    pub fn open(&self, path: &Path) -> Result<ModelFile> {
        let mut file = ModelFile::open(path)?;
        self.adopt(&mut file);
        Ok(file)
    }

    /// Loads a checkpoint or an export of any of these families, for translating.
    pub fn translator(&self, path: &Path, compute: &Compute) -> Result<Translator> {
        let files = [self.open(path)?];
        Translator::load_with(&self.families, &files, None, &TokenizerOptions::default(), compute)
    }

    /// Notes in `file` whether its task is one of these.
    #[doc(hidden)]
    pub fn adopt(&self, file: &mut ModelFile) {
        if file.description().task().is_some_and(|name| find(&self.tasks, name).is_some()) {
            file.accept_task();
        }
    }

    /// The names that have been added for a kind's flag.
    pub(super) fn added_names(&self, kind: Kind) -> Vec<&str> {
        let entries = self.flags.iter().filter(|flags| flags.kind == kind);
        let mut names: Vec<&str> = entries.map(|flags| &*flags.name).collect();
        if kind == Kind::Family {
            names.extend(self.architectures.iter().map(|entry| entry.name));
        }
        names
    }

    pub(crate) fn optimizer_names(&self) -> Vec<&'static str> {
        let names = self.optimizers.iter().map(|entry| entry.name);
        [OptimizerOptions::AUTO].into_iter().chain(names).collect()
    }

    /// Whether an extension has taken a built-in optimiser's name.
    pub(crate) fn replaces_an_optimizer(&self) -> bool {
        let names = [OptimizerOptions::ADAM, OptimizerOptions::MUON];
        names.iter().any(|name| self.flags_of(Kind::Optimizer, name).is_some())
    }

    pub(crate) fn working_defaults(&self, model: &Description, data: &Path) -> WorkingDefaults {
        let family = model.family.as_deref();
        let entry = self.family_entries.iter().find(|entry| Some(&*entry.name) == family);
        entry.map_or(WorkingDefaults::TEXT, |entry| (entry.working_defaults)(data, &model.settings))
    }

    pub(super) fn flags_of(&self, kind: Kind, name: &str) -> Option<&AddedFlags> {
        self.flags.iter().find(|flags| flags.kind == kind && flags.name == name)
    }

    /// The values of the flags of one entry. A built-in one has none of its own.
    pub(super) fn resolve(
        &self,
        kind: Kind,
        name: &str,
        stored: &Settings,
        given: &Settings,
    ) -> Result<Resolved> {
        let Some(flags) = self.flags_of(kind, name) else { return Ok(Resolved::default()) };
        let values = flags.values(stored, given)?;
        Ok(Resolved { record: flags.record(&values), values })
    }

    /// The optimiser that `options` name, and the settings that a checkpoint keeps of it.
    pub(crate) fn build_optimizer(
        &self,
        options: &OptimizerOptions,
        added: &Settings,
    ) -> Result<(Box<dyn Optimizer>, Settings)> {
        let name = &options.name;
        let build = find(&self.optimizers, name)
            .ok_or_else(|| Error::unknown_extension("optimiser", name))?;
        let mut given = options.given();
        given.extend(added.clone());
        let Resolved { values, mut record } =
            self.resolve(Kind::Optimizer, name, &Settings::default(), &given)?;
        let (optimizer, used) = build(options, &values)?;
        for key in options.given().keys() {
            if !used.contains(key) && !values.contains(key) {
                log::warn!("--{} has no effect with --optimizer {name}", key.replace('_', "-"));
            }
        }
        record.extend(used);
        Ok((optimizer, record))
    }
}

#[derive(Default)]
pub(super) struct Resolved {
    pub(super) values: Settings,
    /// What a checkpoint keeps of them.
    pub(super) record: Settings,
}

impl TaskRequest<'_> {
    /// The model whose shape the run takes over: one that the flags name, or what has become of it.
    pub(crate) fn inherited_model(&self) -> Option<&ModelFile> {
        self.start.filter(|_| self.training.is_some_and(|run| names_a_model(&run.checkpoints)))
    }

    /// Whether the program adds a criterion called `name`.
    pub(crate) fn has_criterion(&self, name: &str) -> bool {
        find(&self.registry.criteria, name).is_some()
    }

    /// The criterion called `name`, and the settings that a checkpoint keeps of it.
    pub(crate) fn criterion(&self, name: &str) -> Result<(Box<dyn Criterion>, Settings)> {
        let build = find(&self.registry.criteria, name)
            .ok_or_else(|| Error::unknown_extension("criterion", name))?;
        let Resolved { values, record } =
            self.registry.resolve(Kind::Criterion, name, self.settings, self.given)?;
        Ok((build(&values)?, record))
    }
}
