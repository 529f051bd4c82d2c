//! The commands that take a model of any family.

use std::path::Path;

use ferroseq::candle::{DType, Tensor};
use ferroseq::commands::{Average, Export, Generate, Inspect, Validate};
use ferroseq::data::Batches;
use ferroseq::model::{Description, ExportFormat, Layout};
use ferroseq::train::{
    Counts, ErrorKind, Job, Outcome, Registry, Result, SentencePairs, SplitPlan, Task,
};

use crate::probe::{NoFlags, ProbeFlags, Variant, registry};
use crate::support::{DATA, Run, assert_fails, distance, series, tensors};

fn inspect(path: &Path, registry: &Registry) -> Result<String> {
    let mut text = String::new();
    Inspect::new(path).run(registry, &mut |lines| {
        text += lines;
        Ok(())
    })?;
    Ok(text)
}

fn validation_loss(path: &Path, registry: &Registry) -> Vec<f64> {
    let mut validate = Validate::new(DATA, path);
    validate.compute.cpu = true;
    let mut records = Vec::new();
    validate.run(registry, &mut records).unwrap();
    series(&records, "loss")
}

/// Trains the `run`, and exports, averages, inspects and validates its model, which has this `weight`.
fn assert_works_in_every_command(mut run: Run, registry: &Registry, weight: &str) {
    let early = run.path("early.safetensors");
    for updates in [2, 4] {
        run.spec.training.max_update = updates;
        run.spec.train(registry, &mut Vec::new()).unwrap();
        if updates == 2 {
            std::fs::copy(run.last(), &early).unwrap();
        }
    }
    assert!(inspect(&run.last(), registry).unwrap().contains("training: 4 updates"));

    let export = Export::new(run.last(), run.path("export.safetensors")).run(registry).unwrap();
    let mut trained = tensors(&run.last());
    trained.retain(|name, _| !name.starts_with("optimizer."));
    assert!(tensors(&export) == trained);
    assert_eq!(validation_loss(&export, registry), validation_loss(&run.last(), registry));
    assert_ne!(validation_loss(&export, registry), validation_loss(&early, registry));

    let average = Average::new(vec![early.clone(), run.last()], run.path("average.safetensors"));
    let average = tensors(&average.run(registry).unwrap());
    let means: Vec<_> =
        tensors(&early)[weight].iter().zip(&trained[weight]).map(|(a, b)| (a + b) / 2.0).collect();
    assert!(distance(&average[weight], &means) < 1e-6);
}

#[test]
fn an_added_familys_model_works_in_every_command() {
    assert_works_in_every_command(Run::probe(Variant::BatchNorm), &registry(), "norm.running_mean");
}

/// Pulls one weight towards 1. It names no family, as a task of the first release could not.
struct Familyless {
    data: SentencePairs,
    layout: Layout,
}

impl Task for Familyless {
    fn description(&self) -> Description {
        Description::default()
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.data.load(plan)
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        job.add_loss(|weights| {
            let ones = Tensor::ones(3, DType::F32, job.device())?;
            Ok((weights.get(3, "point")? - ones)?.sqr()?.sum_all()?)
        })?;
        Ok(Counts::new(1, job.examples.len(), 1).into())
    }
}

#[test]
fn a_model_without_a_family_works_in_every_command() {
    let registry = Registry::default().task("pull", |request, _: NoFlags| {
        let mut layout = Layout::default();
        layout.declare_constant("point", &[3], 0.0);
        Ok(Box::new(Familyless { data: request.sentence_pairs()?, layout }))
    });
    let mut run = Run::transformer();
    run.spec.model = Default::default();
    run.spec.task.task = Some("pull".to_owned());
    assert_works_in_every_command(run, &registry, "point");
}

#[test]
fn a_checkpoint_names_its_family_to_a_program_that_lacks_it() {
    let mut run = Run::probe(Variant::Plain);
    run.until(1);
    let result = inspect(&run.last(), &Registry::default());
    assert_fails(result, ErrorKind::BadSettings, "the model family probe");
}

#[test]
fn what_a_family_cannot_do_is_refused_by_name() {
    let mut run = Run::probe(Variant::Plain);
    run.until(1);
    let mut export = Export::new(run.last(), run.path("hf"));
    export.format = ExportFormat::Hf;
    assert_fails(export.run(&registry()), ErrorKind::BadSettings, "probe model");
    assert!(!run.path("hf").exists());

    let mut generate = Generate::new(DATA, run.last());
    generate.decoding.compute.cpu = true;
    assert_fails(generate.run(&registry(), &mut |_| Ok(())), ErrorKind::BadInput, "probe model");
}

#[test]
fn a_change_of_meaning_is_refused_even_if_the_weights_fit() {
    let mut run = Run::probe(Variant::Spare);
    run.spec.training.freeze = vec!["spare".to_owned()];
    run.until(1);
    let mut plain = Run::probe(Variant::Plain);
    plain.until(1);
    let average = Average::new(vec![plain.last(), run.last()], run.path("average.safetensors"));
    assert!(average.run(&registry()).unwrap_err().to_string().contains("probe_variant"));

    run.spec.training.freeze.clear();
    run.spec.training.max_update = 2;
    run.spec.set_flags(&ProbeFlags::of(Variant::Plain));
    assert_fails(run.train(), ErrorKind::BadSettings, "probe_variant");
}
