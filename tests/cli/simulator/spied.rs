//! What the driver and cuBLAS are asked, seen through spy.c.

use std::process::Command;

use super::simulate;
use crate::musicbert::{TINY_BERT, with_binarized_songs};
use crate::ranks::last;
use crate::support::{Run, Sandbox, TINY};

/// Returns what runs a line with the spy in front of both libraries. Its cuBLAS cannot be destroyed,
/// so a run that tried would panic.
fn spied(sandbox: &Sandbox) -> impl Fn(&str) -> Run {
    sandbox.write("spy.c", include_str!("spy.c"));
    for name in ["libcuda.so.1", "libcublas.so.13"] {
        let line = format!("-shared -fPIC spy.c -o {name} -Wl,--no-as-needed -lcuda -lcublas -ldl");
        assert!(
            Command::new("cc")
                .args(line.split(' '))
                .current_dir(sandbox.path(""))
                .status()
                .unwrap()
                .success()
        );
    }
    |line| simulate(sandbox, &format!("FERROSEQ_CUDA_PATH={} {line}", sandbox.path("").display()))
}

fn told(run: &Run, event: &str) -> usize {
    run.stderr.matches(&format!("spy: {event}\n")).count()
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn cublas_sums_in_f32_and_has_the_workspace_advised_for_the_card() {
    let sandbox = Sandbox::new();
    let run = spied(&sandbox);
    // 16 is CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, and 3 CUBLAS_TF32_TENSOR_OP_MATH.
    for (flags, mode, mebibytes) in
        [("CUDASIM_COMPUTE_CAP=90 --bf16", 16, 32), ("CUDASIM_COMPUTE_CAP=86 --tf32", 3, 4)]
    {
        let run = run(&format!("validate joined --path models/post.pt {flags}")).succeeded();
        assert_eq!(
            [format!("math mode {mode}"), format!("workspace of {mebibytes} MiB")]
                .map(|event| told(&run, &event)),
            [1, 1]
        );
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn an_update_uploads_nothing_from_pageable_memory() {
    let sandbox = with_binarized_songs();
    let run = spied(&sandbox);
    for model in [format!("joined {TINY}"), format!("bin {TINY_BERT}")] {
        let line = format!(
            "train {model} --bf16 --batch-size 2 --no-save --disable-validation --max-update"
        );
        let [one, two] = [1, 2].map(|updates| run(&format!("{line} {updates}")).succeeded());
        assert_eq!(told(&two, "pageable upload"), told(&one, "pageable upload"));
        assert!(told(&two, "pinned upload") > told(&one, "pinned upload"));
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn an_odd_vocabulary_gives_no_odd_gemm() {
    let sandbox = with_binarized_songs();
    let run = spied(&sandbox);
    sandbox.write("odd.x", "a b c\nb a\n");
    sandbox.write("odd.y", "c a\nb b a\n");
    sandbox.run("preprocess -s x -t y --trainpref odd --testpref odd --joined-dictionary --padding-factor 1 --destdir odd");
    for line in [
        format!(
            "train bin {TINY_BERT} --batch-size 2 --max-update 1 --no-save --disable-validation"
        ),
        format!("train odd {TINY} --max-update 1 --disable-validation"),
        "generate odd --path checkpoints/checkpoint_last.safetensors --max-len-b 3".to_owned(),
    ] {
        let run = run(&format!("FERROSEQ_NO_CUBLASLT=1 {line} --bf16")).succeeded();
        assert!(told(&run, "odd GEMM") == 0 && told(&run, "aligned GEMM") > 0, "{line}");
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_kernel_that_finds_no_memory_to_load_costs_one_try_and_no_bit() {
    let sandbox = Sandbox::new();
    let run = spied(&sandbox);
    let line = format!("train joined {TINY} --batch-size 1 --max-update 2 --max-valid-steps 0");
    let whole = run(&format!("CUDASIM_MEMORY=100M {line} --save-dir whole")).succeeded();
    assert_eq!(told(&whole, "trim"), 0);
    // The first is in the last update, and the second in the validation.
    let [failing, _] = [40, 3].map(|from_the_end| {
        let failing =
            format!("SPY_FAILING_GEMM={} {line}", told(&whole, "aligned GEMM") - from_the_end);
        let again =
            run(&format!("CUDASIM_MEMORY=100M {failing} --save-dir {from_the_end}")).succeeded();
        assert_eq!(told(&again, "trim"), 1);
        assert!(last(&sandbox, &from_the_end.to_string()) == last(&sandbox, "whole"));
        failing
    });
    // On a card with room to spare, the fault is another.
    let failed = run(&format!("{failing} --no-save"));
    assert!(
        failed.code == Some(1) && failed.stderr.contains("EXECUTION_FAILED"),
        "{}",
        failed.stderr
    );
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn the_pools_idle_memory_counts_as_free() {
    let sandbox = Sandbox::new();
    spied(&sandbox)("CUDASIM_MEMORY=100M SPY_IDLE=60000000 train joined --max-tokens 100")
        .refused(&["the GPU has free 104.4 MB"]);
}
