//! From Python's keywords and their values to a command line.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Arg;
use ferroseq_train::flags::{is_switch, spellings, takes_bool};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyMapping, PyString};

use crate::definitions::Definition;

/// The keywords that the Python functions take for themselves.
const OWN_KEYWORDS: [(&str, &str); 2] = [("train", "on_record"), ("Model.score", "per_token")];

/// Outside training, these switches may be on by a model's own choice, and other flags turn them off.
const OPPOSITES: [(&str, &str); 2] = [("use-ema", "no-ema"), ("sampling", "no-sampling")];

/// A flag's keywords, of which the first is its proper one. `from` is reserved in Python.
pub(crate) fn keywords(flag: &Arg) -> impl Iterator<Item = String> {
    let positional = flag.is_positional().then(|| flag.get_id().as_str());
    let keyword =
        |name: &str| if name == "from" { "from_".to_owned() } else { name.replace('-', "_") };
    positional.into_iter().chain(spellings(flag)).map(keyword)
}

pub(crate) fn takes<T: 'static>(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<T>()
}

/// Whether its values are words of their own.
pub(crate) fn takes_several(flag: &Arg) -> bool {
    flag.get_num_args().is_some_and(|counts| counts.max_values() > 1)
}

impl Definition {
    pub(crate) fn flag(&self, keyword: &str) -> Option<&Arg> {
        self.flags().find(|flag| keywords(flag).any(|own| own == keyword))
    }

    fn unknown(&self, keyword: &str) -> PyResult<PyErr> {
        let own = OWN_KEYWORDS.iter().filter(|(function, _)| *function == self.function);
        let known = self.flags().flat_map(keywords).chain(own.map(|(_, name)| (*name).to_owned()));
        let likeness = |name: &String| strsim::jaro_winkler(name, keyword);
        let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let has_it = |function| PyResult::Ok(Self::of(function)?.flag(keyword).is_some());
        let hint = match nearest.filter(|name| likeness(name) > 0.8) {
            _ if self.function.starts_with("Model.") && has_it("load")? => {
                ". It is one of load()".to_owned()
            }
            _ if self.function == "load" && has_it("Model.translate")? => {
                ". It is one of translate()".to_owned()
            }
            Some(name) => format!(". Did you mean '{name}'?"),
            None => String::new(),
        };
        let function = self.function;
        Ok(PyTypeError::new_err(format!(
            "{function}() got an unexpected keyword argument '{keyword}'{hint}"
        )))
    }

    /// What turns a flag off, if leaving it out may not.
    fn switch_off(&self, long: &str) -> Option<OsString> {
        if self.function == "train" {
            return Some(format!("--switch-off={long}").into());
        }
        let (_, opposite) = OPPOSITES.iter().find(|(switch, _)| *switch == long)?;
        Some(format!("--{opposite}").into())
    }

    /// The command line that `given` stands for.
    pub(crate) fn arguments(&self, given: &Bound<'_, PyDict>) -> PyResult<Vec<OsString>> {
        let mut arguments = Vec::new();
        let mut positionals = Vec::new();
        for (keyword, value) in given {
            let keyword: String = keyword.extract()?;
            let Some(flag) = self.flag(&keyword) else { return Err(self.unknown(&keyword)?) };
            let keyword = Keyword { name: &keyword, flag };
            let long = flag.get_long().unwrap_or_default();
            match value.extract::<bool>() {
                _ if value.is_none() => {}
                _ if flag.is_positional() => positionals.extend(keyword.words(&value)?),
                Ok(switch) if takes_bool(flag) => {
                    arguments.push(format!("--{long}={switch}").into())
                }
                Ok(true) if is_switch(flag) => arguments.push(format!("--{long}").into()),
                Ok(false) if is_switch(flag) => arguments.extend(self.switch_off(long)),
                _ => match keyword.spelled(long, &value)? {
                    none if none.is_empty() => arguments.extend(self.switch_off(long)),
                    words => arguments.extend(words),
                },
            }
        }
        if !positionals.is_empty() {
            arguments.push("--".into());
            arguments.extend(positionals);
        }
        Ok(arguments)
    }
}

