//! A GPU that is too small.

use super::{counters, simulate};
use crate::ranks::{assert_same_numbers, last};
use crate::support::{Sandbox, TINY};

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
        "CUDASIM_MEMORY=32M train joined {TINY} {WIDE} --max-update 1 --max-tokens 300 --encoder-layers 6 --disable-validation"
    );
    let [kept, recomputed] =
        ["", "--checkpoint-activations"].map(|flag| counters(&sandbox, &format!("{line} {flag}")));
    let [kept, recomputed] =
        [kept, recomputed].map(|counters| counters["peak_device_bytes"].as_f64().unwrap());
    assert!(recomputed < 0.7 * kept, "{recomputed} of {kept}");
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn the_trial_leaves_room_for_kernels_that_load_later() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} {WIDE} --max-update 1");
    let needed = counters(&sandbox, &format!("CUDASIM_MEMORY=8M {line}"))["peak_device_bytes"]
        .as_u64()
        .unwrap();
    // So small a card holds a sixteenth back.
    for (spare, is_cut) in [(needed / 50, true), (needed / 8, false)] {
        let run =
            simulate(&sandbox, &format!("CUDASIM_MEMORY={} {line}", needed + spare)).succeeded();
        assert_eq!(
            run.stderr.contains("run in micro-batches"),
            is_cut,
            "with {spare} bytes to spare"
        );
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_resumed_run_joins_the_batches_that_the_smaller_gpu_did() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --encoder-ffn-embed-dim 512 --max-tokens 100 --update-freq 8 --disable-validation"
    );
    let train = |more: &str| simulate(&sandbox, &format!("{line} {more}")).succeeded();
    let small = train("CUDASIM_MEMORY=3M --max-update 2 --save-dir small");
    assert!(small.stderr.contains("memory limits how many"), "{}", small.stderr);
    train("--max-update 2 --save-dir large");
    train("CUDASIM_MEMORY=3M --max-update 1 --save-dir moved");
    train("--max-update 2 --save-dir moved");
    assert!(last(&sandbox, "moved") == last(&sandbox, "small"));
    assert!(last(&sandbox, "large") != last(&sandbox, "small"));
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_gpu_with_room_for_one_batch_cuts_none_when_two_do_not_fit() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} {WIDE} --max-update 1 --disable-validation");
    let needed = counters(&sandbox, &format!("CUDASIM_MEMORY=8M {line}"))["peak_device_bytes"]
        .as_u64()
        .unwrap();
    let run = simulate(
        &sandbox,
        &format!("CUDASIM_MEMORY={} {line} --update-freq 2", needed + needed / 8),
    )
    .succeeded();
    assert!(
        run.stderr.contains("memory limits how many") && !run.stderr.contains("micro-batches"),
        "{}",
        run.stderr
    );
}
