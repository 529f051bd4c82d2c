//! The flags of added families, tasks and optimisers, beside the built-in ones.

use ferroseq::train::{ErrorKind, Registry, RunSpec};
use serde::{Deserialize, Serialize};

use crate::probe::{Sgd, registry};
use crate::support::{DATA, Run, assert_fails};

/// The tiny transformer's run, with more flags.
fn with_flags(flags: &str, registry: &Registry) -> Run {
    let mut run = Run::transformer();
    let line =
        format!("--cpu --arch transformer_tiny --batch-size 8 --max-update 1 --no-save {flags}");
    run.spec = RunSpec::from_flags([DATA].into_iter().chain(line.split(' ')), registry).unwrap();
    run
}

#[test]
fn a_flag_of_something_that_was_not_chosen_is_refused() {
    for (flags, owner) in
        [("--momentum 0.1", "--optimizer sgd"), ("--probe-width 4", "--arch probe")]
    {
        assert_fails(with_flags(flags, &registry()).train(), ErrorKind::BadSettings, owner);
    }
}

#[test]
fn a_flag_that_the_added_model_does_not_read_is_refused() {
    let run = with_flags("--arch probe --encoder-layers 3", &registry());
    assert_fails(run.train(), ErrorKind::BadSettings, "--encoder-layers");
}

#[test]
fn flags_of_one_name_are_one_flag() {
    #[derive(clap::Args, Serialize, Deserialize)]
    struct Shared {
        #[arg(long, default_value_t = 0.0)]
        momentum: f64,
        #[arg(long, default_value_t = 0.0)]
        weight_decay: f64,
    }
    let registry = registry().optimizer("other", |flags: Shared| {
        Err(ferroseq::train::Error::settings(
            format!("{} {}", flags.momentum, flags.weight_decay),
            "",
        ))
    });
    let run = with_flags("--optimizer other --momentum 0.25 --weight-decay 0.125", &registry);
    assert_fails(run.spec.train(&registry, &mut Vec::new()), ErrorKind::BadSettings, "0.25 0.125");
}

#[test]
fn a_flag_that_an_extension_had_first_stays_its_own() {
    #[derive(clap::Args, Serialize, Deserialize)]
    struct Older {
        #[arg(long, value_delimiter = ',')]
        class_weights: Vec<f32>,
        #[arg(long, default_value_t = 1)]
        group_size: u8,
    }
    let registry = registry().optimizer("other", |flags: Older| {
        let values = format!("{:?} {}", flags.class_weights, flags.group_size);
        Err(ferroseq::train::Error::settings(values, ""))
    });
    let run = with_flags("--optimizer other --class-weights 1,2.5 --group-size 3", &registry);
    assert_fails(
        run.spec.train(&registry, &mut Vec::new()),
        ErrorKind::BadSettings,
        "[1.0, 2.5] 3",
    );
}

#[test]
fn a_flag_that_would_hide_one_of_the_loops_is_refused() {
    #[derive(clap::Args, Serialize, Deserialize)]
    struct Clashing {
        #[arg(long, default_value_t = 0)]
        seed: u32,
    }
    let registry = registry().optimizer("other", |_: Clashing| Ok(Box::new(Sgd { momentum: 0.0 })));
    assert_fails(RunSpec::from_flags([DATA], &registry), ErrorKind::BadSettings, "seed");
}

#[test]
fn a_required_flag_is_required_only_of_the_runs_that_choose_its_owner() {
    #[derive(clap::Args, Serialize, Deserialize)]
    struct Demanding {
        #[arg(long)]
        start: f64,
        #[arg(long, default_value_t = 0.5)]
        share: f64,
    }
    let registry = registry().optimizer("other", |flags: Demanding| {
        Ok(Box::new(Sgd { momentum: flags.start * flags.share }))
    });
    let train = |flags| with_flags(flags, &registry).spec.train(&registry, &mut Vec::new());
    train("--optimizer adam").unwrap();
    train("--optimizer other --start 0.5").unwrap();
    assert_fails(
        train("--optimizer other"),
        ErrorKind::BadSettings,
        "--optimizer other needs --start",
    );
}

#[test]
fn a_number_that_is_not_finite_does_not_become_the_default() {
    let result =
        RunSpec::from_flags([DATA, "--optimizer", "sgd", "--momentum", "nan"], &registry());
    assert_fails(result, ErrorKind::BadSettings, "--momentum");
    let mut run = with_flags("--optimizer sgd", &registry());
    run.spec.set_flags(&Sgd { momentum: f64::INFINITY });
    assert_fails(run.train(), ErrorKind::BadSettings, "momentum");
}

#[test]
fn a_wrong_architecture_or_task_is_explained_with_what_the_program_adds() {
    let error = assert_fails(
        with_flags("--arch prob", &registry()).train(),
        ErrorKind::BadSettings,
        "prob",
    );
    assert!(error.help().contains("adds probe"), "{}", error.help());
    let run = with_flags("--arch probe --task translation", &registry());
    assert_fails(run.train(), ErrorKind::BadSettings, "cannot train a probe model");
}
