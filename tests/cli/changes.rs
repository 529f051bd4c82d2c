//! Resuming with other flags or other data.

use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Sandbox, TINY};

#[test]
fn what_may_change_is_listed_and_the_epoch_keeps_its_place() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --batch-size 8 --required-batch-size-multiple 1 --log-interval 1"
    );
    sandbox.run(&format!("{line} --max-update 10"));
    let run = sandbox.run(&format!("{line} --max-epoch 1 --batch-size 4 --dropout 0.2"));
    assert!(run.stderr.contains("batch_size: 8 -> 4; dropout: 0.1 -> 0.2"), "{}", run.stderr);
    assert_eq!(run.series("bsz").iter().sum::<f64>(), 152.0 - 80.0);

    sandbox.run("preprocess -s en -t de --trainpref text/valid --joined-dictionary --srcdict joined/dict.en.txt --destdir joined");
    assert!(
        sandbox.run(&format!("{line} --max-epoch 2")).stderr.contains("train_data: \"152 pairs")
    );
}

#[test]
fn what_would_give_the_weights_another_meaning_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    let before = sandbox.read(LAST);
    for (flags, change) in [
        ("--encoder-attention-heads 4", "encoder_attention_heads: 2 -> 4"),
        ("--activation-fn gelu", "activation_fn"),
        ("-s de -t en", "source_lang"),
        ("--decoder-layers 2", "decoder_layers: 1 -> 2"),
    ] {
        sandbox.refuse(
            &format!("train joined {TINY} --max-update 2 {flags}"),
            &[LAST, change, "another --save-dir"],
        );
    }
    assert!(sandbox.read(LAST) == before);
}

#[test]
fn a_newer_format_is_refused() {
    let sandbox = Sandbox::new();
    let mut bytes = sandbox.read("format/v1-checkpoint.safetensors");
    let key = b"\"ferroseq_format\":\"";
    let version = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len();
    bytes[version] = b'9';
    sandbox.write("new.safetensors", bytes);
    sandbox.refuse(
        &format!("train joined {TINY} --restore-file new.safetensors"),
        &["new.safetensors", "version 9", "update ferroseq"],
    );
}

#[test]
fn recomputing_activations_changes_no_bit() {
    let sandbox = with_songs();
    let pre = "--encoder-normalize-before --decoder-normalize-before --activation-fn gelu";
    for (index, flags) in [
        format!("joined {TINY} --decoder-layers 2"),
        format!("joined {TINY} {pre}"),
        format!("songs {TINY_BERT} --encoder-layers 2"),
    ]
    .iter()
    .enumerate()
    {
        let [kept, recomputed] = ["", "--checkpoint-activations"].map(|flag| {
            sandbox.run(&format!("train {flags} --max-update 4 --save-dir {index}{flag} {flag}"));
            sandbox.tensors(&format!("{index}{flag}/checkpoint_last.safetensors"))
        });
        assert!(kept == recomputed, "{flags}");
    }
}

#[test]
fn freezing_and_unfreezing_are_listed_as_changes() {
    let sandbox = Sandbox::new();
    let train = |flags: &str| sandbox.run(&format!("train joined {TINY} {flags}")).stderr;
    train("--max-update 1");
    assert!(train("--max-update 2 --freeze encoder").contains(r#"freeze: [] -> ["encoder"]"#));
    assert!(train("--max-update 3").contains(r#"freeze: ["encoder"] -> []"#));
    sandbox.refuse(
        &format!("train joined {TINY} --max-update 4 --optimizer-overrides {{'eps':'a'}}"),
        &["the setting eps"],
    );
}
