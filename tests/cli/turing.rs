//! One build, made for compute capability 7.5, on the simulator's older and newer cards.

#![cfg(unix)]

use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::simulator::{counters, simulate};
use crate::support::{LAST, TINY, assert_close};

#[test]
#[ignore = "needs the CUDA simulator, and a build with CUDA_COMPUTE_CAP=75"]
fn it_runs_f16_on_its_own_card_and_bf16_on_the_tensor_cores_of_a_later_one() {
    let sandbox = with_songs();
    assert!(
        simulate(&sandbox, "doctor").stdout.contains("build: CUDA 13.0, compute capability 7.5")
    );
    for model in [format!("joined {TINY}"), format!("songs {TINY_BERT}")] {
        let line = format!(
            "train {model} --encoder-embed-dim 64 --encoder-attention-heads 2 --batch-size 2 --lr 0.001 \
             --max-update 2 --max-valid-steps 0 --log-interval 1 --fp16-init-scale 8 --no-save"
        );
        let cpu = sandbox.run(&line);
        for (card, tolerance, has_tensor_cores) in [
            ("CUDASIM_COMPUTE_CAP=75 --fp16", 0.02, false),
            ("CUDASIM_COMPUTE_CAP=90 --bf16", 0.05, true),
        ] {
            let line = format!("{line} {card}");
            assert_close(
                &simulate(&sandbox, &line).succeeded().series("loss"),
                &cpu.series("loss"),
                tolerance,
                card,
            );
            assert_eq!(counters(&sandbox, &line)["kernel_mma_flops"] != 0, has_tensor_cores);
        }
    }
}

/// In such a build candle has no bf16 kernels, so any use of one fails.
#[test]
#[ignore = "needs the CUDA simulator, and a build with CUDA_COMPUTE_CAP=75"]
fn every_command_takes_bf16_on_a_later_card() {
    let sandbox = with_songs();
    sandbox.write("in.txt", "a wombat\n");
    let translation = "joined --path models/post.pt --input in.txt --unkpen=-9";
    let short = "--batch-size 2 --max-update 1 --max-valid-steps 0";
    let song = "songs/waltz/0.mid";
    for line in [
        // It goes on until its cache has to grow.
        format!("interactive {translation} --beam 1 --min-len 34 --max-len-b 34 --replace-unk"),
        format!(
            "train joined {TINY} {short} --eval-bleu --eval-bleu-args {{\"max_len_b\":3}} --checkpoint-activations --no-save"
        ),
        format!("train songs {TINY_BERT} {short}"),
        format!("embed --path {LAST} {song} --out vectors.safetensors"),
        format!("fill --path {LAST} {song} --bars 2 --out filled.mid"),
        format!("train songs {TINY_BERT} {short} --task sentence_prediction --save-dir tuned"),
        format!("classify --path tuned/checkpoint_last.safetensors {song}"),
    ] {
        simulate(&sandbox, &format!("CUDASIM_COMPUTE_CAP=90 {line} --bf16")).succeeded();
    }
}
