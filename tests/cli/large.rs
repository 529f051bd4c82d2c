//! Corpora and models at the limits of indexes and of memory.

#![cfg(unix)]

use std::os::unix::fs::FileExt;

use crate::support::{LAST, Sandbox, TINY, assert_close};

/// Puts two huge sentences at the start of a language's training data, as holes in a sparse file.
/// The offsets wrap at 32 bits, as fairseq's do under NumPy 2. The first id is not in the dictionary,
/// so a run that reads it fails.
fn prepend_holes(sandbox: &Sandbox, language: &str, lengths: [i32; 2]) {
    let name = format!("joined/train.en-de.{language}");
    let index = sandbox.read(&format!("{name}.idx"));
    let ids = sandbox.read(&format!("{name}.bin"));
    let old = index[26..][..4 * 152].as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
    let all: Vec<i32> = lengths.into_iter().chain(old).collect();
    let offsets = all.iter().scan(0i32, |end, &length| {
        Some(std::mem::replace(end, end.wrapping_add(length.wrapping_mul(2))))
    });
    let mut new = [&index[..18], &(all.len() as u64).to_le_bytes()].concat();
    new.extend(
        all.iter()
            .flat_map(|length| length.to_le_bytes())
            .chain(offsets.flat_map(|offset| i64::from(offset).to_le_bytes())),
    );
    sandbox.write(&format!("{name}.idx"), new);
    let file = std::fs::File::create(sandbox.path(&format!("{name}.bin"))).unwrap();
    file.write_all_at(&[0xFF; 2], 0).unwrap();
    file.write_all_at(&ids, lengths.iter().map(|&length| 2 * length as u64).sum()).unwrap();
}

#[test]
fn a_corpus_past_four_gibibytes_with_wrapped_offsets_trains_as_the_small_one() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --dropout 0 --attention-dropout 0 --activation-dropout 0 --max-tokens 9000 --required-batch-size-multiple 1 --max-update 2 --no-save"
    );
    let small = sandbox.run(&line);
    prepend_holes(&sandbox, "en", [i32::MAX, 1 << 29]);
    prepend_holes(&sandbox, "de", [i32::MAX, i32::MAX]);
    let large = sandbox.run(&line);
    assert_eq!(large.stderr.matches("overflowed 32 bits").count(), 1);
    assert!(large.stderr.contains("skipping 2 of 154 pairs"));
    assert_eq!(
        [large.series("train_loss"), large.series("train_wpb")],
        [small.series("train_loss"), small.series("train_wpb")]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_that_cannot_fit_is_refused_with_its_parts() {
    let sandbox = Sandbox::new();
    let words: String = (0..300_000).map(|word| format!("w{word} 1\n")).collect();
    sandbox.write("joined/dict.en.txt", sandbox.text("joined/dict.en.txt") + &words);
    let line = "train joined --max-tokens 100 --encoder-layers 1 --decoder-layers 1";
    sandbox.refuse(
        &format!("{line} --encoder-embed-dim 262144"),
        &["parameters and needs", "the decoder"],
    );
    sandbox.limited("-v 2000000", line).refused(&[
        "`ulimit -v` leaves",
        "the embeddings and the output layer 2.5 GB",
        "300048 symbols",
        "subwords",
    ]);
    assert!(!sandbox.path("checkpoints").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_batch_too_large_for_the_host_runs_in_micro_batches() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --encoder-ffn-embed-dim 30000 --encoder-layers 1 --max-tokens 9000 --max-update 2 --no-save --disable-validation"
    );
    let whole = sandbox.run(&line);
    let cut = sandbox.limited("-d 250000", &line).succeeded();
    assert_eq!(cut.stderr.matches("run in micro-batches").count(), 1);
    for key in ["train_loss", "train_gnorm", "train_wpb"] {
        assert_close(&cut.series(key), &whole.series(key), 0.0015, key);
    }
    sandbox.write("long.en", "the ".repeat(1000));
    sandbox.write("long.de", "der ".repeat(1000));
    sandbox.run("preprocess -s en -t de --trainpref long --joined-dictionary --srcdict joined/dict.en.txt --destdir joined");
    sandbox.limited("-d 250000", &line).refused(&[
        "example 1 of train does not fit even alone",
        "1001 tokens",
        "--checkpoint-activations",
    ]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_resumed_run_cuts_its_micro_batches_as_the_first_did() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --encoder-ffn-embed-dim 30000 --encoder-layers 1 --max-tokens 9000 --disable-validation --no-epoch-checkpoints"
    );
    sandbox.limited("-d 250000", &format!("{line} --max-update 1")).succeeded();
    std::fs::create_dir(sandbox.path("roomy")).unwrap();
    std::fs::copy(sandbox.path(LAST), sandbox.path("roomy/checkpoint_last.safetensors")).unwrap();
    sandbox.limited("-d 300000", &format!("{line} --max-update 2")).succeeded();
    let roomy = sandbox.run(&format!("{line} --max-update 2 --save-dir roomy"));
    assert!(roomy.stderr.contains("run in micro-batches"));
    assert!(sandbox.tensors(LAST) == sandbox.tensors("roomy/checkpoint_last.safetensors"));
}

#[test]
fn doctor_tries_the_cpu() {
    assert!(
        Sandbox::new()
            .run("doctor --time-kernels 32")
            .stdout
            .contains("threads: dropout and a GEMM are right")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn any_command_that_runs_out_of_memory_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("long.en", "word ".repeat(6_000_000));
    sandbox.write("long.mid", crate::midi::tune(0, 1000, false).repeat(1000));
    for line in [
        "score --sys long.en --ref long.en --sacrebleu",
        "tokenizer train long.en --out model",
        "preprocess --only-source -s en --trainpref long",
        "translate models/post.pt --data joined --input long.en",
        "midi tokens long.mid",
    ] {
        sandbox.limited("-d 15000", line).refused(&["memory"]);
    }
}
