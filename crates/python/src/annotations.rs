//! The keywords' types, from which write_flags.py makes `_flags.py`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Arg;
use ferroseq_train::flags::{is_switch, takes_bool};
use pyo3::prelude::*;

use crate::definitions::Definition;
use crate::keywords::{keywords, takes, takes_several};

/// The name of the type, in `_flags.py`, of what a flag takes.
fn annotation(flag: &Arg) -> &'static str {
    let integers = [
        takes::<u8>,
        takes::<u16>,
        takes::<u32>,
        takes::<u64>,
        takes::<usize>,
        takes::<NonZeroUsize>,
        takes::<i32>,
        takes::<i64>,
    ];
    match flag.get_num_args().unwrap_or_default() {
        counts if !counts.takes_values() || takes_bool(flag) => "bool",
        _ if is_switch(flag) => "bool | Value",
        _ if takes_several(flag) || flag.get_value_delimiter().is_some() => "Value",
        _ if flag.get_id() == "labels" => "Value",
        _ if takes::<PathBuf>(flag) => "StrPath",
        _ if integers.iter().any(|takes| takes(flag)) => "int",
        _ if takes::<f32>(flag) || takes::<f64>(flag) => "float",
        _ if !flag.get_possible_values().is_empty() => "str",
        _ => "Value",
    }
}

/// The keyword and the type of each flag that `--help` lists for a function.
#[pyfunction]
pub(crate) fn keywords_of(function: &str) -> PyResult<Vec<(String, &'static str)>> {
    let listed = Definition::of(function)?.flags().filter(|flag| !flag.is_hide_set());
    Ok(listed.filter_map(|flag| Some((keywords(flag).next()?, annotation(flag)))).collect())
}
