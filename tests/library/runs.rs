//! A run is the same whether a program, flags or a recipe describe it.

use ferroseq::commands::{Generate, Validate};
use ferroseq::model::{Compute, SearchOptions};
use ferroseq::train::RunSpec;

use crate::probe::registry;
use crate::support::{DATA, Run, series};

#[test]
fn fields_flags_and_a_recipe_train_the_same_model() {
    let by_fields = Run::transformer().until(4);

    let mut run = Run::transformer();
    let save_dir = run.spec.training.checkpoints.save_dir.clone();
    let flags = "--cpu --arch transformer_tiny --encoder-embed-dim 16 --lr 0.01 --batch-size 8";
    run.spec =
        RunSpec::from_flags([DATA].into_iter().chain(flags.split(' ')), &registry()).unwrap();
    run.spec.training.checkpoints.save_dir = save_dir;
    assert!(run.until(4) == by_fields);

    let mut run = Run::transformer();
    let save_dir = run.spec.training.checkpoints.save_dir.clone();
    let recipe = "common: {cpu: true}\nmodel: {_name: transformer_tiny, encoder_embed_dim: 16}\n\
                  dataset: {batch_size: 8}\noptimization: {lr: [0.5]}\n";
    std::fs::write(run.path("tiny.yaml"), recipe).unwrap();
    let overrides = [format!("task.data={DATA}"), "optimization.lr=[0.01]".to_owned()];
    run.spec = RunSpec::from_recipe(run.folder.path(), "tiny", &overrides, &registry()).unwrap();
    run.spec.training.checkpoints.save_dir = save_dir;
    assert!(run.until(4) == by_fields);
}

#[test]
fn the_summary_names_a_checkpoint_that_the_commands_take() {
    let run = Run::transformer();
    let mut records = Vec::new();
    let summary = run.spec.train(&registry(), &mut records).unwrap();
    assert_eq!(summary.updates, 4);
    let model = summary.last_checkpoint.unwrap();
    assert_eq!(model, run.last());

    let mut validate = Validate::new(DATA, &model);
    validate.compute.cpu = true;
    let mut validation = Vec::new();
    validate.run(&registry(), &mut validation).unwrap();
    assert_eq!(series(&validation, "loss"), [summary.best_score.unwrap()]);

    let mut generate = Generate::new(DATA, &model);
    generate.decoding.compute.cpu = true;
    generate.decoding.search.max_len_b = 5;
    let mut output = String::new();
    let mut collect = |lines: &str| {
        output += lines;
        Ok(())
    };
    generate.run(&registry(), &mut collect).unwrap();
    assert!(output.contains("\nH-0\t") && output.contains("BLEU4"), "{output}");

    let text = |kind: &str| {
        output.lines().find(|line| line.starts_with(kind)).unwrap().rsplit('\t').next().unwrap()
    };
    let translator = registry().translator(&model, &Compute::CPU).unwrap();
    let mut search = SearchOptions::default();
    search.max_len_b = 5;
    assert_eq!(translator.translate_lines(&[text("S-0\t")], &search).unwrap(), [text("D-0\t")]);
}