/// A flag, as it has been named.
struct Keyword<'a> {
    name: &'a str,
    flag: &'a Arg,
}

impl Keyword<'_> {
    fn refuse(&self, value: &Bound<'_, PyAny>) -> PyErr {
        let wanted = if self.takes_values() { "" } else { "; it is True or False" };
        PyTypeError::new_err(format!("{} cannot be {value:?}{wanted}", self.name))
    }

    fn takes_values(&self) -> bool {
        self.flag.get_num_args().is_some_and(|counts| counts.takes_values())
    }

    /// The flag and its value, in a form in which no value can pass for another flag.
    fn spelled(&self, long: &str, value: &Bound<'_, PyAny>) -> PyResult<Vec<OsString>> {
        let mut words = self.words(value)?;
        let flag = OsString::from(format!("--{long}"));
        if words.len() > 1 {
            // Only files come as several words.
            let is_like_a_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
            for word in words.iter_mut().filter(|word| is_like_a_flag(word)) {
                *word = Path::new(".").join(&word).into();
            }
            words.insert(0, flag);
            return Ok(words);
        }
        Ok(words.into_iter().map(|word| [&*flag, &word].join("=".as_ref())).collect())
    }

    /// The words of its value: none for an empty list, and one unless the flag takes several.
    fn words(&self, value: &Bound<'_, PyAny>) -> PyResult<Vec<OsString>> {
        if !self.takes_values() {
            return Err(self.refuse(value));
        }
        let items = if let Ok(mapping) = value.cast::<PyMapping>() {
            let names = self.flag.get_value_names().unwrap_or_default();
            if names.iter().any(|name| name == "DICT" || name == "JSON") {
                return Ok(vec![json_of(mapping)?.into()]);
            }
            let pair = |pair: Bound<'_, PyAny>| {
                let (key, value) = pair.extract()?;
                Ok([self.word(&key)?, self.word(&value)?].join("=".as_ref()))
            };
            mapping.items()?.iter().map(pair).collect::<PyResult<Vec<_>>>()?
        } else if !is_path(value)?
            && let Ok(items) = value.try_iter()
        {
            items.map(|item| self.word(&item?)).collect::<PyResult<Vec<_>>>()?
        } else {
            return Ok(vec![self.word(value)?]);
        };
        if items.is_empty() || takes_several(self.flag) {
            return Ok(items);
        }
        let delimiter = self.flag.get_value_delimiter();
        // MusicBERT's labels are a file, and HuBERT's are names.
        if delimiter.is_none() && takes::<PathBuf>(self.flag) && self.name != "labels" {
            return Err(self.refuse(value));
        }
        if delimiter == Some(',')
            && items.iter().any(|item| item.as_encoded_bytes().contains(&b','))
        {
            return Err(PyValueError::new_err(format!(
                "an item of {} has a comma: {value:?}",
                self.name
            )));
        }
        Ok(vec![items.join(delimiter.unwrap_or(',').to_string().as_ref())])
    }

    fn word(&self, value: &Bound<'_, PyAny>) -> PyResult<OsString> {
        if let Ok(switch) = value.extract::<bool>() {
            // Some of fairseq's own flags are spelt with Python's words.
            let word = if switch { "True" } else { "False" };
            return if self.flag.is_hide_set() { Ok(word.into()) } else { Err(self.refuse(value)) };
        }
        if is_path(value)? {
            return value.py().import("os")?.call_method1("fsdecode", (value,))?.extract();
        }
        // A float is printed without an exponent, so that 1e5 will do for a count.
        let whole = value.extract::<i64>().map(|number| number.to_string());
        let number = whole.or_else(|_| value.extract::<f64>().map(|number| number.to_string()));
        number.map(OsString::from).map_err(|_| self.refuse(value))
    }
}

/// Whether it is text or a path.
fn is_path(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.hasattr("__fspath__")?)
}

fn json_of(mapping: &Bound<'_, PyMapping>) -> PyResult<String> {
    let py = mapping.py();
    let plain = PyDict::new(py);
    plain.update(mapping)?;
    let options = [("ensure_ascii", false)].into_py_dict(py)?;
    py.import("json")?.call_method("dumps", (plain,), Some(&options))?.extract()
}
