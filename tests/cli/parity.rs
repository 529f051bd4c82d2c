//! The same command lines as real fairseq ran in tests/fixtures/make.py, with the same output.

use std::process::Command;

use serde_json::Value;

use crate::support::{Record, Run, Sandbox, assert_close, expected};

/// A command line, and the lines that fairseq printed for it.
#[derive(serde::Deserialize)]
pub(crate) struct Case {
    pub(crate) arguments: Vec<String>,
    pub(crate) output: Vec<String>,
}

pub(crate) fn case(name: &str) -> Case {
    serde_json::from_value(expected()["cases"][name].clone()).unwrap()
}

#[track_caller]
pub(crate) fn assert_same_output(command: &mut Command, expected: &[String]) {
    assert!(!expected.is_empty());
    let run = Run::of(command, "").succeeded();
    let lines: Vec<_> = run.stdout.lines().collect();
    for (line, expected) in lines.iter().zip(expected) {
        if expected.starts_with('{') {
            assert_same_record(line, expected)
        } else {
            assert_same_line(line, expected)
        }
    }
    assert_eq!(lines.len(), expected.len(), "{}", run.stdout);
}

/// The same keys in the same order. Values are the same to the printed digits, give or take one in
/// the last of those that are rounded; timings are left out.
pub(crate) fn assert_same_record(line: &str, expected: &str) {
    let keys = |line: &str| {
        line.split(", ")
            .map(|field| field.split(':').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(keys(line), keys(expected));
    let [record, wanted]: [Record; 2] =
        [line, expected].map(|line| serde_json::from_str(line).unwrap());
    for (key, wanted) in wanted
        .iter()
        .filter(|(key, _)| !["wps", "ups", "wall"].iter().any(|timing| key.ends_with(timing)))
    {
        let last_digit = match key.rsplit('_').next().unwrap() {
            "loss" | "gnorm" => 0.001,
            "ppl" => 0.01,
            _ => 0.0,
        };
        let number = |value: &Value| {
            value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
        };
        let is_close =
            last_digit > 0.0 && (number(&record[key]) - number(wanted)).abs() < 1.5 * last_digit;
        assert!(record[key] == *wanted || is_close, "{key} differs:\n{line}\n{expected}");
    }
}

/// The same text. A score may differ by one in the fourth decimal, which is the last of `P-` lines.
pub(crate) fn assert_same_line(line: &str, expected: &str) {
    let [fields, wanted] = [line, expected].map(|line| line.split('\t').collect::<Vec<_>>());
    assert_eq!(fields.len(), wanted.len(), "\n{line}\n{expected}");
    for (index, (field, wanted)) in fields.iter().zip(wanted).enumerate() {
        let parse = |field: &str| {
            field.split(' ').map(|score| score.parse().unwrap()).collect::<Vec<f64>>()
        };
        let is_same = match (index, &expected[..2]) {
            (1, "W-") => true,
            (1, "H-" | "D-" | "P-") => {
                let scores = parse(field);
                let wanted = parse(wanted);
                scores.len() == wanted.len()
                    && scores.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1.5e-4)
            }
            _ => *field == wanted,
        };
        assert!(is_same, "\n{line}\n{expected}");
    }
}

fn check(name: &str) {
    let Case { arguments, output } = case(name);
    assert_same_output(&mut Sandbox::new().on_cpu(arguments.iter().map(String::as_str)), &output);
}

/// Runs a case with another file in place of its `model`.
fn check_with_model(name: &str, model: &str, replacement: &str) {
    let Case { arguments, output } = case(name);
    assert!(arguments.iter().any(|argument| argument == model), "{name} does not use {model}");
    let arguments =
        arguments.iter().map(|argument| if argument == model { replacement } else { argument });
    assert_same_output(&mut Sandbox::new().on_cpu(arguments), &output);
}

macro_rules! cases {
    ($($name:ident)*) => {
        $(#[test] fn $name() { check(stringify!($name)); })*

        #[test]
        fn every_case_has_a_test() {
            assert_eq!(expected()["cases"].as_object().unwrap().len(), [$(stringify!($name)),*].len());
        }
    };
}

cases! {
    train_post_norm train_pre_norm train_fixed train_polynomial train_cosine train_reset
    validate validate_hydra generate generate_greedy generate_nbest generate_lengths generate_prefix
    generate_ensemble generate_raw_reversed interactive score
}

#[test]
fn every_layout_of_a_checkpoint_gives_the_same_model() {
    check_with_model("generate", "models/post.pt", "models/ancient.pt");
    check_with_model("generate", "models/post.pt", "models/nested.pt");
    check_with_model("generate", "models/post.pt", "models/numpy_values.pt");
    check_with_model("generate_greedy", "models/pre.pt", "models/omegaconf.pt");
    check_with_model("generate_greedy", "models/pre.pt", "models/hydra.pt");
}

#[test]
fn a_run_continues_from_the_optimizer_of_an_old_or_an_f16_checkpoint() {
    let Case { arguments, output } = case("train_post_norm");
    let wanted = Run { code: None, stdout: output.join("\n"), stderr: String::new() };
    let sandbox = Sandbox::new();
    // Rounding the weights to f16 moves the loss a little; starting Adam afresh moves it by over 0.1.
    for (file, tolerance) in [("models/ancient.pt", 0.0015), ("models/half.pt", 0.01)] {
        let arguments = arguments.iter().map(String::as_str).chain(["--restore-file", file]);
        let run = Run::of(&mut sandbox.on_cpu(arguments), "").succeeded();
        assert_eq!(run.series("lr"), wanted.series("lr"));
        assert_close(&run.series("loss")[..10], &wanted.series("loss")[..10], tolerance, file);
    }
}

#[test]
fn narrower_vectors_give_the_same_numbers() {
    for level in ["avx2", "baseline"] {
        for name in ["train_pre_norm", "generate_ensemble"] {
            let Case { arguments, output } = case(name);
            let sandbox = Sandbox::new();
            assert_same_output(
                sandbox.on_cpu(arguments.iter().map(String::as_str)).env("FERROSEQ_SIMD", level),
                &output,
            );
        }
    }
}
