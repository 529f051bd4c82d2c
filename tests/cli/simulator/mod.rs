//! What only the CUDA simulator can show: faults of drivers, cards and memory, and exact counts.

#![cfg(unix)]

mod counts;
mod devices;
mod libraries;
mod memory;
mod spied;

use serde_json::Value;

use crate::support::{Run, Sandbox};

/// Runs a line, in which words such as `NAME=value` set the environment.
pub(crate) fn simulate(sandbox: &Sandbox, line: &str) -> Run {
    let is_setting = |word: &&str| word.starts_with(|first: char| first.is_ascii_uppercase());
    let (settings, words): (Vec<_>, Vec<_>) = line.split_whitespace().partition(is_setting);
    Run::of(
        sandbox.command(words).envs(settings.iter().filter_map(|setting| setting.split_once('='))),
        "",
    )
}

pub(crate) fn counters(sandbox: &Sandbox, line: &str) -> Value {
    simulate(sandbox, &format!("CUDASIM_STATS=counters.json {line}")).succeeded();
    serde_json::from_str(&sandbox.text("counters.json")).unwrap()
}
