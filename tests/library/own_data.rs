//! A task on data of its own, whose model is sized by that data, and the mistakes that one can make.

use std::sync::Mutex;

use ferroseq::candle::{DType, Module, Tensor};
use ferroseq::candle_nn as nn;
use ferroseq::commands::Validate;
use ferroseq::data::Batches;
use ferroseq::model::{Description, Family, Layout};
use ferroseq::train::{
    Counts, DeclaredModel, ErrorKind, Job, Meters, Outcome, Registry, Result, SplitPlan, Task,
};
use serde::{Deserialize, Serialize};

use crate::probe::NoFlags;
use crate::support::{DATA, Run, assert_fails, tensors};

#[derive(Serialize, Deserialize)]
struct Sizes {
    columns: usize,
}

struct Linear;

impl Family for Linear {
    fn name(&self) -> &str {
        "linear"
    }

    fn declare(&self, description: &Description, layout: &mut Layout) -> Result<()> {
        let Sizes { columns } = description.model_flags()?;
        nn::linear_no_bias(columns, 1, layout.var_builder())?;
        Ok(())
    }
}

/// Rows of ones, which have `columns` in the model and `width` in the batches.
#[derive(Clone, Copy)]
struct Table {
    columns: usize,
    width: usize,
    reported: &'static str,
}

const TABLE: Table = Table { columns: 3, width: 3, reported: "loss" };

struct Regression(Table, DeclaredModel);

impl Task for Regression {
    fn description(&self) -> Description {
        self.1.description.clone()
    }

    fn layout(&self) -> &Layout {
        &self.1.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        Ok(Batches::new((0..16).collect(), |_| 1, plan.limits))
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let count = job.examples.len();
        job.add_loss(|weights| {
            let rows = Tensor::ones((count, self.0.width), DType::F32, job.device())?;
            Ok(nn::linear_no_bias(self.0.columns, 1, weights)?.forward(&rows)?.sqr()?.sum_all()?)
        })?;
        Ok(Counts::new(count, count, count).into())
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        vec![meters.entry("loss", 3), meters.entry(self.0.reported, 3)]
    }
}

fn registry(table: Table) -> Registry {
    Registry::default().family::<NoFlags>(Linear, "regression").task(
        "regression",
        move |request, _: NoFlags| {
            let model = request.sized_model("linear", &[], &Sizes { columns: table.columns })?;
            Ok(Box::new(Regression(table, model)))
        },
    )
}

fn train(table: Table) -> Result<Run> {
    let mut run = Run::of("linear");
    run.spec.training.max_update = 2;
    run.spec.train(&registry(table), &mut Vec::new())?;
    Ok(run)
}

#[test]
fn the_data_sizes_the_model_and_other_data_is_refused() {
    let run = train(TABLE).unwrap();
    assert_eq!(tensors(&run.last())["weight"].len(), 3);
    let mut validate = Validate::new(DATA, run.last());
    validate.compute.cpu = true;
    validate.run(&registry(TABLE), &mut Vec::new()).unwrap();
    let wider = registry(Table { columns: 4, width: 4, ..TABLE });
    assert_fails(validate.run(&wider, &mut Vec::new()), ErrorKind::BadInput, "columns: 3 -> 4");
}

#[test]
fn a_wrong_shape_is_reported_as_the_tasks_fault() {
    let result = train(Table { width: 5, ..TABLE });
    let error = assert_fails(result, ErrorKind::Device, "in the task's loss: shape mismatch");
    assert!(!error.help().contains("report"));
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn a_number_that_is_reported_but_never_measured_gets_a_warning() {
    log::set_logger(&Warnings).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    train(Table { reported: "accuracy", ..TABLE }).unwrap();
    let mut warnings = WARNINGS.lock().unwrap().clone();
    warnings.retain(|warning| warning.starts_with("the task reports "));
    assert!(warnings.len() == 1 && warnings[0].contains("reports accuracy,"), "{warnings:?}");
}
