//! What only the CUDA simulator can show: faults of drivers, cards and memory, and exact counts.

#![cfg(unix)]

use serde_json::Value;

use crate::ranks::assert_same_numbers;
use crate::support::{Run, Sandbox, TINY};

/// Runs a line that may start with settings of the environment.
fn simulate(sandbox: &Sandbox, line: &str) -> Run {
    let (settings, words): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|word| word.starts_with("CUDA"));
    Run::of(
        sandbox.command(words).envs(settings.iter().filter_map(|setting| setting.split_once('='))),
        "",
    )
}

fn counters(sandbox: &Sandbox, line: &str) -> Value {
    simulate(sandbox, &format!("CUDASIM_STATS=counters.json {line}")).succeeded();
    serde_json::from_str(&sandbox.text("counters.json")).unwrap()
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn each_fault_of_a_device_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    for (settings, cause) in [
        ("CUDASIM_DEVICES=1 CUDA_VISIBLE_DEVICES=7", "CUDA_VISIBLE_DEVICES=7"),
        ("CUDASIM_DEVICES=0", "finds no GPU"),
        ("CUDASIM_DRIVER=12080", "supports CUDA 12.8, but this build needs 13.0"),
        ("CUDASIM_COMPUTE_CAP=75 --bf16", "Ampere"),
        ("CUDASIM_COMPUTE_CAP=75 --fp16", "CUDA_COMPUTE_CAP=75"),
        ("--device-id 5", "GPU 5"),
    ] {
        simulate(&sandbox, &format!("train joined {TINY} --max-update 1 {settings}"))
            .refused(&[cause, "--cpu"]);
    }
    simulate(&sandbox, "CUDASIM_MEMORY=100M train joined --max-tokens 100")
        .refused(&["the GPU has free", "the decoder 403.6 MB"]);
    simulate(&sandbox, &format!("train joined {TINY} --distributed-world-size 9")).refused(&["9 "]);
    assert!(!sandbox.path("checkpoints").exists());

    let report = simulate(&sandbox, "CUDASIM_DEVICES=2 doctor").succeeded().stdout;
    assert!(
        report.contains("driver: up to CUDA 13.0")
            && report.contains("GPU 1: ")
            && report.matches("are right").count() == 7,
        "{report}"
    );
    assert_eq!(simulate(&sandbox, "CUDASIM_DRIVER=12080 doctor").code, Some(1));
}

const WIDE: &str = "--encoder-ffn-embed-dim 512 --max-tokens 600 --max-update 3 --log-interval 1 --no-save --lr 0.003";

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_gpu_that_runs_out_of_memory_makes_the_same_updates_in_micro_batches() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} {WIDE}");
    let whole = simulate(&sandbox, &line).succeeded();
    for memory in ["1300K", "3M"] {
        let cut = simulate(&sandbox, &format!("CUDASIM_MEMORY={memory} {line}")).succeeded();
        assert_eq!(cut.stderr.matches("run in micro-batches").count(), 1);
        assert_same_numbers(&cut, &whole);
    }
    simulate(&sandbox, &format!("CUDASIM_MEMORY=1000K {line}")).refused(&[
        "does not fit even alone",
        "tokens need",
        "the GPU has free 1.0 MB",
    ]);
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn recomputing_activations_takes_less_memory() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} {WIDE} --max-update 1 --max-tokens 300 --encoder-layers 6 --disable-validation"
    );
    let [kept, recomputed] =
        ["", "--checkpoint-activations"].map(|flag| counters(&sandbox, &format!("{line} {flag}")));
    let [kept, recomputed] =
        [kept, recomputed].map(|counters| counters["peak_device_bytes"].as_f64().unwrap());
    assert!(recomputed < 0.7 * kept, "{recomputed} of {kept}");
}

/// Runs `line` with each of two endings, and gives the increase in each of the simulator's counters.
fn difference(sandbox: &Sandbox, line: &str, ends: [&str; 2]) -> impl Fn(&str) -> u64 + use<> {
    let [first, second] = ends.map(|end| counters(sandbox, &format!("{line} {end}")));
    assert_eq!(second["streams_used"], 1);
    assert!(
        second["kernels"].as_object().unwrap().values().all(|kernel| kernel["spill_bytes"] == 0),
        "{second}"
    );
    move |key| second[key].as_u64().unwrap() - first[key].as_u64().unwrap()
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn an_update_of_twelve_layers_has_few_launches_and_one_sync() {
    let line = "train joined --bf16 --encoder-embed-dim 64 --encoder-ffn-embed-dim 64 --encoder-attention-heads 1 --decoder-attention-heads 2 \
        --attention-dropout 0.1 --activation-dropout 0.1 --clip-norm 1 --batch-size 2 --lr 1e-4 --no-save --disable-validation --max-update";
    let count = difference(&Sandbox::new(), line, ["1", "2"]);
    assert!(count("kernel_launches") + count("gemm_calls") <= 500 && count("kernel_mma_flops") > 0);
    assert_eq!(["host_syncs", "htod_copies"].map(count), [1, 1]);
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_step_of_beam_search_syncs_with_the_host_once() {
    let count = difference(
        &Sandbox::new(),
        "generate joined --bf16 --path models/post.pt --required-batch-size-multiple 1 --max-len-b",
        ["3", "4"],
    );
    assert_eq!(["host_syncs", "htod_copies", "dtod_copies"].map(count), [1, 2, 0]);
}
