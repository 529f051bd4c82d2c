//! The additions to the built-in transformer, driven as a user would.

mod support;

use support::{run, series};

const TRAIN: &str = "train DATA --cpu --arch transformer_pocket --lr 0.01 --max-tokens 300 --max-update 20 --log-interval 1 --log-format json";

#[test]
fn the_task_trains_on_its_term_and_its_checkpoint_works_in_every_command() {
    let folder = tempfile::tempdir().unwrap();
    let task = format!("{TRAIN} --task translation_z_loss");
    let [weak, strong] = ["--z-loss 0.01 --no-save", "--z-loss 1"]
        .map(|flags| run(&folder, &format!("{task} {flags}")).unwrap());
    let [weak_term, strong_term] = [&weak, &strong].map(|log| series(log, "extra_loss"));
    assert!((strong_term[0] / weak_term[0] - 100.0).abs() < 1.0);
    assert!(strong_term[19] < 20.0 * weak_term[19], "the gradient should shrink the term");
    assert!(
        (series(&strong, "loss")[0] - series(&strong, "nll_loss")[0] - strong_term[0]).abs()
            < 0.002
    );

    let model = "checkpoints/checkpoint_last.safetensors";
    let validation =
        run(&folder, &format!("validate DATA --cpu --path {model} --log-format json")).unwrap();
    assert_eq!(
        series(&validation, "valid_extra_loss").last(),
        series(&strong, "valid_extra_loss").last()
    );
    assert!(
        run(&folder, &format!("generate DATA --cpu --path {model} --quiet"))
            .unwrap()
            .contains("BLEU4")
    );
    run(&folder, &format!("export {model} --format hf --out hf")).unwrap();
    assert!(run(&folder, &format!("inspect {model}")).unwrap().contains("encoder_embed_dim: 16"));
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn an_added_term_follows_the_cpu_in_bf16_on_the_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let line = format!(
        "{TRAIN} --task translation_z_loss --z-loss 0.1 --max-update 3 --max-tokens 60 --no-save --disable-validation"
    );
    let [cpu, gpu] = [line.clone(), line.replace("--cpu", "--bf16")]
        .map(|line| series(&run(&folder, &line).unwrap(), "loss"));
    assert!(cpu.len() == 3 && gpu.len() == 3);
    assert!(cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 0.05), "{cpu:?} {gpu:?}");
}

#[test]
fn a_criterion_in_candle_that_equals_the_fused_one_trains_alike() {
    let folder = tempfile::tempdir().unwrap();
    let [fused, plain] = ["--no-save", "--no-save --criterion focal --focal-gamma 0"]
        .map(|flags| run(&folder, &format!("{TRAIN} --max-update 5 {flags}")).unwrap());
    for key in ["loss", "gnorm"] {
        assert_eq!(series(&plain, key).len(), 5);
        assert!(
            series(&fused, key)
                .iter()
                .zip(series(&plain, key))
                .all(|(a, b)| (a - b).abs() < 0.0015),
            "{fused}{plain}"
        );
    }
}

#[test]
fn added_flags_are_in_the_help_and_in_recipes_and_are_never_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let help =
        run(&folder, "train --help").unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["--z-loss", "adds gru, transformer_pocket", "With --optimizer lion: Decoupled"] {
        assert!(help.contains(part), "{part}: {help}");
    }
    assert!(
        run(&folder, &format!("{TRAIN} --z-loss 1"))
            .unwrap_err()
            .contains("applies only to --task translation_z_loss")
    );
    std::fs::write(
        folder.path().join("recipe.yaml"),
        "task:\n  _name: translation_z_loss\n  z_loss: 0\n",
    )
    .unwrap();
    assert_eq!(
        series(&run(&folder, &format!("{TRAIN} --config recipe.yaml")).unwrap(), "extra_loss"),
        [0.0; 20]
    );
}

#[test]
fn the_first_releases_checkpoint_validates_and_resumes_as_it_did_then() {
    let release = "../../tests/fixtures/release-0.1";
    let folder = tempfile::tempdir().unwrap();
    for name in ["mmap", "runs/z_loss"] {
        let copy = folder.path().join(name);
        std::fs::create_dir_all(&copy).unwrap();
        for file in std::fs::read_dir(format!("{release}/files/{name}")).unwrap().flatten() {
            std::fs::copy(file.path(), copy.join(file.file_name())).unwrap();
        }
    }
    let transcript = std::fs::read_to_string(format!("{release}/transcript.txt")).unwrap();
    let recordings: Vec<_> = transcript.split("\n$ ferroseq-extension ").skip(1).collect();
    assert_eq!(recordings.len(), 2);
    for recording in recordings {
        let (command, rest) = recording.split_once('\n').unwrap();
        let recorded: Vec<_> = rest.lines().map_while(|line| line.strip_prefix("> ")).collect();
        let log = run(&folder, &format!("{command} --cpu")).unwrap();
        for key in ["valid_loss", "valid_extra_loss"] {
            let then = series(&recorded.join("\n"), key);
            let now = series(&log, key);
            assert_eq!(now.len(), then.len());
            assert!(now.iter().zip(then).all(|(now, then)| (now - then).abs() < 0.0015), "{log}");
        }
    }
}
