//! Making a [`RunSpec`] from a command line or a recipe.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, FromArgMatches};

use super::RunSpec;
use super::flags::{self, TrainFlags, train_command};
use super::recipe::{self, RecipeRemarks};
use crate::registry::usage_error;
use crate::{Error, Registry, Result};

impl RunSpec {
    /// The run that these arguments of `ferroseq train` describe, `--config` included.
    pub fn from_flags(
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
        registry: &Registry,
    ) -> Result<Self> {
        let command = train_command(registry)?;
        let mut arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        let given = parse(&command, &arguments)?;
        let switched_off = switched_off(&command, &given)?;
        let Some(path) = given.get_one::<PathBuf>("config") else {
            let mut spec = Self::of_matches(&command, &given, registry)?;
            spec.recipe.switch_off(&switched_off, &mut Vec::new());
            return Ok(spec);
        };
        // A pipe has no folder of its own, so its defaults are looked for in the current one.
        let (folder, name) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if path.is_file() || !path.exists() => (folder, name),
            _ => (Path::new(""), path.as_os_str()),
        };
        let (mut of_recipe, mut remarks) =
            recipe::arguments(folder, &name.to_string_lossy(), &[], &command, Some(&given))?;
        remarks.switch_off(&switched_off, &mut of_recipe);
        // The recipe goes first, so that the flags win.
        arguments.splice(..0, of_recipe.into_iter().map(OsString::from));
        Self::of_recipe(&command, &arguments, remarks, registry)
    }

    /// The run of the recipe called `name` in `folder`, with Hydra's `overrides`, such as
    /// `optimization.max_update=1000`.
    pub fn from_recipe(
        folder: &Path,
        name: &str,
        overrides: &[String],
        registry: &Registry,
    ) -> Result<Self> {
        let command = train_command(registry)?;
        let (arguments, remarks) = recipe::arguments(folder, name, overrides, &command, None)?;
        let arguments: Vec<_> = arguments.into_iter().map(OsString::from).collect();
        Self::of_recipe(&command, &arguments, remarks, registry)
    }

    fn of_recipe(
        command: &Command,
        arguments: &[OsString],
        recipe: RecipeRemarks,
        registry: &Registry,
    ) -> Result<Self> {
        let spec = parse(command, arguments)
            .and_then(|matches| Self::of_matches(command, &matches, registry))
            .map_err(|error| recipe.locate(error))?;
        Ok(Self { recipe, ..spec })
    }

    fn of_matches(command: &Command, matches: &ArgMatches, registry: &Registry) -> Result<Self> {
        flags::check(command, matches)?;
        let TrainFlags { data, model, task, training, compute, log, .. } =
            TrainFlags::from_arg_matches(matches).map_err(usage_error)?;
        let data = data.ok_or_else(|| {
            Error::settings(
                "the recipe names no data",
                "set task.data, or name the folder before the flags",
            )
        })?;
        let added_flags = registry.read_flags(command, matches)?;
        let mut spec = Self { model, task, training, compute, log, added_flags, ..Self::new(data) };
        let user_dir = matches.try_get_one::<String>("user-dir").ok().flatten();
        if user_dir.is_some_and(|folder| Path::new(folder).ends_with("musicbert")) {
            spec.take_musicbert_environment()?;
        }
        Ok(spec)
    }

    /// With `--user-dir musicbert`, the original takes some of its settings from the environment.
    fn take_musicbert_environment(&mut self) -> Result<()> {
        for name in ["disable_cp", "convert_encoding"] {
            if std::env::var_os(name).is_some_and(|value| value != "OCTMIDI") {
                return Err(Error::settings(
                    format!(
                        "the environment variable {name} asks for an ablation that is not supported"
                    ),
                    "unset it",
                ));
            }
        }
        let is_pretraining = self.task.task.as_ref().is_none_or(|task| task == "masked_lm");
        if is_pretraining && self.task.music.mask_strategy.is_none() {
            self.task.music.mask_strategy = std::env::var("mask_strategy").ok();
        }
        Ok(())
    }
}

/// The flags that `--switch-off` names.
fn switched_off<'a>(command: &'a Command, given: &ArgMatches) -> Result<Vec<&'a Arg>> {
    let find = |name: &String| {
        let long = name.trim().replace('_', "-");
        match flags::named(command, &long) {
            None => Err(Error::settings(
                format!("--switch-off names {name}, which is no flag of `train`"),
                "name flags without their first dashes",
            )),
            Some(flag)
                if given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) =>
            {
                Err(Error::settings(
                    format!("--{long} is both given and switched off"),
                    "leave one out",
                ))
            }
            Some(flag) => Ok(flag),
        }
    };
    given.get_many("switch_off").into_iter().flatten().map(find).collect()
}

fn parse(command: &Command, arguments: &[OsString]) -> Result<ArgMatches> {
    command.clone().try_get_matches_from(arguments).map_err(usage_error)
}

#[test]
fn the_defaults_are_those_of_the_flags() {
    let parsed = RunSpec::from_flags(["data"], &Registry::default()).unwrap();
    assert_eq!(format!("{parsed:#?}"), format!("{:#?}", RunSpec::new("data")));
}
