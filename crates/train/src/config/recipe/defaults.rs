//! Hydra's defaults list: which files make up a recipe, in which order and under which keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ferroseq_model::{Error, ErrorKind, Result};

use super::groups::{is_choice, is_group};
use super::interpolation::Resolver;
use super::overrides::{Action, Override};
use super::value::{Entries, Located, Origin, Value, joined};
use super::yaml;

const MAX_FILES: usize = 100;

/// Values that are merged over those before them.
pub(super) struct Part {
    pub(super) package: String,
    pub(super) fields: Vec<(String, Located)>,
    /// Whether the command line has chosen them.
    pub(super) is_from_override: bool,
}

/// Where a file stands: its folder within the recipe's, and the key that its values go under.
#[derive(Clone, Default)]
struct Place {
    group: String,
    package: String,
}

/// An item of a defaults list that picks among a group's files, or an override that does.
#[derive(Clone)]
struct Choice {
    place: Place,
    /// Whether `@` gave the package. It then beats the file's own `@package`.
    is_package_given: bool,
    options: Value,
    is_optional: bool,
    origin: Origin,
}

impl Choice {
    fn key(&self) -> (String, String) {
        (self.place.group.clone(), self.place.package.clone())
    }
}

enum Step {
    Part(Part),
    /// Its option refers to another group's.
    Later(Choice),
    /// It adds its group, unless it has replaced another item's option.
    Override(Choice),
}

/// `name` in `folder`, whose ending may have been left out.
fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    ["", ".yaml", ".yml"]
        .map(|ending| folder.join(format!("{name}{ending}")))
        .into_iter()
        .find(|path| path.exists() && !path.is_dir())
}

fn subgroup(group: &str, name: &str) -> String {
    if group.is_empty() || name.is_empty() {
        [group, name].concat()
    } else {
        format!("{group}/{name}")
    }
}

/// `package` with Hydra's keywords replaced, for the file `name` in `group`.
fn spelled_out(package: &str, group: &str, name: &str) -> String {
    let package = package.rsplit("_global_").next().unwrap_or_default();
    let package = package.replace("_group_", &group.replace('/', ".")).replace("_name_", name);
    package
        .split('.')
        .filter(|&part| part != "_here_")
        .fold(String::new(), |key, part| joined(&key, part))
}

pub(super) struct Defaults<'a> {
    folder: &'a Path,
    /// By group and package. The command line's come first, and the first is kept.
    overrides: BTreeMap<(String, String), Choice>,
    /// The options that the lists' items have ended up with.
    chosen: BTreeMap<(String, String), Value>,
    files_read: usize,
    primary: PathBuf,
    documents: BTreeMap<PathBuf, yaml::Document>,
}

