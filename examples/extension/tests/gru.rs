//! The candle-nn model and the optimiser, driven as a user would.

mod support;

use std::collections::BTreeMap;

use safetensors::SafeTensors;
use support::{run, series};
use tempfile::TempDir;

const TRAIN: &str = "train DATA --arch gru --gru-dim 24 --dropout 0.1 --max-tokens 300 --log-interval 1 --log-format json";

fn tensors(folder: &TempDir, name: &str) -> BTreeMap<String, Vec<u8>> {
    let bytes = std::fs::read(folder.path().join(name)).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    assert!(!tensors.is_empty());
    tensors.into_iter().map(|(name, tensor)| (name, tensor.data().to_vec())).collect()
}

/// Stops a run in mid-epoch, resumes it, and compares it with one that was never stopped.
fn assert_resumes(flags: &str, slot: &str) {
    let folder = tempfile::tempdir().unwrap();
    for more in ["--max-update 4 --save-dir whole", "--max-update 2", "--max-update 4"] {
        run(&folder, &format!("{TRAIN} {flags} {more}")).unwrap();
    }
    let whole = tensors(&folder, "whole/checkpoint_last.safetensors");
    assert!(whole.contains_key(&format!("optimizer.{slot}.cell.weight_hh_l0")));
    assert!(tensors(&folder, "checkpoints/checkpoint_last.safetensors") == whole);
}

#[test]
fn it_resumes_to_the_same_bits_with_either_optimiser() {
    assert_resumes("--cpu --lr 0.01", "exp_avg");
    assert_resumes("--cpu --lr 0.003 --optimizer lion --weight-decay 0.1", "momentum");
}

#[test]
fn it_learns_and_its_export_translates_as_its_checkpoint_does() {
    let folder = tempfile::tempdir().unwrap();
    let log = run(&folder, &format!("{TRAIN} --cpu --optimizer lion --lr 0.005 --max-update 150"))
        .unwrap();
    let losses = series(&log, "valid_loss");
    assert!(losses[losses.len() - 1] < 0.6 * losses[0], "{losses:?}");

    let checkpoint = "checkpoints/checkpoint_last.safetensors";
    run(&folder, &format!("export {checkpoint} --out gru.safetensors")).unwrap();
    assert!(
        run(&folder, "inspect gru.safetensors").unwrap().contains("model: gru for gru_translation")
    );
    let validation =
        run(&folder, "validate DATA --cpu --path gru.safetensors --log-format json").unwrap();
    assert_eq!(series(&validation, "valid_loss").last(), losses.last());
    let [exported, trained] = ["gru.safetensors", checkpoint]
        .map(|model| run(&folder, &format!("generate DATA --cpu --path {model}")).unwrap());
    assert!(exported.contains("BLEU4") && exported == trained);
}

/// The scores of each hypothesis's tokens in the output of `generate`, in bits.
fn token_scores(output: &str) -> Vec<f64> {
    let lines = output.lines().filter(|line| line.starts_with("P-"));
    let scores = lines.flat_map(|line| line.split_whitespace().skip(1));
    scores.map(|score| score.parse().unwrap()).collect()
}

#[test]
fn search_scores_a_reference_as_training_does() {
    let folder = tempfile::tempdir().unwrap();
    let log = run(&folder, &format!("{TRAIN} --cpu --lr 0.01 --max-update 20")).unwrap();
    let line = "generate DATA --cpu --path checkpoints/checkpoint_last.safetensors --gen-subset valid --prefix-size 99 --beam 3";
    let scores = token_scores(&run(&folder, line).unwrap());
    let loss = -scores.iter().sum::<f64>() / scores.len() as f64;
    let validated = *series(&log, "valid_loss").last().unwrap();
    assert!((loss - validated).abs() < 0.001, "{loss} {validated}");
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn on_the_gpu_it_follows_the_cpu_resumes_and_translates() {
    let folder = tempfile::tempdir().unwrap();
    let line = format!("{TRAIN} --lr 0.01 --max-tokens 60 --max-update 4");
    let [cpu, gpu] = ["--cpu --no-save", "--save-dir gpu"]
        .map(|flags| series(&run(&folder, &format!("{line} {flags}")).unwrap(), "loss"));
    assert!(cpu.len() == 4 && gpu.len() == 4);
    assert!(cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 0.002), "{cpu:?} {gpu:?}");

    let line = "generate DATA --path gpu/checkpoint_last.safetensors --prefix-size 99 --beam 2";
    let [cpu, gpu] = [format!("{line} --cpu"), line.to_owned()]
        .map(|line| token_scores(&run(&folder, &line).unwrap()));
    assert!(!cpu.is_empty() && cpu.len() == gpu.len());
    assert!(cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 0.001));

    assert_resumes("--lr 0.003 --optimizer lion --max-tokens 60 --disable-validation", "momentum");
}
