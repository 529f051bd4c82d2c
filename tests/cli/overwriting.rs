//! No command loses a trained model or its own input.

use std::fs;

use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Sandbox, TINY};

const BEST: &str = "checkpoints/checkpoint_best.safetensors";

#[test]
fn a_new_run_is_refused_among_checkpoints() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-epoch 2");
    sandbox.run(&line);
    let best = sandbox.read(BEST);
    fs::remove_file(sandbox.path(LAST)).unwrap();
    for flags in ["", "--no-last-checkpoints", &format!("--finetune-from-model {BEST}")] {
        sandbox.refuse(&format!("{line} {flags}"), &[BEST, "--save-dir", "--restore-file"]);
    }
    sandbox.run(&format!("{line} --no-save"));
    sandbox.run(&format!("{line} --checkpoint-suffix _second --seed 2"));
    assert!(sandbox.read(BEST) == best);
}

#[test]
fn a_run_that_ended_in_its_first_save_begins_again() {
    let line = format!("train joined {TINY} --max-epoch 1 --log-format none");
    // A kill in a later save leaves an empty marker, and `rm checkpoints/*` spares it.
    for has_old_marker in [false, true] {
        let sandbox = Sandbox::new();
        // A folder in the way ends the save after the checkpoint's first name.
        fs::create_dir_all(sandbox.path(BEST)).unwrap();
        if has_old_marker {
            sandbox.write("checkpoints/.saving", "");
        }
        sandbox.refuse(&line, &[BEST, "a folder"]);
        fs::remove_dir(sandbox.path(BEST)).unwrap();
        assert_eq!(sandbox.list("checkpoints"), ["checkpoint1.safetensors"]);
        let first = sandbox.tensors("checkpoints/checkpoint1.safetensors");
        sandbox.run(&line);
        assert!(sandbox.tensors(LAST) == first);
    }
}

#[test]
fn a_run_that_goes_back_keeps_what_it_replaces() {
    let sandbox = Sandbox::new();
    let train = |flags: &str| sandbox.run(&format!("train joined {TINY} {flags}"));
    let kept = |number: usize| {
        sandbox.read(&format!("checkpoints/earlier-{number}/checkpoint_best.safetensors"))
    };
    train("--max-epoch 2");
    train("--max-epoch 3");
    assert!(!sandbox.path("checkpoints/earlier-1").exists());

    let steps = [
        "--max-epoch 2 --restore-file checkpoints/checkpoint1.safetensors".to_owned(),
        format!("--max-epoch 1 --restore-file {BEST} --reset-optimizer --reset-dataloader"),
        "--max-epoch 2 --best-checkpoint-metric ppl".to_owned(),
    ];
    for (number, flags) in (1..).zip(steps) {
        let best = sandbox.read(BEST);
        assert!(train(&flags).stderr.contains(&format!("earlier-{number}")));
        assert!(kept(number) == best && sandbox.read(BEST) != best, "{flags}");
    }

    let best = sandbox.read(BEST);
    fs::copy(sandbox.path("checkpoints/checkpoint1.safetensors"), sandbox.path("older")).unwrap();
    fs::rename(sandbox.path("older"), sandbox.path(LAST)).unwrap();
    train("--max-epoch 2");
    assert!(kept(4) == best);
}

#[test]
fn no_output_takes_the_place_of_a_model() {
    let sandbox = with_songs();
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 1 --save-dir music"));
    sandbox.run(&format!("train joined {TINY} --max-epoch 2"));
    let song = format!("songs/waltz/{}", sandbox.list("songs/waltz")[0]);
    sandbox.write("notes", sandbox.run(&format!("midi tokens {song}")).stdout);
    let music = "--path music/checkpoint_last.safetensors";
    let writers = [
        format!("average --inputs {LAST} --output"),
        format!("export {LAST} --out"),
        format!("export {LAST} --format fairseq --out"),
        format!("embed {music} {song} --out"),
        format!("fill {music} {song} --bars 1 --out"),
        "midi decode notes --out".to_owned(),
        "tokenizer train text/train.en --vocab-size 40 --out".to_owned(),
        format!("validate joined --path {LAST} --log-file"),
    ];
    fs::copy(sandbox.path("models/quantized.pt"), sandbox.path("foreign.bin")).unwrap();
    for (index, writer) in writers.iter().enumerate() {
        for model in ["checkpoints/checkpoint1.safetensors", "foreign.bin"] {
            let before = sandbox.read(model);
            sandbox.refuse(&format!("{writer} {model}"), &[model, "would be lost"]);
            assert!(sandbox.read(model) == before);
        }
        // Each may replace what it wrote itself.
        sandbox.run(&format!("{writer} output{index}"));
        sandbox.run(&format!("{writer} output{index}"));
    }
    sandbox.refuse(&format!("{} output1", writers[0]), &["an exported model"]);
    sandbox.refuse(
        "export models/post.pt --data joined --out joined/dict.en.txt",
        &["a file of another kind"],
    );
    sandbox.refuse(&format!("embed {music} songs --out {song}"), &["a MIDI file"]);

    fs::create_dir(sandbox.path("other")).unwrap();
    sandbox.write("other/config.json", "{}");
    sandbox.refuse(
        &format!("export {LAST} --format hf --out other"),
        &["config.json of another model"],
    );
}

#[test]
fn no_output_takes_the_place_of_a_file_of_another_kind() {
    let sandbox = with_songs();
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 1"));
    let validate = "validate joined --path models/post.pt --log-file";
    for (line, victim) in [
        (&*format!("embed --path {LAST} songs/march --out"), "songs/waltz/0.mid"),
        ("tokenizer train text/train.en --vocab-size 45 --out", "text/train.de"),
        (&format!("export {LAST} --out"), "tokenizers/unigram.model"),
        (&format!("average --inputs {LAST} --output"), "joined/dict.en.txt"),
        (&format!("fill --path {LAST} songs/march/1.mid --bars 1 --out"), "text/train.de"),
        (validate, "joined/dict.en.txt"),
        (validate, "joined/valid.en-de.de.idx"),
    ] {
        let before = sandbox.read(victim);
        sandbox.refuse(&format!("{line} {victim}"), &[victim, "would be lost"]);
        assert!(sandbox.read(victim) == before);
    }
    // Each may be run again.
    for line in [
        "tokenizer train text/train.en --vocab-size 45 --out own.model",
        "tokenizer train text/train.en --bpe subword_nmt --vocab-size 9 --out own.codes",
        "tokenizer train text/train.en --bpe fastbpe --vocab-size 9 --out own.fast",
        "export models/post.pt --format fairseq --out own.pt",
        &format!("{validate} joined/own.log"),
    ] {
        sandbox.run(line);
        sandbox.run(line);
    }
}
