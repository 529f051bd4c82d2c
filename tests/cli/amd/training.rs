//! Runs on the mock. `.ci/slow amd` also runs every GPU test there.

use super::{on_mock, train};
use crate::gpu::{assert_same_losses, on_gpu};
use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::ranks::assert_same_numbers;
use crate::simulator::{counters, simulate};
use crate::speech::SOUNDS;
use crate::stopping::assert_survives;
use crate::support::{Sandbox, TINY, assert_close};

const NOTICE: &str = "AMD support is experimental";

#[test]
#[ignore = "needs the mock of ROCm"]
fn each_family_follows_the_cpu() {
    let translation = format!("joined {TINY} --batch-size 2");
    let genres = format!("songs {TINY_BERT} --task sentence_prediction --batch-size 2");
    for (sandbox, model, flag, tolerance) in [
        (Sandbox::new(), &*translation, "--fp16 --fp16-init-scale 8", 0.02),
        (with_songs(), &genres, "--bf16", 0.05),
        (Sandbox::with_speech(), SOUNDS, "", 0.002),
    ] {
        let sandbox = on_mock(sandbox);
        let line =
            format!("train {model} --max-update 2 --log-interval 1 --max-valid-steps 0 --no-save");
        let gpu = on_gpu(&sandbox, &format!("{line} {flag}"));
        assert_eq!(gpu.stderr.matches(NOTICE).count(), 1, "{}", gpu.stderr);
        assert_eq!(gpu.stderr.contains("an MI200's f16"), flag.contains("--fp16"));
        let cpu = sandbox.run(&line);
        assert!(!cpu.stderr.contains("AMD"), "{}", cpu.stderr);
        assert_same_losses(&gpu, &cpu, tolerance, flag);
    }
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn search_gives_the_cpus_translations() {
    let sandbox = on_mock(Sandbox::new());
    let line = "generate joined --path models/post.pt --beam 2 --max-len-b 6";
    assert_eq!(on_gpu(&sandbox, line).texts("H-"), sandbox.run(line).texts("H-"));
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn a_killed_run_resumes_to_the_same_bits() {
    let line =
        format!("train joined --fp16 {TINY} --max-valid-steps 0 --batch-size 2 --encoder-layers 1");
    assert_survives(&on_mock(Sandbox::new()), &line, &["KILL"], 2);
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn two_cards_that_start_with_no_cache_equal_gradient_accumulation() {
    let sandbox = on_mock(Sandbox::new());
    let line = format!(
        "train joined {TINY} --batch-size 2 --max-update 2 --log-interval 1 --max-valid-steps 0 --no-save"
    );
    // The simulator's cards are alike, and the mock gives each its target.
    let cards = "CUDASIM_DEVICES=2 MOCK_TARGETS=gfx906,gfx90a --distributed-world-size 2";
    let two = simulate(&sandbox, &format!("{line} {cards}")).succeeded();
    assert!(two.stderr.contains("on each of 2 ranks"), "{}", two.stderr);
    assert_eq!(two.stderr.matches(NOTICE).count(), 1, "{}", two.stderr);
    assert_same_numbers(&two, &sandbox.run(&format!("{line} --update-freq 2")));
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn a_full_card_makes_the_same_updates_in_micro_batches() {
    let sandbox = on_mock(Sandbox::new());
    let line = format!(
        "train joined {TINY} --encoder-ffn-embed-dim 2048 --max-tokens 600 --max-update 1 --log-interval 1 --disable-validation --no-save"
    );
    let cut = simulate(&sandbox, &format!("CUDASIM_MEMORY=9M {line}")).succeeded();
    assert!(cut.stderr.contains("run in micro-batches"), "{}", cut.stderr);
    let whole = sandbox.run(&line);
    for key in ["loss", "gnorm"] {
        assert_close(&cut.series(key), &whole.series(key), 0.0015, key);
    }
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn later_updates_take_no_memory_from_the_card_and_no_tensor_cores() {
    let sandbox = on_mock(Sandbox::new());
    let line =
        train("--fp16 --fp16-init-scale 8 --encoder-embed-dim 64 --encoder-attention-heads 2");
    let [few, more] =
        [1, 4].map(|updates| counters(&sandbox, &format!("{line} --max-update {updates}")));
    assert!(few["allocations"].as_u64().unwrap() > 0);
    assert_eq!(few["allocations"], more["allocations"]);
    assert_eq!(more["kernel_mma_flops"], 0);
}
