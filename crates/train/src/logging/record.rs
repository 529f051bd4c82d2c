//! What a run tells the outside: fairseq's records, and its progress.

use std::fmt::Write;

use ferroseq_data::Confusion;
use serde_json::json;

use crate::Result;

/// Follows a run. An error from it ends the run.
pub trait Observer {
    /// Called with each record of the log.
    fn record(&mut self, record: &Record) -> Result<()>;

    /// Called once all has been checked, before the first update.
    fn begin(&mut self) {}

    /// Called after each update.
    fn progress(&mut self, _progress: &Progress) {}

    /// A reason for the run to save and stop. It is asked before each batch.
    fn interruption(&self) -> Option<String> {
        None
    }
}

/// Keeps every record.
impl Observer for Vec<Record> {
    fn record(&mut self, record: &Record) -> Result<()> {
        self.push(record.clone());
        Ok(())
    }
}

/// How far a run has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// The current epoch, from 1.
    pub epoch: u32,
    /// The updates done.
    pub updates: u64,
    /// The updates at which the run will stop or, if it has no limit, at which this epoch ends.
    pub goal: u64,
    /// The epoch's mean loss so far.
    pub loss: f64,
    /// The epoch's speed so far.
    pub tokens_per_second: f64,
}

/// What a record is about.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The latest updates of an epoch, of which `done` of `planned` are over.
    Updates {
        /// From 1.
        done: usize,
        /// In this epoch.
        planned: usize,
    },
    /// All of an epoch, or of a validation: `train`, or the split's name.
    Summary(String),
}

/// One line of the log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Record {
    /// The epoch, unless it is a validation outside training.
    pub epoch: Option<u32>,
    /// What it is about.
    pub stage: Stage,
    /// Values under fairseq's keys, in its order.
    pub values: Vec<(String, f64)>,
    /// In a validation of `note_prediction`, how often each class was taken for each other.
    pub confusion: Option<Confusion>,
}

impl Record {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<f64> {
        self.values.iter().find(|(name, _)| name == key).map(|&(_, value)| value)
    }

    /// The key that the JSON log has for one of the `values`.
    #[doc(hidden)]
    pub fn json_key(&self, key: &str) -> String {
        match &self.stage {
            Stage::Summary(name) => format!("{name}_{key}"),
            Stage::Updates { .. } => key.to_owned(),
        }
    }

    /// The JSON log's `update`: the epochs done, with their fraction.
    #[doc(hidden)]
    pub fn epochs_done(&self) -> Option<f64> {
        let Stage::Updates { done, planned } = self.stage else { return None };
        let epochs = f64::from(self.epoch.unwrap_or(1) - 1) + done as f64 / planned as f64;
        Some(crate::logging::entry("", epochs, 3).1)
    }

    /// fairseq's `--log-format json`: values are strings, and a summary's keys have its name in front.
    pub fn to_json(&self) -> String {
        let mut fields: Vec<String> =
            self.epoch.iter().map(|epoch| format!("\"epoch\": {epoch}")).collect();
        fields.extend(self.epochs_done().map(|epochs| format!("\"update\": {epochs:?}")));
        for (key, value) in &self.values {
            fields.push(format!("{}: \"{}\"", json!(self.json_key(key)), general(*value)));
        }
        if let Some(confusion) = &self.confusion {
            fields.push(format!("{}: {}", json!(self.json_key("confusion")), json!(confusion)));
        }
        format!("{{{}}}", fields.join(", "))
    }

    /// fairseq's `--log-format simple`. A confusion matrix follows on further lines.
    pub fn to_text(&self) -> String {
        let mut parts: Vec<String> =
            self.epoch.iter().map(|epoch| format!("epoch {epoch:03}")).collect();
        let pairs = |between| {
            self.values.iter().map(move |(key, value)| format!("{key}{between}{}", general(*value)))
        };
        match &self.stage {
            Stage::Updates { done, planned } => {
                let mut line = parts.concat();
                let _ = write!(
                    line,
                    ": {done:6} / {planned} {}",
                    pairs('=').collect::<Vec<_>>().join(", ")
                );
                line
            }
            Stage::Summary(name) => {
                parts.extend(
                    (name != "train" || self.epoch.is_none())
                        .then(|| format!("valid on '{name}' subset")),
                );
                parts.extend(pairs(' '));
                parts.join(" | ")
                    + &self.confusion.as_ref().map_or(String::new(), Confusion::to_string)
            }
        }
    }
}

/// Python's `{:g}`: six significant digits, and an exponent only for the very large or small.
fn general(value: f64) -> String {
    let scientific = format!("{value:.5e}");
    let Some((digits, Ok(exponent))) =
        scientific.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>()))
    else {
        return scientific.to_lowercase();
    };
    let trimmed = |text: &str| {
        if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        } else {
            text.to_owned()
        }
    };
    if (-4..6).contains(&exponent) {
        trimmed(&format!("{value:.*}", (5 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trimmed(digits))
    }
}

#[test]
fn numbers_are_printed_as_python_prints_them() {
    let printed = [
        0.0,
        100.0,
        17620.43,
        1.676583e-5,
        0.0001,
        999_999.5,
        1_234_567.0,
        f64::INFINITY,
        f64::NAN,
    ]
    .map(general);
    assert_eq!(
        printed,
        ["0", "100", "17620.4", "1.67658e-05", "0.0001", "1e+06", "1.23457e+06", "inf", "nan"]
    );
}
