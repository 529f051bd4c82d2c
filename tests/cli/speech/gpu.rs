//! The GPU beside the CPU.

use super::{LIPS, SOUNDS};
use crate::gpu::{assert_same_losses, on_gpu, precisions};
use crate::ranks::last;
use crate::support::{LAST, Run, Sandbox, assert_close};

fn assert_follows_the_cpu(model: &str, clip: &str) {
    let sandbox = Sandbox::with_speech();
    let line = format!("train {model} --log-interval 1 --max-valid-steps 0");
    let cpu = sandbox.run(&line);
    for (flag, tolerance) in precisions("--fp16 --fp16-init-scale 1") {
        let gpu = on_gpu(&sandbox, &format!("{line} --save-dir unused --no-save {flag}"));
        assert_same_losses(&gpu, &cpu, tolerance, flag);
        assert_close(&[gpu.series("gnorm")[0] / cpu.series("gnorm")[0]], &[1.0], tolerance, flag);
    }
    let embed = format!("embed --path {LAST} {clip} --frames --out");
    sandbox.run(&format!("{embed} cpu"));
    Run::of(&mut sandbox.command(format!("{embed} gpu").split_whitespace()), "").succeeded();
    assert_close(
        &sandbox.tensors("gpu")["features"],
        &sandbox.tensors("cpu")["features"],
        1e-4,
        "features",
    );
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn hubert_follows_the_cpu() {
    assert_follows_the_cpu(
        &format!("{SOUNDS} --lr 0.002 --max-update 3"),
        "--audio speech/clips/valid0.wav",
    );
}

#[test]
#[ignore = "needs the cuda feature, and is slow on the simulator"]
fn slow_so_do_a_large_hubert_and_av_hubert() {
    let large = "--pad-audio --extractor-mode layer_norm --conv-bias --layer-norm-first --mask-channel-prob 0.3 --mask-channel-length 2";
    assert_follows_the_cpu(
        &format!("{SOUNDS} {large} --lr 0.002 --max-update 3"),
        "--audio speech/clips/valid0.wav",
    );
    let both = "--audio speech/clips/valid0.wav --video speech/clips/valid0.mp4";
    assert_follows_the_cpu(&format!("{LIPS} --lr 0.00001 --max-update 2"), both);
}

#[test]
#[ignore = "needs the cuda feature, and is slow on the simulator"]
fn slow_half_precision_resumes_to_the_same_bits() {
    let sandbox = Sandbox::with_speech();
    let line = format!("train {SOUNDS} --fp16 --validate-interval-updates 2 --max-update");
    for (updates, folder) in [(4, "whole"), (2, "parts"), (4, "parts")] {
        on_gpu(&sandbox, &format!("{line} {updates} --save-dir {folder}"));
    }
    assert!(last(&sandbox, "whole") == last(&sandbox, "parts"));
}