impl<'a> Defaults<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            overrides: BTreeMap::new(),
            chosen: BTreeMap::new(),
            files_read: 0,
            primary: PathBuf::new(),
            documents: BTreeMap::new(),
        }
    }

    /// Whether an override picks among files, and does not give a value.
    pub(super) fn is_picked_by(&self, Override { action, key, value, .. }: &Override) -> bool {
        let is_folder = !key.contains('.') && self.folder.join(key).is_dir();
        let is_named = is_choice(key) && *action != Action::Remove;
        !matches!(value, Value::Table(_)) && (key.contains(['/', '@']) || is_folder || is_named)
    }

    /// The parts of the recipe `name`, of which later ones win, after the overrides that `pick` files.
    pub(super) fn parts(&mut self, name: &str, picks: &[&Override]) -> Result<Vec<Part>> {
        let mut added = [Vec::new(), Vec::new()];
        for pick in picks {
            let options = if pick.action == Action::Remove { &Value::Null } else { &pick.value };
            let choice = self.choice(&pick.key, options, &Place::default(), &pick.origin);
            self.overrides.insert(choice.key(), choice.clone());
            added[usize::from(pick.action == Action::Add)].push(choice);
        }
        // fairseq lists every group before a recipe's own values, and `+` puts one after them.
        let [before, after] = added;
        self.primary = find(self.folder, name).unwrap_or_else(|| self.folder.join(name));
        let group = name.rsplit_once('/').map_or("", |(group, _)| group).to_owned();
        let place = Place { group, package: String::new() };
        // An override may come to light only after the item that it replaces has been read.
        loop {
            let known = self.overrides.len();
            self.chosen.clear();
            self.files_read = 0;
            let last = after
                .iter()
                .map(|choice| self.choose(choice.clone()))
                .collect::<Result<Vec<_>>>()?;
            let own = self.include(&self.primary.clone(), place.clone(), true)?;
            let first = before.iter().cloned().map(Step::Override);
            let mut parts = Vec::new();
            for step in first.chain(own).chain(last.into_iter().flatten()) {
                self.finish(step, &mut parts)?;
            }
            if self.overrides.len() == known {
                return Ok(parts);
            }
        }
    }

    fn finish(&mut self, step: Step, parts: &mut Vec<Part>) -> Result<()> {
        let choice = match step {
            Step::Part(part) => {
                parts.push(part);
                return Ok(());
            }
            Step::Override(choice) if self.chosen.contains_key(&choice.key()) => return Ok(()),
            Step::Override(choice) => choice,
            Step::Later(mut choice) => {
                let name =
                    self.chosen.iter().fold(choice.options.spelled(), |name, (key, option)| {
                        name.replace(&format!("${{{}}}", key.0), &option.spelled())
                    });
                let name = Located { value: Value::Text(name), origin: choice.origin.clone() };
                choice.options = Resolver::new(&Entries::new(), &|_, _| None).resolve("", &name)?;
                choice
            }
        };
        self.choose(choice)?.into_iter().try_for_each(|step| self.finish(step, parts))
    }

    /// The item `[optional] [/]group[@package]: options` of a file at `parent`.
    fn choice(&self, item: &str, options: &Value, parent: &Place, origin: &Origin) -> Choice {
        let path = item.split_whitespace().last().unwrap_or_default();
        let (path, given) =
            path.split_once('@').map_or((path, None), |(path, to)| (path, Some(to)));
        let name = path.trim_start_matches('/');
        let relative = subgroup(&parent.group, name);
        let is_relative = name == path && self.folder.join(&relative).is_dir();
        let package = match given {
            Some(package) => joined(&parent.package, package),
            // fairseq's groups are only ever at the top.
            None if !is_relative && is_group(name) => name.to_owned(),
            None => joined(&parent.package, &name.replace('/', ".")),
        };
        let group = if is_relative { relative } else { name.to_owned() };
        Choice {
            place: Place { package: spelled_out(&package, &group, "_name_"), group },
            is_package_given: given.is_some(),
            options: options.clone(),
            is_optional: item.starts_with("optional "),
            origin: origin.clone(),
        }
    }

    /// An option is the file `group/option.yaml` if there is one, and else only the group's `_name`.
    fn choose(&mut self, mut choice: Choice) -> Result<Vec<Step>> {
        if let Some(other) = self.overrides.get(&choice.key()) {
            choice.options = other.options.clone();
            choice.origin = other.origin.clone();
        }
        self.chosen.insert(choice.key(), choice.options.clone());
        let Choice { place, origin, .. } = &choice;
        let group = &place.group;
        let names = match &choice.options {
            _ if group.split('/').next() == Some("hydra") => Vec::new(),
            Value::Null => Vec::new(),
            Value::List(options) => options.iter().map(Value::spelled).collect(),
            option if option.is_missing() => {
                return Err(Error::settings(
                    format!("{origin}: {group} is ???, so it must be given"),
                    format!("add {group}=NAME to `hydra-train`"),
                ));
            }
            option => vec![option.spelled()],
        };
        let mut steps = Vec::new();
        for name in names {
            if let Some(path) = find(&self.folder.join(group), &name) {
                let package = place.package.replace("_name_", &name);
                let place = Place { package, group: group.clone() };
                steps.extend(self.include(&path, place, !choice.is_package_given)?);
            } else if is_choice(group) && !choice.is_optional {
                let name = Located { value: Value::Text(name), origin: origin.clone() };
                let fields = vec![("_name".to_owned(), name)];
                steps.push(Step::Part(Part {
                    package: group.clone(),
                    fields,
                    is_from_override: false,
                }));
            } else if !choice.is_optional {
                return Err(Error::settings(
                    format!(
                        "{origin}: there is no {group}/{name}.yaml in {}",
                        self.folder.display()
                    ),
                    "check the name; a key has its group before it, as in optimization.max_update=100",
                ));
            }
        }
        for step in &mut steps {
            if let Step::Part(part) = step {
                part.is_from_override |= origin.is_override();
            }
        }
        Ok(steps)
    }

    /// The item `[/]path/name[@package]` of a file at `parent`.
    fn named(&mut self, item: &str, parent: &Place, origin: &Origin) -> Result<Vec<Step>> {
        let (path, package) = item.split_at(item.find('@').unwrap_or(item.len()));
        let (group, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let group = if group == "/" { group } else { group.trim_end_matches('/') };
        let choice = self.choice(&format!("{group}{package}"), &Value::Null, parent, origin);
        let Place { group, package } = choice.place;
        let Some(file) = find(&self.folder.join(&group), name) else {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{origin}: there is no {path}.yaml beside it"),
                "check the name among the defaults",
            ));
        };
        let place = Place { group, package: package.replace("_name_", name) };
        self.include(&file, place, !choice.is_package_given)
    }

    /// A file's own values, after those of its `defaults` unless `_self_` says otherwise.
    fn include(&mut self, path: &Path, mut place: Place, obeys_header: bool) -> Result<Vec<Step>> {
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            return Err(Error::settings(
                format!(
                    "{}: the recipe's defaults lead through more than {MAX_FILES} files",
                    path.display()
                ),
                "see whether one includes itself",
            ));
        }
        if !self.documents.contains_key(path) {
            self.documents.insert(path.to_owned(), yaml::read(path)?);
        }
        let yaml::Document { mut fields, package } = self.documents[path].clone();
        let is_primary = path == self.primary;
        if is_primary && fields.is_empty() {
            return Err(yaml::holds_no_keys(path));
        }
        if let Some(package) = package.filter(|_| obeys_header) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            place.package =
                spelled_out(&package, if is_primary { "" } else { &place.group }, &name);
        }
        let list = fields.extract_if(.., |(key, _)| key == "defaults").next();
        let items = list.map_or_else(Vec::new, |(_, list)| list_items(list));
        let mut own =
            Some(Part { package: place.package.clone(), fields, is_from_override: false });

        // From the end, since an override stands after the item whose option it replaces.
        let mut steps = Vec::new();
        for (item, options, origin) in items.iter().rev() {
            let Some(options) = options else {
                if item == "_self_" {
                    steps.push(Vec::from_iter(own.take().map(Step::Part)));
                } else {
                    steps.push(self.named(item, &place, origin)?);
                }
                continue;
            };
            let choice = self.choice(item, options, &place, origin);
            if item.starts_with("override ") {
                self.overrides.entry(choice.key()).or_insert_with(|| choice.clone());
                steps.push(vec![Step::Override(choice)]);
            } else if options.spelled().contains("${") {
                steps.push(vec![Step::Later(choice)]);
            } else {
                steps.push(self.choose(choice)?);
            }
        }
        Ok(steps.into_iter().rev().flatten().chain(own.map(Step::Part)).collect())
    }
}

/// Each item of a defaults list, with its options if it has a colon.
fn list_items(Located { value, origin }: Located) -> Vec<(String, Option<Value>, Origin)> {
    match value {
        Value::Null => Vec::new(),
        Value::List(items) => items
            .into_iter()
            .flat_map(|value| list_items(Located { value, origin: origin.clone() }))
            .collect(),
        Value::Table(fields) => fields
            .into_iter()
            .map(|(item, field)| (item, Some(field.value), field.origin))
            .collect(),
        Value::Plain(item) | Value::Text(item) => vec![(item, None, origin)],
    }
}
