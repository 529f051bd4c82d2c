//! What an update and a step of search ask of the GPU. docs/gpu.md lists these counts.

use serde_json::Value;

use super::counters;
use crate::musicbert::{TINY_BERT, with_binarized_songs};
use crate::support::Sandbox;

/// The simulator's counters for a shorter run and a longer one.
struct Increase([Value; 2]);

impl Increase {
    fn of(sandbox: &Sandbox, line: &str, ends: [&str; 2]) -> Self {
        let both = ends.map(|end| counters(sandbox, &format!("{line} {end}")));
        assert_eq!(both[1]["streams_used"], 1);
        let mut kernels = both[1]["kernels"].as_object().unwrap().values();
        assert!(kernels.all(|kernel| kernel["spill_bytes"] == 0), "{}", both[1]);
        Self(both)
    }

    fn by(&self, counter: impl Fn(&Value) -> Option<u64>) -> u64 {
        counter(&self.0[1]).unwrap() - counter(&self.0[0]).unwrap()
    }

    fn total(&self, key: &str) -> u64 {
        self.by(|counters| counters[key].as_u64())
    }

    fn of_kernel(&self, name: &str, key: &str) -> u64 {
        self.by(|counters| {
            counters["kernels"].get(name).map_or(Some(0), |kernel| kernel[key].as_u64())
        })
    }

    fn launches(&self, name: &str) -> u64 {
        self.of_kernel(name, "launches")
    }

    fn calls(&self) -> u64 {
        self.total("kernel_launches") + self.total("gemm_calls")
    }
}

const TWELVE_LAYERS: &str = "--bf16 --encoder-embed-dim 64 --encoder-ffn-embed-dim 64 --encoder-attention-heads 1 \
    --decoder-attention-heads 2 --attention-dropout 0.1 --activation-dropout 0.1 --clip-norm 1 --lr 1e-4 --no-save \
    --disable-validation --batch-size 2 --update-freq 8";

#[test]
#[ignore = "needs the CUDA simulator"]
fn an_update_of_eight_batches_costs_the_calls_of_one() {
    let line = format!("train joined {TWELVE_LAYERS} --max-update");
    let update = Increase::of(&Sandbox::new(), &line, ["1", "2"]);
    assert!(update.calls() <= 330, "{}", update.calls());
    assert_eq!(["host_syncs", "htod_copies"].map(|key| update.total(key)), [1, 1]);
    assert_eq!(
        ["attend_short", "attend_short_backward", "add_bias"].map(|name| update.launches(name)),
        [18, 18, 0]
    );
    assert!(update.launches("column_partials") + update.launches("add_partials") < 7);
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn long_sentences_among_the_short_keep_an_update_within_380_calls() {
    let sandbox = Sandbox::new();
    let sentence = |number: usize| if number.is_multiple_of(16) { "a b c ".repeat(23) } else { "c a".to_owned() } + "\n";
    for language in ["x", "y"] {
        sandbox.write(&format!("mixed.{language}"), (0..16).map(sentence).collect::<String>());
    }
    sandbox.run("preprocess -s x -t y --trainpref mixed --destdir mixed");
    let update =
        Increase::of(&sandbox, &format!("train mixed {TWELVE_LAYERS} --max-update"), ["1", "2"]);
    assert_eq!(["attend_short", "attend_long"].map(|name| update.launches(name)), [18, 18]);
    assert!(update.calls() <= 380, "{}", update.calls());
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn musicbert_has_two_uploads_and_one_loss_that_reads_its_logits_once() {
    let sandbox = with_binarized_songs();
    for data in ["bin", "songs"] {
        let line = format!(
            "train {data} {TINY_BERT} --bf16 --batch-size 2 --no-save --disable-validation --max-update"
        );
        let update = Increase::of(&sandbox, &line, ["1", "2"]);
        assert_eq!(
            [
                update.total("htod_copies"),
                update.total("host_syncs"),
                update.launches("cross_entropy")
            ],
            [2, 1, 1]
        );
        let [read, written] =
            ["bytes_read", "bytes_written"].map(|key| update.of_kernel("cross_entropy", key));
        // Each thread also reads its row's target and classes.
        assert!(
            written > 0 && read < written * 12 / 10,
            "{read} bytes are read, and {written} written"
        );
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_step_of_search_syncs_with_the_host_once_and_downloads_few_scores() {
    let sandbox = Sandbox::new();
    let line =
        "generate joined --bf16 --path models/post.pt --required-batch-size-multiple 1 --min-len 3";
    let downloads = ["--beam 1", "--beam 1 --sampling", "--beam 1 --sampling --sampling-topp 0.9"]
        .map(|flags| {
            let step = Increase::of(&sandbox, &format!("{line} {flags} --max-len-b"), ["3", "4"]);
            assert_eq!(
                ["host_syncs", "htod_copies", "dtod_copies"].map(|key| step.total(key)),
                [1, 2, 0]
            );
            step.total("dtoh_bytes")
        });
    let sentences = sandbox.run(&format!("{line} --beam 1")).texts("H-").len() as u64;
    // A score and a token for each.
    assert!(
        downloads[1].max(downloads[2]) <= 8 * sentences,
        "{downloads:?} for {sentences} sentences"
    );
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn doctor_times_each_kernel_beside_the_drivers_own_copy() {
    let all = counters(&Sandbox::new(), "CUDASIM_RACES=0 doctor --time-kernels 32");
    let kernels = all["kernels"].as_object().unwrap();
    assert!(
        kernels.keys().all(|name| !name.contains("copy2d"))
            && all["dtod_copies"].as_u64() > Some(0)
    );
    for name in [
        "attend_short_backward",
        "attend_long_backward_for_keys",
        "cross_entropy",
        "rank",
        "sample",
    ] {
        assert!(kernels.contains_key(name), "{name} is not timed");
    }
}
